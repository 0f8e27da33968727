//! Decides whether a call runs on when its caller drops it.
//!
//! That takes a future that is `Send + 'static`. Whether a function borrows can only be read from its
//! signature. Whether it takes an extractor depends on types, so the expansion asks the compiler.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::visit::{self, Visit};
use syn::{Error, FnArg, Pat, PatType, Result, Signature, Type};

use crate::body::{Body, generated_at};
use crate::options::{Attribute, OnCancel, Options};

/// The future `call`, wrapped in `dlock::finish` where it should be.
pub fn wrap(options: &Options, body: &Body, call: TokenStream) -> Result<TokenStream> {
    let signature = body.signature;
    let borrowed = signature.inputs.iter().find(|it| TypeScan::of(it).borrows);
    let span = generated_at(signature.ident.span());
    match (options.on_cancel, options.attribute, borrowed) {
        (Some(OnCancel::Finish), _, Some(borrowed)) => Err(cannot_finish(borrowed)),
        (Some(OnCancel::Finish), _, None) | (None, Attribute::Once, None) => {
            Ok(quote_spanned!(span=> ::dlock::finish(#call)))
        }
        (None, Attribute::Lock, None) => Ok(match concrete_parameters(signature) {
            Some(parameters) => {
                let is_handler = is_handler(&parameters);
                quote_spanned!(span=> #is_handler.then_finish(#call))
            }
            None => call,
        }),
        _ => Ok(call),
    }
}

/// The parameters, unless the function is a method or generic. The future of a generic function may be
/// `Send + 'static` only for some of its callers, so that cannot be demanded of it.
fn concrete_parameters(signature: &Signature) -> Option<Vec<&PatType>> {
    if !signature.generics.params.is_empty() {
        return None;
    }
    let parameters = signature.inputs.iter().map(|argument| match argument {
        FnArg::Typed(typed) if !TypeScan::of(argument).is_opaque => Some(typed),
        _ => None,
    });
    parameters.collect()
}

/// An expression of type `Yes` if some parameter is an extractor and all are `Send`, and otherwise `No`.
fn is_handler(parameters: &[&PatType]) -> TokenStream {
    let probes = parameters.iter().map(|PatType { attrs, ty, .. }| {
        let conditions = attrs.iter().filter(|it| it.path().is_ident("cfg"));
        quote_spanned! {Span::mixed_site()=>
            #(#conditions)*
            let (extracts, sends) = {
                let probe = ::dlock::macro_support::Probe::<#ty>::NEW;
                (extracts.or(probe.is_extractor()), sends.and(probe.is_send()))
            };
        }
    });
    quote_spanned! {Span::mixed_site()=> ({
        let (extracts, sends) = (::dlock::macro_support::No, ::dlock::macro_support::Yes);
        #(#probes)*
        extracts.and(sends)
    })}
}

fn cannot_finish(borrowed: &FnArg) -> Error {
    let (name, owned) = match borrowed {
        FnArg::Receiver(_) => (quote!(self), "`self: Arc<Self>`"),
        FnArg::Typed(typed) => match &*typed.pat {
            Pat::Ident(name) => (name.ident.to_token_stream(), "an owned value"),
            _ => (typed.ty.to_token_stream(), "an owned value"),
        },
    };
    let message = format!(
        "`on_cancel = \"finish\"` lets the body outlive its caller, but `{name}` is borrowed from that \
         caller; take {owned}, or remove `on_cancel` and add `dlock::axum::FinishLayer` to the router"
    );
    Error::new_spanned(borrowed, message)
}

/// What a parameter's type shows as it is written.
#[derive(Default)]
struct TypeScan {
    /// It has a lifetime other than `'static`. An `async fn` may not hide one in a path.
    borrows: bool,
    /// It has an `impl Trait` or a macro, which could stand for anything.
    is_opaque: bool,
}

impl TypeScan {
    fn of(argument: &FnArg) -> Self {
        let mut scan = Self::default();
        scan.visit_type(match argument {
            FnArg::Receiver(receiver) => &receiver.ty,
            FnArg::Typed(typed) => &typed.ty,
        });
        scan
    }
}

impl Visit<'_> for TypeScan {
    fn visit_type(&mut self, it: &Type) {
        match it {
            // The lifetimes in `fn(&str)` are that function's own.
            Type::BareFn(_) => return,
            Type::Reference(reference) => self.borrows |= reference.lifetime.is_none(),
            Type::ImplTrait(_) | Type::Macro(_) => self.is_opaque = true,
            _ => {}
        }
        visit::visit_type(self, it);
    }

    fn visit_lifetime(&mut self, lifetime: &syn::Lifetime) {
        self.borrows |= lifetime.ident != "static";
    }

    /// So are those in `Fn(&str)`.
    fn visit_parenthesized_generic_arguments(&mut self, _: &syn::ParenthesizedGenericArguments) {}

    /// And those in `for<'a> Trait<'a>`.
    fn visit_trait_bound(&mut self, bound: &syn::TraitBound) {
        if bound.lifetimes.is_none() {
            visit::visit_trait_bound(self, bound);
        }
    }
}
