//! The function under the attribute.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::parse::{Parse, ParseStream};
use syn::visit::{self, Visit};
use syn::{
    Attribute, Error, FnArg, Pat, Result, ReturnType, Signature, Token, TraitBound, Visibility,
    braced, parse_quote, parse_quote_spanned,
};

use crate::async_trait;
use crate::body::Body;
use crate::parameters::Parameters;

pub struct Function {
    attributes: Vec<Attribute>,
    visibility: Visibility,
    signature: Signature,
    braces: Span,
    /// Left unparsed, so that the compiler reports on a half-typed body and editors can complete it.
    statements: TokenStream,
}

impl Parse for Function {
    fn parse(input: ParseStream) -> Result<Self> {
        let attributes = input.call(Attribute::parse_outer)?;
        let visibility = input.parse()?;
        let start = input.span();
        let signature: Signature = input
            .parse()
            .map_err(|_| Error::new(start, "this attribute goes on a function; move it to one"))?;
        if input.peek(Token![;]) {
            let fix = "this function has no body to lock; put the attribute on each implementation";
            return Err(Error::new(signature.ident.span(), fix));
        }
        let statements;
        let braces = braced!(statements in input).span.join();
        Ok(Self {
            attributes,
            visibility,
            signature,
            braces,
            statements: statements.parse()?,
        })
    }
}

impl Function {
    /// The same function, with the statements from `wrap` in place of its body.
    pub fn wrap_body(
        mut self,
        wrap: impl FnOnce(Body) -> Result<TokenStream>,
    ) -> Result<TokenStream> {
        let statements = if async_trait::has_rewritten(&self.signature) {
            async_trait::wrap_body(&self.signature, self.statements.clone(), wrap)
                .unwrap_or_else(|| Err(self.returns_a_future()))?
        } else if self.signature.asyncness.is_none() && names_a_future(&self.signature.output) {
            return Err(self.returns_a_future());
        } else {
            self.name_wildcards();
            wrap(self.body())?
        };
        let (attributes, visibility, signature) =
            (self.attributes, self.visibility, self.signature);
        let block = quote_spanned!(self.braces=> { #statements });
        Ok(quote!(#(#attributes)* #visibility #signature #block))
    }

    fn body(&self) -> Body<'_> {
        let mut parameters = Parameters::default();
        for argument in &self.signature.inputs {
            parameters.add_argument(argument);
        }
        Body {
            signature: &self.signature,
            is_async: self.signature.asyncness.is_some(),
            parameters,
            output: match &self.signature.output {
                ReturnType::Type(_, output) => (**output).clone(),
                ReturnType::Default => parse_quote_spanned!(self.signature.ident.span()=> ()),
            },
            braces: self.braces,
            statements: self.statements.clone(),
        }
    }

    /// Names each `_` parameter, which could not otherwise be moved into the body.
    fn name_wildcards(&mut self) {
        for (index, argument) in self.signature.inputs.iter_mut().enumerate() {
            if let FnArg::Typed(typed) = argument
                && matches!(*typed.pat, Pat::Wild(_))
            {
                let name = format_ident!("__unnamed{index}", span = Span::mixed_site());
                // The parentheses keep `tracing::instrument` from recording it.
                *typed.pat = parse_quote!((#name));
            }
        }
    }

    fn returns_a_future(&self) -> Error {
        Error::new(
            self.signature.fn_token.span,
            "this function returns a future, which would run after the lock is released; make it an \
             `async fn`\nif another attribute rewrites the function, put this one above it",
        )
    }
}

/// Whether `impl Future` or `dyn Future` is written in the type. The expansion checks for aliases.
fn names_a_future(output: &ReturnType) -> bool {
    struct Search(bool);
    impl Visit<'_> for Search {
        fn visit_trait_bound(&mut self, bound: &TraitBound) {
            let name = bound.path.segments.last();
            self.0 |= name.is_some_and(|name| name.ident == "Future" || name.ident == "IntoFuture");
            visit::visit_trait_bound(self, bound);
        }
    }
    let mut search = Search(false);
    search.visit_return_type(output);
    search.0
}
