//! The macros that export Rust functions under their C names. Use them through `egpusim-ffi`.
//!
//! There are thousands of names, so each gets only a stub that passes its `EntryPoint` on to a body
//! which all of a function's names share.

mod arguments;
mod name;

use arguments::{Groups, Spelling, make_static};
use name::Name;
use proc_macro::TokenStream;
use proc_macro2::TokenStream as Tokens;
use quote::{format_ident, quote};
use syn::parse::{Parse, ParseStream};
use syn::{
    Expr, FnArg, ItemFn, ItemStruct, MetaNameValue, ReturnType, Token, Type, parse_macro_input,
    parse_quote,
};

/// Exports a function under each of the names given, and lists it as an entry point. The function
/// returns an `Answer`, and runs on the process's machine if it takes any reference.
///
/// | Among the names | Means |
/// |---|---|
/// | A last `_ptsz`, `_ptds` or `_64` | Each name has a twin with that suffix |
/// | `NAME(VALUE, ...)` | The first arguments that are not references have these values |
/// | `; flags = 0, ...` | The names lack these arguments, which have these values |
///
/// | An argument of the type | Is in C |
/// |---|---|
/// | `&Process` | Nothing |
/// | `&T` | A handle, which is looked up first: `T` is a `Lookup` |
/// | A tuple, an array, or a struct in the crate's `src/groups.rs` | Its members, one after another |
/// | `Int` | An `int`, or an `int64_t` under a name that ends in `_64` |
/// | `Option<Handle>`, `Option<u32>` | The value. Other names may fix it as `None` |
///
/// A function may have several of these attributes. An argument that is not read must be a `Hint`.
/// The caller's pointers get a lifetime that ends with the call, so `Out<T>` can stand for `Out<'_, T>`.
#[proc_macro_attribute]
pub fn entry(names: TokenStream, function: TokenStream) -> TokenStream {
    fn parse(input: ParseStream<'_>) -> syn::Result<(Vec<Name>, Vec<MetaNameValue>)> {
        let names = name::parse_list(input)?;
        input.parse::<Option<Token![;]>>()?;
        Ok((names, Vec::from_iter(input.parse_terminated(MetaNameValue::parse, Token![,])?)))
    }
    let (names, mut lacking) = parse_macro_input!(names with parse);
    let (mut function, groups) = (parse_macro_input!(function as ItemFn), Groups::of_crate());

    // What the shared body takes, each with whether a name can fix it, and what it passes on.
    let (mut taken, mut passed, mut needs_machine) = (Vec::new(), Vec::new(), false);
    for input in &mut function.sig.inputs {
        let FnArg::Typed(syn::PatType { pat, ty, .. }) = input else { continue };
        let (pattern, text) = (quote!(#pat).to_string(), quote!(#ty).to_string());
        if pattern.starts_with('_') && !text.contains("Hint") && !text.starts_with('&') {
            let why = "use this argument, refuse it, or declare it a `Hint`";
            return syn::Error::new_spanned(pat, why).into_compile_error().into();
        }
        let elided = groups.add_elided(quote!(#ty));
        let name = format_ident!("argument{}", taken.len());
        **ty = parse_quote!(#elided);
        needs_machine |= matches!(**ty, Type::Reference(_));
        if let Some(fixed) = lacking.extract_if(.., |it| it.path.is_ident(&pattern)).next() {
            let value = fixed.value;
            passed.push(quote!(#value));
        } else if text.starts_with('&') && text.contains("Process") {
            passed.push(quote!(process));
        } else if let Type::Reference(syn::TypeReference { elem, .. }) = &**ty {
            taken.push((parse_quote!(::egpusim_ffi::Handle), false));
            passed.push(quote!(&*<#elem as ::egpusim_ffi::Lookup>::look_up(process, #name)?));
        } else {
            taken.push((Type::clone(ty), true));
            passed.push(quote!(#name));
        }
    }
    if let Some(MetaNameValue { path, .. }) = lacking.first() {
        return syn::Error::new_spanned(path, "there is no such argument")
            .into_compile_error()
            .into();
    }

    let answer = match &function.sig.output {
        ReturnType::Default => quote!(()),
        ReturnType::Type(_, answer) => quote!(<#answer as ::egpusim_ffi::Answer>::C),
    };
    let (inner, looks_up) = (&function.sig.ident, taken.iter().any(|(_, is_plain)| !is_plain));
    let inner = quote!(#inner(#(#passed),*));
    let call = match function.sig.asyncness {
        Some(_) if looks_up => {
            quote!(call(entry, &|process| Box::pin(async move { #inner.await })))
        }
        Some(_) => quote!(call(entry, &|process| Box::pin(#inner))),
        None if needs_machine => quote!(call_at_once(entry, &|process| #inner)),
        None => quote!(call_plain(entry, &|| #inner)),
    };
    // A name's C parameters, and what its stub passes to the shared body.
    let spell = |name: &Name| {
        let (is_wide, mut values) = (name.is_wide(), name.values.iter());
        let mut spelling = Spelling { groups: &groups, is_wide, types: Vec::new() };
        let arguments = Vec::from_iter(taken.iter().map(|(ty, is_plain)| {
            let value = is_plain.then(|| values.next()).flatten();
            value.map_or_else(|| spelling.gather(ty), |value| quote!(#value))
        }));
        (spelling.types, arguments)
    };
    // Only the interfaces whose headers are in the table are worth the time that this takes.
    let layouts = [false, true].map(|is_wide| {
        let name = names.iter().find(|name| name.is_in_table() && name.is_wide() == is_wide);
        let types =
            name.map(|name| [vec![answer.clone()], spell(name).0].concat()).unwrap_or_default();
        quote!(#(<#types as ::egpusim_ffi::CType>::LAYOUT),*)
    });
    let exports = export(&names, true, layouts, |name, entry| {
        let (symbol, (types, arguments)) = (&name.symbol, spell(name));
        let given = (0..types.len()).map(|index| format_ident!("given{index}"));
        quote!(extern "C" fn #symbol(#(#given: #types),*) -> #answer { shared_body(#entry, #(#arguments),*) })
    });
    let arguments = (0..taken.len()).map(|index| format_ident!("argument{index}"));
    let types = taken.iter().map(|(ty, _)| make_static(quote!(#ty)));
    quote! {
        #function

        #[allow(unsafe_code, clippy::too_many_arguments, clippy::unused_unit, clippy::unnecessary_cast)]
        const _: () = {
            #[inline(never)]
            fn shared_body(entry: &'static ::egpusim_ffi::EntryPoint, #(#arguments: #types),*) -> #answer {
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
        Default::default(),
        |Name { symbol, .. }, entry| quote!(extern "C" fn #symbol() -> u32 { ::egpusim_ffi::refuse(#entry, STATUS) }),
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

/// Lists the names, and exports for each what `stub` makes of it and its entry point.
fn export(
    names: &[Name],
    supported: bool,
    layouts: [Tokens; 2],
    stub: impl Fn(&Name, Tokens) -> Tokens,
) -> Tokens {
    let count = names.len();
    let entries = names.iter().map(|name| name.entry_point(supported));
    let stubs = (0..count).map(|index| stub(&names[index], quote!(&ENTRIES[#index])));
    quote! {
        const SIGNATURES: [&[::egpusim_ffi::Layout]; 2] = [#(&[#layouts]),*];
        static ENTRIES: [::egpusim_ffi::EntryPoint; #count] = [#(#entries),*];

        #[::egpusim_ffi::linkme::distributed_slice(::egpusim_ffi::ENTRY_POINTS)]
        #[linkme(crate = ::egpusim_ffi::linkme)]
        static LISTED: &[::egpusim_ffi::EntryPoint] = &ENTRIES;

        #(#[unsafe(no_mangle)] #stubs)*
    }
}
