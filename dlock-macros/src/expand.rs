//! Writes the call into `dlock` that runs a body under its lock.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Error, Ident, LitStr, Result, Type, parse_quote_spanned};

use crate::function::Body;
use crate::key;
use crate::options::{OnLost, Options, Sharing, Time, Wait};
use crate::parameters::Parameters;

/// The statements that replace `body`.
pub fn locked(options: &Options, body: Body) -> Result<TokenStream> {
    let lock = lock(options, &body.parameters)?;
    let output = nameable(&body.output);
    let closure = closure(options, &body, &output)?;
    let arms = arms(options, &body, &output)?;

    // The lock is built first, since the closure takes the parameters. Nothing is awaited after the
    // body, so its result need not be `Send`.
    Ok(quote_spanned! {Span::mixed_site()=>
        let outcome = {
            let lock = #lock;
            ::dlock::macro_support::RunBody::run_body(lock, #closure)
        }.await;
        match ::dlock::macro_support::settle(outcome) { #arms }
    })
}

/// The `Mutex`, `RwLock` or `Semaphore`, with its options.
fn lock(options: &Options, parameters: &Parameters) -> Result<TokenStream> {
    let keys = (options.keys.iter())
        .map(|template| key::expand(template, parameters))
        .collect::<Result<Vec<_>>>()?;
    let constructor = match keys.as_slice() {
        [key] => quote!(new(#key)),
        keys => quote!(all([#(#keys),*])),
    };
    let mut lock = match &options.sharing {
        Sharing::Exclusive | Sharing::Write => quote!(::dlock::Mutex::#constructor),
        Sharing::Read => quote!(::dlock::RwLock::#constructor),
        Sharing::Permits(permits) => {
            let permits = parameters.resolve(permits);
            quote!(::dlock::Semaphore::new(#(#keys)*, #permits))
        }
    };

    let templates: Vec<_> = options.keys.iter().map(LitStr::value).collect();
    let label = templates.join(",");
    lock.extend(quote!(.label(#label)));

    let duration = |time: &Time| match time {
        Time::Literal(literal) => {
            let (seconds, nanoseconds) = (literal.as_secs(), literal.subsec_nanos());
            quote!(::core::time::Duration::new(#seconds, #nanoseconds))
        }
        Time::Computed(value) => {
            let value = parameters.resolve(value);
            quote_spanned!(Span::mixed_site()=> { let time: ::core::time::Duration = #value; time })
        }
    };
    for (method, time) in [
        (quote!(lease), &options.lease),
        (quote!(max_hold), &options.max_hold),
        (quote!(min_hold), &options.min_hold),
    ] {
        lock.extend(
            time.as_ref()
                .map(duration)
                .map(|time| quote!(.#method(#time))),
        );
    }
    lock.extend(options.wait.as_ref().map(|wait| match wait {
        Wait::AtMost(time) => {
            let time = duration(time);
            quote!(.wait(#time))
        }
        Wait::Forever => quote!(.wait_forever()),
    }));
    lock.extend(options.renew.as_ref().map(|renew| {
        let renew = parameters.resolve(renew);
        quote!(.renew(#renew))
    }));
    lock.extend(options.on_lost.as_ref().map(|on_lost| match on_lost {
        OnLost::Cancel => quote!(.on_lost(::dlock::OnLost::Cancel)),
        OnLost::Finish => quote!(.on_lost(::dlock::OnLost::Finish)),
    }));
    let Some(client) = &options.client else {
        return Ok(lock);
    };
    let span = generated_at(client.span());
    let client = parameters.resolve(client);
    Ok(quote_spanned! {span=> {
        let client: &::dlock::Client = &(#client);
        #lock.client(client)
    }})
}

/// The closure that `run` calls with the guard.
fn closure(options: &Options, body: &Body, output: &Type) -> Result<TokenStream> {
    let guard = Ident::new("_guard", Span::mixed_site());
    let (keep_guard, lend_guard) = match &options.guard {
        Some(name) if body.parameters.find(&name.unraw().to_string()).is_some() => {
            let message = format!("`{name}` is already a parameter; give the guard another name");
            return Err(Error::new(name.span(), message));
        }
        Some(name) => (
            quote!(let #guard = #guard.reenter();),
            quote!(let #name = &#guard;),
        ),
        None => (quote!(), quote!()),
    };
    let captures = body.parameters.captures();
    let statements = &body.statements;
    let block = quote_spanned!(generated_at(body.braces)=> { #statements });

    // An `async` block takes its type from its first `return`, and only then do `?` and coercions work.
    Ok(quote_spanned! {Span::mixed_site()=>
        move |#guard: &::dlock::Guard| {
            #keep_guard
            ::dlock::macro_support::Body::new(
                async move {
                    #captures
                    if false {
                        return ::dlock::macro_support::of_type::<#output>();
                    }
                    #lend_guard
                    #block
                },
                |value| ::dlock::macro_support::Returned(value).is_err(),
            )
        }
    })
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

/// Points errors at the user's code, while lints still see code that a macro wrote.
fn generated_at(span: Span) -> Span {
    Span::mixed_site().located_at(span)
}
