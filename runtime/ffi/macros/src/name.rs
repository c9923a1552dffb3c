//! What an exported name says of its function.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::parse::ParseStream;
use syn::{Ident, Token};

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

pub struct Name {
    pub symbol: Ident,
    library: Ident,
}

/// Reads a list of names. If `_ptsz` or `_ptds` ends it, each name has a twin with that suffix.
pub fn parse_list(input: ParseStream<'_>) -> syn::Result<Vec<Name>> {
    let mut symbols = Vec::new();
    while !input.is_empty() {
        symbols.push(input.parse::<Ident>()?);
        input.parse::<Option<Token![,]>>()?;
    }
    if let Some(suffix) = symbols.pop_if(|last| *last == "_ptsz" || *last == "_ptds") {
        for symbol in symbols.clone() {
            let text = symbol.to_string();
            let (name, release) = text.split_at(text.find("_cuda12").unwrap_or(text.len()));
            symbols.push(format_ident!("{name}{suffix}{release}"));
        }
    }
    symbols.into_iter().map(Name::new).collect()
}

impl Name {
    fn new(symbol: Ident) -> syn::Result<Self> {
        let text = symbol.to_string();
        let starts_word = |rest: &str| rest.starts_with(|c: char| c.is_uppercase() || c == '_');
        let fits = |prefix: &str| text.strip_prefix(prefix).is_some_and(starts_word);
        let Some((_, library)) = PREFIXES.iter().find(|(prefix, _)| fits(prefix)) else {
            return Err(syn::Error::new(symbol.span(), "no library has names that start so"));
        };
        Ok(Self { symbol, library: format_ident!("{library}") })
    }

    /// Whether the table of NVIDIA's interfaces covers its library.
    pub fn is_in_table(&self) -> bool {
        ["Runtime", "Driver", "Nvml"].iter().any(|library| self.library == library)
    }

    pub fn entry_point(&self, supported: bool) -> TokenStream {
        let Self { symbol, library } = self;
        let text = symbol.to_string();
        let name = text.strip_suffix("_cuda12").unwrap_or(&text);
        let is_cuda_12 = name != text;
        let per_thread = name.ends_with("_ptsz") || name.ends_with("_ptds");
        quote! {
            ::egpusim_ffi::EntryPoint {
                name: #name,
                address: #symbol as *const (),
                supported: #supported,
                library: ::egpusim_ffi::Library::#library,
                per_thread: #per_thread,
                is_cuda_12: #is_cuda_12,
                signature: SIGNATURE,
                connect: ::egpusim_ffi::Connect::AtStart,
            }
        }
    }
}
