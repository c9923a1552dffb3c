//! The attribute that exports a Rust function under its C names. Use it through `egpusim-ffi`.

use proc_macro::TokenStream;
use quote::{format_ident, quote};
use syn::punctuated::Punctuated;
use syn::{FnArg, Ident, ItemFn, ReturnType, Token, parse_macro_input};

/// Exports a function under each of the names given, and lists it as an entry point.
///
/// An `async fn` takes `&Process` and then the C arguments, and runs on the process's machine.
/// A plain `fn` takes the C arguments alone, and starts no machine. Both return an `Answer`.
#[proc_macro_attribute]
pub fn entry(names: TokenStream, function: TokenStream) -> TokenStream {
    let names = parse_macro_input!(names with Punctuated::<Ident, Token![,]>::parse_terminated);
    let function = parse_macro_input!(function as ItemFn);
    let exports = names.iter().map(|name| export(name, &function));
    quote!(#function #(#exports)*).into()
}

fn export(name: &Ident, function: &ItemFn) -> proc_macro2::TokenStream {
    let (inner, is_async) = (&function.sig.ident, function.sig.asyncness.is_some());
    let inputs = function.sig.inputs.iter().skip(is_async.into());
    let types: Vec<_> = inputs
        .filter_map(|input| match input {
            FnArg::Typed(typed) => Some(&typed.ty),
            FnArg::Receiver(_) => None,
        })
        .collect();
    let arguments: Vec<_> = (0..types.len()).map(|i| format_ident!("argument{i}")).collect();
    let answer = match &function.sig.output {
        ReturnType::Default => quote!(()),
        ReturnType::Type(_, answer) => quote!(#answer),
    };
    let call = match is_async {
        true => quote!(call(&ENTRY, async |process| #inner(process, #(#arguments),*).await)),
        false => quote!(call_plain(&ENTRY, || #inner(#(#arguments),*))),
    };
    quote! {
        #[allow(unsafe_code)]
        const _: () = {
            use ::egpusim_ffi::{Answer, ENTRY_POINTS, EntryPoint, linkme};

            #[linkme::distributed_slice(ENTRY_POINTS)]
            #[linkme(crate = linkme)]
            static ENTRY: EntryPoint = EntryPoint::new(stringify!(#name), #name as *const (), true);

            #[unsafe(no_mangle)]
            extern "C" fn #name(#(#arguments: #types),*) -> <#answer as Answer>::C {
                ::egpusim_ffi::#call
            }
        };
    }
}
