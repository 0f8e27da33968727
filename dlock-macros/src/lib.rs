//! The `#[distributed_lock]` and `#[distributed_once]` attributes. Use them through the `dlock` crate,
//! where they are documented.
//!
//! An attribute's arguments become typed `options`. The `function` is read for its `parameters` and its
//! body, and `expand` wraps that body in one call into `dlock`. The `builder` of the lock takes its keys
//! from `text`, and `finishing` decides whether the call outlives a caller that drops it.

mod async_trait;
mod body;
mod builder;
mod expand;
mod finishing;
mod function;
mod options;
mod parameters;
mod template;
mod text;
mod values;

use proc_macro::TokenStream;

use crate::options::{Attribute, Options};

// The manuals are on the re-exports in `dlock`, where their examples can be compiled.
#[proc_macro_attribute]
pub fn distributed_lock(arguments: TokenStream, item: TokenStream) -> TokenStream {
    expand(Attribute::Lock, arguments, item)
}

#[proc_macro_attribute]
pub fn distributed_once(arguments: TokenStream, item: TokenStream) -> TokenStream {
    expand(Attribute::Once, arguments, item)
}

fn expand(attribute: Attribute, arguments: TokenStream, item: TokenStream) -> TokenStream {
    let expanded = Options::parse(attribute, arguments.into()).and_then(|options| {
        let function: function::Function = syn::parse(item.clone())?;
        function.wrap_body(|body| expand::locked(&options, &body))
    });
    match expanded {
        Ok(expanded) => expanded.into(),
        // The item is kept, so that its callers report no errors of their own.
        Err(error) => TokenStream::from_iter([error.into_compile_error().into(), item]),
    }
}
