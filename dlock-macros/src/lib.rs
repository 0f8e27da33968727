//! The `#[distributed_lock]` attribute. Use it through the `dlock` crate, where it is documented.
//!
//! The attribute's arguments become typed `options`, with each key a `template`. The `function` is
//! read for its `parameters` and its body, and `expand` wraps that body in one call into `dlock`.

mod async_trait;
mod expand;
mod function;
mod key;
mod options;
mod parameters;
mod template;

use proc_macro::TokenStream;

// The manual is on the re-export in `dlock`, where its examples can be compiled.
#[proc_macro_attribute]
pub fn distributed_lock(arguments: TokenStream, item: TokenStream) -> TokenStream {
    match try_expand(arguments, item.clone()) {
        Ok(expanded) => expanded.into(),
        // The item is kept, so that its callers report no errors of their own.
        Err(error) => TokenStream::from_iter([error.into_compile_error().into(), item]),
    }
}

fn try_expand(arguments: TokenStream, item: TokenStream) -> syn::Result<proc_macro2::TokenStream> {
    let options: options::Options = syn::parse(arguments)?;
    let function: function::Function = syn::parse(item)?;
    function.wrap_body(|body| expand::locked(&options, body))
}
