//! The code that must run under the lock.

use proc_macro2::{Span, TokenStream};
use syn::{Signature, Type};

use crate::parameters::Parameters;

pub struct Body<'a> {
    /// That of the enclosing function, which `async-trait` may have rewritten.
    pub signature: &'a Signature,
    pub is_async: bool,
    pub parameters: Parameters,
    pub output: Type,
    pub braces: Span,
    pub statements: TokenStream,
}

/// Points errors at the user's code, while lints still see code that a macro wrote.
pub fn generated_at(span: Span) -> Span {
    Span::mixed_site().located_at(span)
}
