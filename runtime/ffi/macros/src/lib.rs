//! The macros that export Rust functions under their C names. Use them through `egpusim-ffi`.
//!
//! There are thousands of names, so each gets only a stub that passes its `EntryPoint` on to a body
//! which all of a function's names share.

mod lifetimes;
mod name;

use name::Name;
use proc_macro::TokenStream;
use proc_macro2::TokenStream as Tokens;
use quote::{format_ident, quote};
use syn::parse::ParseStream;
use syn::{Expr, FnArg, ItemFn, ItemStruct, ReturnType, Token, parse_macro_input, parse_quote};

/// Exports a function under each of the names given, and lists it as an entry point. A last name of
/// `_ptsz` or `_ptds` adds the per-thread form of each.
///
/// An `async fn` takes `&Process` and then the C arguments, and runs on the process's machine.
/// A plain `fn` takes the C arguments alone, and starts no machine. Both return an `Answer`.
///
/// An argument that is not read must be a `Hint`. The caller's pointers get a lifetime that ends
/// with the call, so `Out<T>` can stand for `Out<'_, T>`.
#[proc_macro_attribute]
pub fn entry(names: TokenStream, function: TokenStream) -> TokenStream {
    let names = parse_macro_input!(names with name::parse_list);
    let mut function = parse_macro_input!(function as ItemFn);
    let (inner, is_async) = (function.sig.ident.clone(), function.sig.asyncness.is_some());
    let mut types = Vec::new();
    for input in function.sig.inputs.iter_mut().skip(is_async.into()) {
        let FnArg::Typed(syn::PatType { pat, ty, .. }) = input else { continue };
        if quote!(#pat).to_string().starts_with('_') && !quote!(#ty).to_string().contains("Hint") {
            let why = "use this argument, refuse it, or declare it a `Hint`";
            return syn::Error::new_spanned(pat, why).into_compile_error().into();
        }
        **ty = syn::Type::Verbatim(lifetimes::add_elided(quote!(#ty)));
        types.push(lifetimes::make_static(quote!(#ty)));
    }
    let arguments: Vec<_> = (0..types.len()).map(|i| format_ident!("argument{i}")).collect();
    let answer = match &function.sig.output {
        ReturnType::Default => quote!(()),
        ReturnType::Type(_, answer) => quote!(<#answer as ::egpusim_ffi::Answer>::C),
    };
    let call = if is_async {
        quote!(call(entry, &|process| Box::pin(#inner(process, #(#arguments),*))))
    } else {
        quote!(call_plain(entry, &|| #inner(#(#arguments),*)))
    };
    let (parameters, passed) = (quote!(#(#arguments: #types),*), quote!(#(#arguments),*));
    // Only the interfaces whose headers are in the table are worth the time that this takes.
    let layouts = names.iter().any(Name::is_in_table).then(|| {
        quote!(<#answer as ::egpusim_ffi::CType>::LAYOUT, #(<#types as ::egpusim_ffi::CType>::LAYOUT),*)
    });
    let exports = export(
        &names,
        true,
        quote!(#layouts),
        |symbol, entry| quote!(extern "C" fn #symbol(#parameters) -> #answer { shared_body(#entry, #passed) }),
    );
    quote! {
        #function

        #[allow(unsafe_code, clippy::too_many_arguments, clippy::unused_unit)]
        const _: () = {
            #[inline(never)]
            fn shared_body(entry: &'static ::egpusim_ffi::EntryPoint, #parameters) -> #answer {
                ::egpusim_ffi::#call
            }
            #exports
        };
    }
    .into()
}

/// Exports functions that log their name and answer a status: `unsupported! { status; names }`.
/// They ignore their arguments, which every C calling convention that CUDA runs on allows.
#[proc_macro]
pub fn unsupported(input: TokenStream) -> TokenStream {
    fn parse(input: ParseStream<'_>) -> syn::Result<(Expr, Vec<Name>)> {
        let status = input.parse()?;
        input.parse::<Token![;]>()?;
        Ok((status, name::parse_list(input)?))
    }
    let (status, names) = parse_macro_input!(input with parse);
    let exports = export(
        &names,
        false,
        quote!(),
        |symbol, entry| quote!(extern "C" fn #symbol() -> u32 { ::egpusim_ffi::refuse(#entry, STATUS) }),
    );
    quote! {
        #[allow(unsafe_code)]
        const _: () = {
            const STATUS: u32 = #status as u32;
            #exports
        };
    }
    .into()
}

/// Makes a struct one that C passes: `repr(C)`, `Copy` and a `CType`.
#[proc_macro_attribute]
pub fn c_struct(_: TokenStream, item: TokenStream) -> TokenStream {
    let item = parse_macro_input!(item as ItemStruct);
    let (name, mut generics) = (&item.ident, item.generics.clone());
    for parameter in generics.type_params_mut() {
        parameter.bounds.push(parse_quote!(::egpusim_ffi::CType));
    }
    let (parameters, arguments, _) = generics.split_for_impl();
    let fields = item.fields.iter().map(|syn::Field { ident, ty, .. }| {
        quote!((stringify!(#ident), ::std::mem::offset_of!(Self, #ident), <#ty as ::egpusim_ffi::CType>::LAYOUT))
    });
    quote! {
        #[derive(Clone, Copy)]
        #[repr(C)]
        #item

        // SAFETY: its layout names each field as a `CType`, so no other kind compiles.
        #[allow(unsafe_code)]
        unsafe impl #parameters ::egpusim_ffi::CType for #name #arguments {
            const LAYOUT: ::egpusim_ffi::Layout =
                ::egpusim_ffi::Layout::Struct(size_of::<Self>(), &[#(#fields),*]);
        }
    }
    .into()
}

/// Lists the names, and exports for each what `stub` makes of its symbol and its entry point.
fn export(
    names: &[Name],
    supported: bool,
    layouts: Tokens,
    stub: impl Fn(&syn::Ident, Tokens) -> Tokens,
) -> Tokens {
    let count = names.len();
    let entries = names.iter().map(|name| name.entry_point(supported));
    let stubs = (0..count).map(|index| stub(&names[index].symbol, quote!(&ENTRIES[#index])));
    quote! {
        const SIGNATURE: &[::egpusim_ffi::Layout] = &[#layouts];
        static ENTRIES: [::egpusim_ffi::EntryPoint; #count] = [#(#entries),*];

        #[::egpusim_ffi::linkme::distributed_slice(::egpusim_ffi::ENTRY_POINTS)]
        #[linkme(crate = ::egpusim_ffi::linkme)]
        static LISTED: &[::egpusim_ffi::EntryPoint] = &ENTRIES;

        #(#[unsafe(no_mangle)] #stubs)*
    }
}
