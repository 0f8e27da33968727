//! Turns a key or a note into the expression that builds it.

use proc_macro2::{Literal, Span, TokenStream, TokenTree};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, Ident, Lit, LitStr, Result};

use crate::parameters::Parameters;
use crate::template::{self, Part, Placeholder, Step};
use crate::values::Text;

/// What a text is for. Its limit repeats the one that `dlock` checks at run time.
#[derive(Clone, Copy)]
pub struct Purpose {
    noun: &'static str,
    max_bytes: usize,
}

pub const KEY: Purpose = Purpose {
    noun: "key",
    max_bytes: 1_024,
};

pub const NOTE: Purpose = Purpose {
    noun: "note",
    max_bytes: 256,
};

/// An expression of type `&str`.
pub fn expand(text: &Text, purpose: Purpose, parameters: &Parameters) -> Result<TokenStream> {
    match text {
        Text::Template(template) => fill(template, purpose, parameters),
        Text::Computed(value) => {
            let span = value.span();
            let value = parameters.resolve(value);
            refuse_templates(value.clone(), parameters)?;
            Ok(build(append(&value, span)))
        }
    }
}

/// A template inside an expression would not be filled in, so every call would get the same text.
pub fn refuse_templates(expression: TokenStream, parameters: &Parameters) -> Result<()> {
    let names_a_parameter =
        |part: &Part| matches!(part, Part::Value(it) if parameters.find(&it.parameter).is_some());
    expression.into_iter().try_for_each(|token| match token {
        TokenTree::Group(group) => refuse_templates(group.stream(), parameters),
        TokenTree::Literal(literal) => match Lit::new(literal) {
            Lit::Str(text) if template::parse(&text.value()).is_ok_and(|parts| parts.iter().any(names_a_parameter)) => {
                let why = "a template inside an expression is not filled in; use `format!` here, or give the template alone";
                Err(Error::new(text.span(), why))
            }
            _ => Ok(()),
        },
        _ => Ok(()),
    })
}

fn fill(template: &LitStr, purpose: Purpose, parameters: &Parameters) -> Result<TokenStream> {
    let span = template.span();
    let parts = template::parse(&template.value()).map_err(|why| Error::new(span, why))?;
    check(&parts, purpose, parameters).map_err(|why| Error::new(span, why))?;
    if let [Part::Text(constant)] = parts.as_slice() {
        return Ok(quote!(#constant));
    }
    let buffer = buffer();
    let push = |part: &Part| match part {
        Part::Text(text) | Part::Quoted(text) => Ok(quote!(#buffer.push_str(#text);)),
        Part::Value(placeholder) => Ok(append(&value(placeholder, parameters, span)?, span)),
    };
    parts.iter().map(push).collect::<Result<_>>().map(build)
}

fn buffer() -> Ident {
    Ident::new("key", Span::mixed_site())
}

fn append(value: &TokenStream, span: Span) -> TokenStream {
    let buffer = buffer();
    quote_spanned!(span=> ::dlock::macro_support::KeyPart::append_to(&(#value), #buffer);)
}

/// The statements are not put in a closure, so that a `?` or an `.await` in them belongs to the function.
fn build(pushes: TokenStream) -> TokenStream {
    let buffer = buffer();
    quote_spanned! {Span::mixed_site()=>
        match &mut ::dlock::macro_support::KeyText::default() {
            #buffer => { #pushes #buffer.as_str() }
        }
    }
}

fn check(
    parts: &[Part],
    purpose: Purpose,
    parameters: &Parameters,
) -> std::result::Result<(), String> {
    let Purpose { noun, max_bytes } = purpose;
    let mut text_bytes = 0;
    for part in parts {
        if let Part::Text(text) | Part::Quoted(text) = part {
            text_bytes += text.len();
        }
        if let Part::Text(text) = part
            && let Some((inside, path)) = template::braced(text).next()
        {
            return Err(format!(
                "`{{{inside}}}` is plain text, so it would be the same in every call's {noun}; {}",
                instead_of_braces(inside, path, parameters)
            ));
        }
    }
    if parts.is_empty() || text_bytes > max_bytes {
        return Err(format!(
            "a {noun} has from 1 to {max_bytes} bytes, and this one has {text_bytes}"
        ));
    }
    Ok(())
}

fn instead_of_braces(inside: &str, path: Option<Placeholder>, parameters: &Parameters) -> String {
    if let Some(meant) = path.filter(|path| parameters.find(&path.parameter).is_some()) {
        return format!("write `{meant}`, or `{{{meant}}}` for a Redis hash tag");
    }
    let tag = if inside.is_empty() { "tag" } else { inside };
    let fix = use_a_parameter(parameters);
    format!("{fix}, or write `{{<'{tag}'>}}` for a fixed Redis hash tag")
}

fn value(placeholder: &Placeholder, parameters: &Parameters, span: Span) -> Result<TokenStream> {
    let Some(mut variable) = parameters.find(&placeholder.parameter).cloned() else {
        return Err(Error::new(span, unknown(placeholder, parameters)));
    };
    variable.set_span(variable.span().located_at(span));
    let steps = placeholder.steps.iter().map(|step| match step {
        Step::Field(name) => {
            let field = Ident::new_raw(name, span);
            quote_spanned!(span=> .#field)
        }
        Step::Index(index) => {
            let mut index = Literal::u32_unsuffixed(*index);
            index.set_span(span);
            quote_spanned!(span=> .#index)
        }
        Step::Getter(name) => {
            let method = Ident::new_raw(name, span);
            quote_spanned!(span=> .#method())
        }
    });
    Ok(quote!(#variable #(#steps)*))
}

fn unknown(placeholder: &Placeholder, parameters: &Parameters) -> String {
    format!(
        "`{}` is not a parameter of this function; {}, or write `<<` and `>>` for literal brackets",
        placeholder.parameter,
        use_a_parameter(parameters)
    )
}

fn use_a_parameter(parameters: &Parameters) -> String {
    let known: Vec<_> = parameters
        .names()
        .map(|name| format!("`<{name}>`"))
        .collect();
    match known.as_slice() {
        [] => "add the parameter".into(),
        known => format!("use {}", known.join(" or ")),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use syn::parse_quote;

    use super::*;

    /// The pieces of the syntax, and any other character, in any order.
    const SOUP: &str = "(<id|<id\\.|<'|'>|[<>{}.:'_0é]|id|r#|self|crate|\\(\\)|(?s:.)){0,10}";

    fn fill_with_id(template: &str) -> Result<TokenStream> {
        let mut parameters = Parameters::default();
        parameters.add_argument(&parse_quote!(id: u64));
        fill(&LitStr::new(template, Span::call_site()), KEY, &parameters)
    }

    #[test]
    fn a_template_inside_an_expression_is_refused() {
        let mut parameters = Parameters::default();
        parameters.add_argument(&parse_quote!(id: u64));
        let is_refused = |expression| refuse_templates(expression, &parameters).is_err();
        assert!(is_refused(quote!(vec!["order:<id>"])));
        assert!(is_refused(quote!(if id > 0 { "a" } else { "b:<id>" })));
        assert!(!is_refused(quote!(format!("<b>{id}"))));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(0x51c9),
            failure_persistence: None,
            // `PROPTEST_CASES` makes the run longer.
            cases: ProptestConfig::default().cases.max(3_000),
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_template_is_refused_or_becomes_an_expression(template in SOUP) {
            if let Ok(tokens) = fill_with_id(&template) {
                prop_assert!(syn::parse2::<syn::Expr>(tokens).is_ok());
            }
        }

        #[test]
        fn braces_are_refused_and_the_advice_is_accepted(
            before in "[a-z:]{0,4}(<id>)?",
            inside in "([a-z][a-z_]{0,5}|[0-9]?)(:\\?|:04)?",
            after in "[a-z:]{0,4}(<id>)?",
        ) {
            let refusal = fill_with_id(&format!("{before}{{{inside}}}{after}")).unwrap_err().to_string();
            let hash_tag = refusal.rsplit('`').nth(1).unwrap();
            prop_assert!(hash_tag.starts_with("{<"), "{}", refusal);
            let mended = format!("{before}{hash_tag}{after}");
            prop_assert!(fill_with_id(&mended).is_ok());
        }
    }
}
