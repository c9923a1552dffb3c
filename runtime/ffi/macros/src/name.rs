//! What an exported name says of its function.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::parse::{Parse, ParseStream};
use syn::{Expr, Ident, Token};

/// Each library's prefix. A capital letter or an underscore must follow it, and the first that fits
/// counts. A name that none fits does not compile.
const PREFIXES: [(&str, &str); 15] = [
    ("cudaBridge", "CudaBridge"),
    ("cuda", "Runtime"),
    ("__cuda", "Runtime"),
    ("cu", "Driver"),
    ("nvml", "Nvml"),
    ("cublas", "Cublas"),
    ("cudnn", "Cudnn"),
    ("cufft", "Cufft"),
    ("curand", "Curand"),
    ("cusolver", "Cusolver"),
    ("cusparse", "Cusparse"),
    ("nccl", "Nccl"),
    ("cb", "CudaBridge"),
    ("cbpy", "CudaBridge"),
    ("egpu", "CudaBridge"),
];

const SUFFIXES: [&str; 3] = ["_ptsz", "_ptds", "_64"];

pub struct Name {
    pub symbol: Ident,
    /// What it fixes the function's first arguments to.
    pub values: Vec<Expr>,
    library: Ident,
}

/// Reads a list of names. If a suffix ends it, each name has a twin with that suffix.
pub fn parse_list(input: ParseStream<'_>) -> syn::Result<Vec<Name>> {
    let mut names = Vec::new();
    while input.peek(Ident) {
        let (symbol, mut values) = (input.parse::<Ident>()?, Vec::new());
        if input.peek(syn::token::Paren) {
            let list;
            syn::parenthesized!(list in input);
            values.extend(list.parse_terminated(Expr::parse, Token![,])?);
        }
        names.push((symbol, values));
        input.parse::<Option<Token![,]>>()?;
    }
    if let Some((suffix, _)) = names.pop_if(|last| SUFFIXES.iter().any(|it| last.0 == it)) {
        for (symbol, values) in names.clone() {
            let text = symbol.to_string();
            let (name, release) = text.split_at(text.find("_cuda12").unwrap_or(text.len()));
            names.push((format_ident!("{name}{suffix}{release}"), values));
        }
    }
    names.into_iter().map(Name::new).collect()
}

impl Name {
    fn new((symbol, values): (Ident, Vec<Expr>)) -> syn::Result<Self> {
        let text = symbol.to_string();
        let starts_word = |rest: &str| rest.starts_with(|c: char| c.is_uppercase() || c == '_');
        let fits = |prefix: &str| text.strip_prefix(prefix).is_some_and(starts_word);
        let Some((_, library)) = PREFIXES.iter().find(|(prefix, _)| fits(prefix)) else {
            return Err(syn::Error::new(symbol.span(), "no library has names that start so"));
        };
        Ok(Self { symbol, values, library: format_ident!("{library}") })
    }

    /// Whether a table of NVIDIA's interfaces covers its library.
    pub fn is_in_table(&self) -> bool {
        self.library != "CudaBridge" && self.library != "Nccl"
    }

    /// Whether its integers are 64 bits.
    pub fn is_wide(&self) -> bool {
        self.symbol.to_string().ends_with("_64")
    }

    pub fn entry_point(&self, supported: bool) -> TokenStream {
        let Self { symbol, library, .. } = self;
        let text = symbol.to_string();
        let name = text.strip_suffix("_cuda12").unwrap_or(&text);
        let is_cuda_12 = name != text;
        let per_thread = name.ends_with("_ptsz") || name.ends_with("_ptds");
        let is_wide = usize::from(self.is_wide());
        quote! { ::egpusim_ffi::EntryPoint {
                name: #name,
                address: #symbol as *const (),
                supported: #supported,
                library: ::egpusim_ffi::Library::#library,
                per_thread: #per_thread,
                is_cuda_12: #is_cuda_12,
                signature: SIGNATURES[#is_wide],
                connect: ::egpusim_ffi::Connect::AtStart,
            }
        }
    }
}
