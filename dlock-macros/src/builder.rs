//! Writes the expression that makes the `Mutex`, `RwLock`, `Semaphore` or `Once`, with its options.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::Result;
use syn::ext::IdentExt;
use syn::spanned::Spanned;

use crate::body::{Body, generated_at};
use crate::options::{Attribute, OnCancel, OnDoubt, OnLost, Options, Sharing};
use crate::parameters::Parameters;
use crate::text;
use crate::values::{Keys, Text, Time, Wait};

pub fn lock(options: &Options, body: &Body) -> Result<TokenStream> {
    let parameters = &body.parameters;
    let mut lock = constructor(options, parameters)?;
    let label = label(options.keys()?, body);
    lock.extend(quote!(.label(#label)));
    lock.extend(times(options, parameters));
    lock.extend(policies(options));
    if let Some(renew) = &options.renew {
        let renew = parameters.resolve(renew);
        lock.extend(quote!(.renew(#renew)));
    }
    if let Some(note) = &options.note {
        let note = text::expand(note, text::NOTE, parameters)?;
        lock.extend(quote!(.note(#note)));
    }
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

fn constructor(options: &Options, parameters: &Parameters) -> Result<TokenStream> {
    let key = |key| text::expand(key, text::KEY, parameters);
    let (function, keys) = match options.keys()? {
        Keys::One(one) => (quote!(new), key(one)?),
        Keys::Listed(list) => {
            let keys = list.iter().map(key).collect::<Result<Vec<_>>>()?;
            (quote!(all), quote!([#(#keys),*]))
        }
        Keys::Computed(keys) => {
            let span = generated_at(keys.span());
            let keys = parameters.resolve(keys);
            text::refuse_templates(keys.clone(), parameters)?;
            (
                quote!(all),
                quote_spanned!(span=> ::dlock::macro_support::key_texts(#keys)),
            )
        }
    };
    Ok(match (options.attribute, &options.sharing) {
        (Attribute::Once, _) => quote!(::dlock::Once::#function(#keys)),
        (_, Sharing::Exclusive | Sharing::Write) => quote!(::dlock::Mutex::#function(#keys)),
        (_, Sharing::Read) => quote!(::dlock::RwLock::#function(#keys)),
        (_, Sharing::Permits(permits)) => {
            let permits = parameters.resolve(permits);
            quote!(::dlock::Semaphore::#function(#keys, #permits))
        }
    })
}

/// The name in metrics: the templates, or the function's name if a key has none.
fn label(keys: &Keys, body: &Body) -> String {
    let template = |key: &Text| match key {
        Text::Template(template) => Some(template.value()),
        Text::Computed(_) => None,
    };
    let templates = match keys {
        Keys::One(key) => template(key),
        Keys::Listed(keys) => {
            let templates: Option<Vec<_>> = keys.iter().map(template).collect();
            templates.map(|templates| templates.join(","))
        }
        Keys::Computed(_) => None,
    };
    templates.unwrap_or_else(|| body.signature.ident.unraw().to_string())
}

fn times(options: &Options, parameters: &Parameters) -> TokenStream {
    let (wait, mut calls) = match &options.wait {
        Some(Wait::AtMost(time)) => (Some(time), quote!()),
        Some(Wait::Forever) => (None, quote!(.wait_forever())),
        None => (None, quote!()),
    };
    for (method, time) in [
        (quote!(lease), options.lease.as_ref()),
        (quote!(max_hold), options.max_hold.as_ref()),
        (quote!(min_hold), options.min_hold.as_ref()),
        (quote!(lock_delay), options.lock_delay.as_ref()),
        (quote!(keep), options.keep.as_ref()),
        (quote!(wait), wait),
    ] {
        let time = time.map(|time| duration(time, parameters));
        calls.extend(time.map(|time| quote!(.#method(#time))));
    }
    calls
}

fn duration(time: &Time, parameters: &Parameters) -> TokenStream {
    match time {
        Time::Literal(literal) => {
            let (seconds, nanoseconds) = (literal.as_secs(), literal.subsec_nanos());
            quote!(::core::time::Duration::new(#seconds, #nanoseconds))
        }
        Time::Computed(value) => {
            let value = parameters.resolve(value);
            quote_spanned!(Span::mixed_site()=> { let time: ::core::time::Duration = #value; time })
        }
    }
}

fn policies(options: &Options) -> TokenStream {
    let on_lost = options.on_lost.map(|on_lost| match on_lost {
        OnLost::Cancel => quote!(.on_lost(::dlock::OnLost::Cancel)),
        OnLost::Finish => quote!(.on_lost(::dlock::OnLost::Finish)),
    });
    let on_cancel = options.on_cancel.map(|on_cancel| match on_cancel {
        // A body that does not finish in time is dropped, and then there is a delay.
        OnCancel::Finish | OnCancel::Delay => quote!(.on_cancel(::dlock::OnCancel::Delay)),
        OnCancel::Release => quote!(.on_cancel(::dlock::OnCancel::Release)),
    });
    let on_doubt = options.on_doubt.map(|on_doubt| match on_doubt {
        OnDoubt::Pause => quote!(.on_doubt(::dlock::OnDoubt::Pause)),
        OnDoubt::Continue => quote!(.on_doubt(::dlock::OnDoubt::Continue)),
    });
    quote!(#on_lost #on_cancel #on_doubt)
}
