//! The variables that a function's parameters bind.

use proc_macro2::{Group, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::visit::{self, Visit};
use syn::{Attribute, FnArg, Ident, Pat, PatIdent};

/// What `async-trait` calls `self` inside its future.
const RENAMED_SELF: &str = "__self";

/// In the order of their declaration.
#[derive(Default)]
pub struct Parameters(Vec<Binding>);

struct Binding {
    /// The declaring token. Only its span can reach the variable from inside `macro_rules!`.
    variable: Ident,
    conditions: Vec<Attribute>,
}

impl Binding {
    /// The name that the user knows it by.
    fn name(&self) -> String {
        match self.variable.unraw().to_string() {
            name if name == RENAMED_SELF => "self".into(),
            name => name,
        }
    }
}

impl Parameters {
    pub fn add_argument(&mut self, argument: &FnArg) {
        match argument {
            FnArg::Receiver(receiver) => self.add(receiver.self_token.into(), &receiver.attrs),
            FnArg::Typed(typed) => self.add_pattern(&typed.pat, &typed.attrs),
        }
    }

    pub fn add_pattern(&mut self, pattern: &Pat, attributes: &[Attribute]) {
        struct Variables(Vec<Ident>);
        impl Visit<'_> for Variables {
            fn visit_pat_ident(&mut self, pattern: &PatIdent) {
                self.0.push(pattern.ident.clone());
                visit::visit_pat_ident(self, pattern);
            }
        }
        let mut variables = Variables(Vec::new());
        variables.visit_pat(pattern);
        for variable in variables.0 {
            self.add(variable, attributes);
        }
    }

    fn add(&mut self, variable: Ident, attributes: &[Attribute]) {
        let conditions = attributes.iter().filter(|it| it.path().is_ident("cfg"));
        self.0.push(Binding {
            variable,
            conditions: conditions.cloned().collect(),
        });
    }

    /// The variable that the user calls `name`.
    pub fn find(&self, name: &str) -> Option<&Ident> {
        let binding = self.0.iter().find(|binding| binding.name() == name)?;
        Some(&binding.variable)
    }

    /// The names that the user wrote, leaving out those that macros made up.
    pub fn names(&self) -> impl Iterator<Item = String> {
        let names = self.0.iter().map(Binding::name);
        names.filter(|name| !name.starts_with("__"))
    }

    /// Statements that make an `async move` block own every parameter, so that each is dropped before
    /// the release. Captures drop in the order of first mention, and parameters last to first.
    pub fn captures(&self) -> TokenStream {
        let capture = |binding: &Binding| {
            let (variable, conditions) = (&binding.variable, &binding.conditions);
            quote!(#(#conditions)* let _ = &#variable;)
        };
        self.0.iter().rev().map(capture).collect()
    }

    /// An option's value, with `self` as it is spelled where the body starts.
    pub fn resolve(&self, value: &impl ToTokens) -> TokenStream {
        match self.find("self") {
            Some(receiver) => replace_self(value.to_token_stream(), receiver),
            None => value.to_token_stream(),
        }
    }
}

fn replace_self(tokens: TokenStream, receiver: &Ident) -> TokenStream {
    let mut replaced = TokenStream::new();
    let mut tokens = tokens.into_iter().peekable();
    while let Some(token) = tokens.next() {
        let starts_path = matches!(tokens.peek(), Some(TokenTree::Punct(p)) if p.as_char() == ':');
        replaced.extend([match token {
            TokenTree::Ident(word) if word == "self" && !starts_path => {
                let mut receiver = receiver.clone();
                receiver.set_span(receiver.span().located_at(word.span()));
                receiver.into()
            }
            TokenTree::Group(old) => {
                let mut new = Group::new(old.delimiter(), replace_self(old.stream(), receiver));
                new.set_span(old.span());
                new.into()
            }
            other => other,
        }]);
    }
    replaced
}
