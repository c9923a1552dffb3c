//! The lifetimes of the caller's pointers, which an `async fn` cannot leave out by itself.

use proc_macro2::{Group, TokenStream, TokenTree};
use quote::quote;

/// Writes `'_` into each of the pointer types that has no lifetime.
pub fn add_elided(tokens: TokenStream) -> TokenStream {
    rewrite(tokens, &|before, token, after| match (before, token, after) {
        ("In" | "Out", "<", after) if after != "'" => Some(quote!(<'_,)),
        (_, "Text", after) if after != "<" => Some(quote!(Text<'_>)),
        (_, "Void", after) if after != "<" => Some(quote!(Void<'_>)),
        _ => None,
    })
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
    let text = |index: usize| tokens.get(index).map(ToString::to_string).unwrap_or_default();
    let mut result = TokenStream::new();
    for (index, token) in tokens.iter().enumerate() {
        result.extend(if let TokenTree::Group(group) = token {
            TokenTree::from(Group::new(group.delimiter(), rewrite(group.stream(), rule))).into()
        } else {
            let replacement = rule(&text(index.wrapping_sub(1)), &text(index), &text(index + 1));
            replacement.unwrap_or(token.clone().into())
        });
    }
    result
}
