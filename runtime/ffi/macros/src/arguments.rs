//! How C spells a Rust function's arguments, and the lifetimes of the pointers among them.

use std::{env, fs};

use proc_macro2::{Group, TokenStream, TokenTree};
use quote::{format_ident, quote};
use syn::{GenericArgument, ItemStruct, PathArguments, Type, parse_quote};

const POINTERS: [&str; 4] = ["In", "Out", "Text", "Void"];

/// The text of the calling crate's `src/groups.rs`. A macro cannot ask the compiler for a type's
/// fields, so it reads them there.
pub struct Groups(String);

/// The parameters of a C function, as they are found.
pub struct Spelling<'a> {
    pub groups: &'a Groups,
    /// Whether an `Int` has 64 bits.
    pub is_wide: bool,
    pub types: Vec<TokenStream>,
}

impl Groups {
    pub fn of_crate() -> Self {
        let folder = env::var("CARGO_MANIFEST_DIR").unwrap_or_default();
        Self(fs::read_to_string(folder + "/src/groups.rs").unwrap_or_default())
    }

    /// What follows a group's name in its declaration, up to the last brace.
    fn declaration(&self, name: &str) -> Option<&str> {
        let mut rests = self.0.split("pub struct ").filter_map(|text| text.strip_prefix(name));
        rests.find(|rest| rest.starts_with([' ', '<']))?.split_inclusive('}').next()
    }

    /// A group's fields, with `argument` in the place of its type parameter `T`.
    fn fields(&self, name: &str, argument: Option<&Type>) -> Option<syn::Fields> {
        let group: ItemStruct =
            syn::parse_str(&format!("struct It{}", self.declaration(name)?)).ok()?;
        let fields = &group.fields;
        let fields = rewrite(quote!(#fields), &|_, token, _| match token {
            "T" => Some(quote!(#argument)),
            "Address" | "Handle" | "In" | "Out" | "Text" | "Void" => {
                format!("::egpusim_ffi::{token}").parse().ok()
            }
            _ => None,
        });
        Some(syn::Fields::Named(parse_quote!(#fields)))
    }

    /// Writes `'_` into each type that needs it, which an `async fn` cannot leave out by itself.
    pub fn add_elided(&self, tokens: TokenStream) -> TokenStream {
        let borrows = |name: &str| {
            POINTERS.contains(&name)
                || self.declaration(name).is_some_and(|it| it.starts_with("<'"))
        };
        rewrite(tokens, &|before, token, after| match (token, after) {
            ("<", after) if after != "'" && borrows(before) => Some(quote!(<'_,)),
            (name, after) if after != "<" && borrows(name) => format!("{name}<'_>").parse().ok(),
            _ => None,
        })
    }
}

impl Spelling<'_> {
    /// Adds the parameters that stand for a `ty`, and gives the expression that makes one of them.
    pub fn gather(&mut self, ty: &Type) -> TokenStream {
        let (name, argument) = match ty {
            Type::Group(group) => return self.gather(&group.elem),
            Type::Tuple(tuple) => {
                let parts = tuple.elems.iter().map(|part| self.gather(part));
                return quote!((#(#parts),*));
            }
            Type::Array(syn::TypeArray { elem, len, .. }) => {
                let len = quote!(#len).to_string().parse().expect("an array's length is a literal");
                let parts = (0_usize..len).map(|_| self.gather(elem));
                return quote!([#(#parts),*]);
            }
            _ => name_and_argument(ty),
        };
        if let Some(fields) = self.groups.fields(&name.to_string(), argument) {
            let (names, parts) = (fields.members(), fields.iter().map(|it| self.gather(&it.ty)));
            return quote!(crate::groups::#name { #(#names: #parts),* });
        }
        match (&*name.to_string(), argument) {
            ("Int", _) => {
                let int = self.add(if self.is_wide { quote!(i64) } else { quote!(i32) });
                quote!(#int as i64)
            }
            ("Hint", Some(inner)) => {
                let inner = self.gather(inner);
                quote!(::egpusim_ffi::Hint::from(#inner))
            }
            // An optional function is C's own pointer, which may be null.
            ("Option", Some(inner))
                if ["Handle", "u32"].contains(&&*quote!(#inner).to_string()) =>
            {
                let inner = self.gather(inner);
                quote!(Some(#inner))
            }
            _ => self.add(make_static(quote!(#ty))),
        }
    }

    fn add(&mut self, ty: TokenStream) -> TokenStream {
        let name = format_ident!("given{}", self.types.len());
        self.types.push(ty);
        quote!(#name)
    }
}

/// The last word of a type's path, and the type in its angle brackets.
fn name_and_argument(ty: &Type) -> (syn::Ident, Option<&Type>) {
    let Type::Path(syn::TypePath { path, .. }) = ty else { return (format_ident!("Other"), None) };
    let last = &path.segments[path.segments.len() - 1];
    if let PathArguments::AngleBracketed(list) = &last.arguments
        && let Some(GenericArgument::Type(argument)) = list.args.last()
    {
        return (last.ident.clone(), Some(argument));
    }
    (last.ident.clone(), None)
}

/// Makes every lifetime `'static`, for the stub that C calls. The function behind it is generic
/// over them, and so can keep no pointer.
pub fn make_static(tokens: TokenStream) -> TokenStream {
    rewrite(tokens, &|before, token, _| match (before, token) {
        (_, "'") => Some(quote!('static)),
        ("'", _) => Some(quote!()),
        _ => None,
    })
}

/// Replaces tokens, at any depth, by a rule that sees each with its neighbours.
fn rewrite(
    tokens: TokenStream,
    rule: &dyn Fn(&str, &str, &str) -> Option<TokenStream>,
) -> TokenStream {
    let tokens = Vec::from_iter(tokens);
    let texts = Vec::from_iter(tokens.iter().map(ToString::to_string));
    let text = |index: usize| texts.get(index).map_or("", String::as_str);
    let mut result = TokenStream::new();
    for (index, token) in tokens.iter().enumerate() {
        result.extend(if let TokenTree::Group(group) = token {
            TokenTree::from(Group::new(group.delimiter(), rewrite(group.stream(), rule))).into()
        } else {
            let replacement = rule(text(index.wrapping_sub(1)), text(index), text(index + 1));
            replacement.unwrap_or(token.clone().into())
        });
    }
    result
}
