//! Writes the call into `dlock` that runs a body under its lock.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Error, Ident, Result, Type, parse_quote_spanned};

use crate::body::{Body, generated_at};
use crate::options::{Attribute, Options, Sharing};
use crate::{builder, finishing};

/// The statements that replace `body`.
pub fn locked(options: &Options, body: &Body) -> Result<TokenStream> {
    let lock = builder::lock(options, body)?;
    let output = nameable(&body.output);
    let call = match body.is_async {
        true => async_call(options, body, &output)?,
        false => blocking_call(options, body, &output)?,
    };
    let wait = body.is_async.then(|| quote!(.await));
    let arms = arms(options, body, &output)?;

    // The lock is built first, since the call takes the parameters. Nothing is awaited after the
    // body, so its result need not be `Send`.
    Ok(quote_spanned! {Span::mixed_site()=>
        let outcome = {
            let lock = #lock;
            #call
        } #wait;
        match ::dlock::macro_support::settle(outcome) { #arms }
    })
}

/// The future that runs an `async` body under `lock`.
fn async_call(options: &Options, body: &Body, output: &Type) -> Result<TokenStream> {
    let block = block(options, body, output)?;
    let keep_guard = (options.guard.as_ref())
        .map(|_| quote_spanned!(Span::mixed_site()=> let _guard = _guard.reenter();));
    let call = match options.attribute {
        Attribute::Lock => quote_spanned! {Span::mixed_site()=>
            ::dlock::macro_support::RunBody::run_body(lock, move |_guard: &::dlock::Guard| {
                #keep_guard
                ::dlock::macro_support::Body::new(
                    async move #block,
                    |value| ::dlock::macro_support::Returned(value).is_err(),
                )
            })
        },
        Attribute::Once => {
            let fingerprint = fingerprint(options, body);
            quote_spanned! {Span::mixed_site()=>
                ::dlock::macro_support::run_once::<#output, _>(
                    #fingerprint,
                    move |_guard: ::dlock::Guard| async move #block,
                )
            }
        }
    };
    finishing::wrap(options, body, call)
}

/// The `Once` in `lock` with its fingerprint, as a `Result`.
fn fingerprint(options: &Options, body: &Body) -> TokenStream {
    let Some(request) = &options.fingerprint else {
        return quote_spanned!(Span::mixed_site()=> ::core::result::Result::Ok(lock));
    };
    let span = generated_at(request.span());
    let request = body.parameters.resolve(request);
    quote_spanned!(span=> ::dlock::macro_support::with_fingerprint(lock, &(#request)))
}

/// The call that runs the body of a plain `fn` under `lock`.
fn blocking_call(options: &Options, body: &Body, output: &Type) -> Result<TokenStream> {
    options.check_blocking()?;
    let block = block(options, body, output)?;
    let run = match options.sharing {
        Sharing::Read => quote!(blocking_run_read),
        _ => quote!(blocking_run),
    };
    let refuse_future = quote_spanned! {generated_at(body.output.span())=>
        ::dlock::macro_support::refuse_future(::dlock::macro_support::Probe::of(value).is_future());
    };
    Ok(quote_spanned! {Span::mixed_site()=>
        lock.#run(::dlock::macro_support::blocking_body(
            move |_guard: ::dlock::Guard| #block,
            |value| {
                #refuse_future
                ::dlock::macro_support::Returned(value).is_err()
            },
        ))
    })
}

/// The user's statements, in a block that owns the parameters and can see `_guard`.
fn block(options: &Options, body: &Body, output: &Type) -> Result<TokenStream> {
    let lend_guard = match &options.guard {
        Some(name) if body.parameters.find(&name.unraw().to_string()).is_some() => {
            let message = format!("`{name}` is already a parameter; give the guard another name");
            return Err(Error::new(name.span(), message));
        }
        Some(name) => quote_spanned!(Span::mixed_site()=> let #name = &_guard;),
        None => quote!(),
    };
    let captures = body.parameters.captures();
    let statements = &body.statements;
    let statements = quote_spanned!(generated_at(body.braces)=> { #statements });

    // The block takes its type from its first `return`, and only then do `?` and coercions work.
    Ok(quote_spanned! {Span::mixed_site()=> {
        #captures
        if false {
            return ::dlock::macro_support::of_type::<#output>();
        }
        #lend_guard
        #statements
    }})
}

/// The `match` arms that turn the body's value, or the lock's error, into the function's result.
fn arms(options: &Options, body: &Body, output: &Type) -> Result<TokenStream> {
    let value = Ident::new("value", Span::mixed_site());
    let ok = quote!(::core::result::Result::Ok);
    let err = quote!(::core::result::Result::Err);
    let opaque = matches!(output, Type::Infer(_));

    let Some(handler) = &options.on_error else {
        if opaque {
            return Err(Error::new_spanned(
                &body.output,
                "`impl Trait` cannot carry a `dlock::Error`; return `Result<impl Trait, E>` with \
                 `E: From<dlock::Error>`, or add `on_error = handler`",
            ));
        }
        let error = Ident::new("error", Span::mixed_site());
        return Ok(quote! {
            #ok(#value) => #value,
            #err(#error) => <#output as ::dlock::macro_support::CarriesLockError>::carry(#error),
        });
    };

    let span = generated_at(handler.span());
    let error = Ident::new("error", span);
    let handler = body.parameters.resolve(handler);
    let handled =
        quote_spanned!(span=> ::dlock::macro_support::handle::<#output>(#error, #handler));
    Ok(if opaque {
        quote!(#ok(#value) => #ok(#value), #err(#error) => #err(#handled),)
    } else {
        quote!(#ok(#value) => #value, #err(#error) => #handled,)
    })
}

/// The type with `_` for each `impl Trait`, so that it can be written in an expression.
fn nameable(output: &Type) -> Type {
    struct Erase;
    impl VisitMut for Erase {
        fn visit_type_mut(&mut self, it: &mut Type) {
            visit_mut::visit_type_mut(self, it);
            match it {
                Type::ImplTrait(_) => *it = parse_quote_spanned!(it.span()=> _),
                Type::Group(group) if matches!(*group.elem, Type::Infer(_)) => {
                    *it = (*group.elem).clone();
                }
                _ => {}
            }
        }
    }
    let mut output = output.clone();
    Erase.visit_type_mut(&mut output);
    output
}
