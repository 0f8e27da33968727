//! Methods that `async-trait` has already rewritten.
//!
//! Such a method only builds a future, so the lock must be taken inside it:
//!
//! ```text
//! Box::pin(async move {
//!     let __self = self;
//!     let Path(id) = { let __arg1 = __arg1; __arg1 };
//!     let __ret: Output = { /* the user's body */ };
//!     __ret
//! })
//! ```
//!
//! Another attribute may have wrapped that block in turn, so it is searched for, outermost first.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::parse::Parser;
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, FnArg, Local, Pat, Result, Signature, Stmt, Type, parse_quote};

use crate::body::Body;
use crate::parameters::Parameters;

/// Whether `async-trait` wrote this signature.
pub fn has_rewritten(signature: &Signature) -> bool {
    let mut lifetimes = signature.generics.lifetimes();
    signature.asyncness.is_none() && lifetimes.any(|it| it.lifetime.ident == "async_trait")
}

/// The method's statements with the user's body wrapped, or `None` if that body is not found.
pub fn wrap_body(
    signature: &Signature,
    statements: TokenStream,
    wrap: impl FnOnce(Body) -> Result<TokenStream>,
) -> Option<Result<TokenStream>> {
    let mut statements = Block::parse_within.parse2(statements).ok()?;
    let mut search = Search {
        signature,
        wrap: Some(wrap),
        outcome: None,
    };
    for statement in &mut statements {
        search.visit_stmt_mut(statement);
    }
    Some(search.outcome?.map(|()| quote!(#(#statements)*)))
}

struct Search<'a, W> {
    signature: &'a Signature,
    wrap: Option<W>,
    outcome: Option<Result<()>>,
}

impl<W: FnOnce(Body) -> Result<TokenStream>> VisitMut for Search<'_, W> {
    fn visit_block_mut(&mut self, block: &mut Block) {
        let mut locals: Vec<&mut Local> = (block.stmts.iter_mut())
            .filter_map(|statement| match statement {
                Stmt::Local(local) => Some(local),
                _ => None,
            })
            .collect();
        let Some((output, body)) = locals.pop().and_then(users_body) else {
            return visit_mut::visit_block_mut(self, block);
        };
        let Some(wrap) = self.wrap.take() else { return };

        let mut parameters = Parameters::default();
        for rebinding in locals {
            parameters.add_pattern(&rebinding.pat, &rebinding.attrs);
        }
        // References are the only parameters that are not bound again.
        for argument in &self.signature.inputs {
            if matches!(argument, FnArg::Typed(typed) if matches!(*typed.ty, Type::Reference(_))) {
                parameters.add_argument(argument);
            }
        }
        let wrapped = wrap(Body {
            signature: self.signature,
            is_async: true,
            parameters,
            output,
            braces: body.brace_token.span.join(),
            statements: body.stmts.iter().map(Stmt::to_token_stream).collect(),
        });
        self.outcome = Some(wrapped.map(|statements| {
            body.stmts = vec![Stmt::Expr(Expr::Verbatim(statements), None)];
        }));
    }
}

/// Matches `let __ret: Output = { .. }`, and the forms used for a method with no output.
fn users_body(local: &mut Local) -> Option<(Type, &mut Block)> {
    let output = match &local.pat {
        Pat::Type(typed) => match &*typed.pat {
            Pat::Ident(name) if name.ident == "__ret" => (*typed.ty).clone(),
            Pat::Wild(_) => (*typed.ty).clone(),
            _ => return None,
        },
        Pat::Tuple(unit) if unit.elems.is_empty() => parse_quote!(()),
        _ => return None,
    };
    match &mut *local.init.as_mut()?.expr {
        Expr::Block(body) => Some((output, &mut body.block)),
        _ => None,
    }
}
