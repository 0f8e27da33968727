//! Key templates: text with `<name.field>` placeholders.

use std::fmt;

/// One piece of a template.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    Text(String),
    /// Text written as `<'text'>`, which is never mistaken for a placeholder of `format!`.
    Quoted(String),
    Value(Placeholder),
}

/// A value reached from a parameter, such as `request.order.id`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placeholder {
    pub parameter: String,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Field(String),
    Index(u32),
    /// A method that takes no arguments.
    Getter(String),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Malformed {
    Unclosed,
    Unopened,
    NotAPath(String),
}

/// Splits a template into parts, of which no two neighbours are both text.
pub fn parse(template: &str) -> Result<Vec<Part>, Malformed> {
    let mut parts = Vec::new();
    let mut rest = template;
    while let Some(next) = rest.chars().next() {
        rest = &rest[next.len_utf8()..];
        match (next, rest.strip_prefix(next)) {
            ('<' | '>', Some(after_pair)) => rest = after_pair,
            ('>', None) => return Err(Malformed::Unopened),
            ('<', None) => {
                let (path, after) = rest.split_once('>').ok_or(Malformed::Unclosed)?;
                let part = quoted(path).or_else(|| placeholder(path).map(Part::Value));
                parts.push(part.ok_or_else(|| Malformed::NotAPath(path.into()))?);
                rest = after;
                continue;
            }
            _ => {}
        }
        match parts.last_mut() {
            Some(Part::Text(text)) => text.push(next),
            _ => parts.push(Part::Text(next.into())),
        }
    }
    Ok(parts)
}

/// Finds what `format!` would take for placeholders: the text between the braces, and its path if it
/// has one. `{}` and `{0}` have none.
pub fn braced(text: &str) -> impl Iterator<Item = (&str, Option<Placeholder>)> {
    text.split('{').skip(1).filter_map(|after_brace| {
        let (inside, _) = after_brace.split_once('}')?;
        let path = inside
            .split_once(':')
            .map_or(inside, |(path, _)| path)
            .trim();
        match path.bytes().all(|byte| byte.is_ascii_digit()) {
            true => Some((inside, None)),
            false => Some((inside, Some(placeholder(path)?))),
        }
    })
}

fn quoted(path: &str) -> Option<Part> {
    let text = path.strip_prefix('\'')?.strip_suffix('\'')?;
    (!text.is_empty()).then(|| Part::Quoted(text.into()))
}

fn placeholder(path: &str) -> Option<Placeholder> {
    let mut segments = path.split('.');
    Some(Placeholder {
        parameter: name(segments.next()?)?,
        steps: segments.map(step).collect::<Option<_>>()?,
    })
}

fn step(segment: &str) -> Option<Step> {
    if segment.bytes().all(|byte| byte.is_ascii_digit()) {
        return segment.parse().ok().map(Step::Index);
    }
    let member = |text| name(text).filter(|name| !NEVER_MEMBERS.contains(&name.as_str()));
    match segment.strip_suffix("()") {
        Some(method) => member(method).map(Step::Getter),
        None => member(segment).map(Step::Field),
    }
}

/// The keywords that not even a raw identifier can spell.
const NEVER_MEMBERS: [&str; 4] = ["self", "Self", "super", "crate"];

/// An identifier or a keyword, without its `r#`.
fn name(text: &str) -> Option<String> {
    let text = text.strip_prefix("r#").unwrap_or(text);
    let mut characters = text.chars();
    let first = characters.next()?;
    let valid = (first == '_' || unicode_ident::is_xid_start(first))
        && characters.all(unicode_ident::is_xid_continue)
        && text != "_";
    valid.then(|| text.into())
}

impl fmt::Display for Placeholder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{}", self.parameter)?;
        for step in &self.steps {
            match step {
                Step::Field(name) => write!(f, ".{name}")?,
                Step::Index(index) => write!(f, ".{index}")?,
                Step::Getter(name) => write!(f, ".{name}()")?,
            }
        }
        f.write_str(">")
    }
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unclosed => f.write_str("a `<` has no `>`; write `<<` for a literal `<`"),
            Self::Unopened => f.write_str("a `>` has no `<`; write `>>` for a literal `>`"),
            Self::NotAPath(path) => write!(
                f,
                "`<{path}>` is not a placeholder; write a parameter and its fields or getters, \
                 as in `<id>`, `<order.id>` or `<user.name()>`"
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn write(parts: &[Part]) -> String {
        let write_one = |part: &Part| match part {
            Part::Text(text) => text.replace('<', "<<").replace('>', ">>"),
            Part::Quoted(text) => format!("<'{text}'>"),
            Part::Value(value) => value.to_string(),
        };
        parts.iter().map(write_one).collect()
    }

    fn any_placeholder() -> impl Strategy<Value = Placeholder> {
        const NAME: &str = "[a-rA-Ré名][a-q0-9_]{0,3}";
        let step = prop_oneof![
            NAME.prop_map(Step::Field),
            NAME.prop_map(Step::Getter),
            any::<u32>().prop_map(Step::Index),
        ];
        (NAME, prop::collection::vec(step, 0..3))
            .prop_map(|(parameter, steps)| Placeholder { parameter, steps })
    }

    fn any_parts() -> impl Strategy<Value = Vec<Part>> {
        let part = prop_oneof![
            "([<>{}.:\0]|\\PC){1,6}".prop_map(Part::Text),
            "[a-z<{}':é]{1,6}".prop_map(Part::Quoted),
            any_placeholder().prop_map(Part::Value),
        ];
        prop::collection::vec(part, 0..6).prop_map(|mut parts| {
            parts.dedup_by(|a, b| matches!((a, b), (Part::Text(_), Part::Text(_))));
            parts
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2_000,
            rng_seed: RngSeed::Fixed(0x7e3a),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn written_parts_parse_back(parts in any_parts()) {
            prop_assert_eq!(parse(&write(&parts)), Ok(parts));
        }

        #[test]
        fn no_character_is_dropped_or_invented(template in "(<a|a>|[<>.a1é ']|\\(\\)){0,8}") {
            if let Ok(parts) = parse(&template) {
                prop_assert_eq!(write(&parts), template);
            }
        }

        #[test]
        fn a_stray_bracket_is_refused(parts in any_parts(), tail in "[a-z]{0,3}") {
            let template = write(&parts);
            prop_assert_eq!(parse(&format!("{template}<{tail}")), Err(Malformed::Unclosed));
            prop_assert_eq!(parse(&format!("{template}>{tail}")), Err(Malformed::Unopened));
        }

        #[test]
        fn format_placeholders_are_found(value in any_placeholder(), spec in "(:\\?|:04)?") {
            let text = value.to_string().replace('<', "a:{").replace('>', &format!("{spec}}}:b"));
            let found: Vec<_> = braced(&text).map(|(_, value)| value).collect();
            prop_assert_eq!(found, [Some(value)]);
        }

        #[test]
        fn so_are_those_with_no_name(inside in "[0-9]{0,2}(:\\?|:04)?") {
            let text = format!("a:{{{inside}}}:b");
            prop_assert_eq!(braced(&text).collect::<Vec<_>>(), [(&*inside, None)]);
        }
    }

    #[test]
    fn only_paths_are_placeholders() {
        for path in [
            "",
            " a",
            "a.",
            ".a",
            "a..b",
            "1",
            "_",
            "a()",
            "a.b(1)",
            "a.+1",
            "a.self",
            "a<b",
            "a:?",
            "'",
            "''",
            "a.4294967296",
        ] {
            let refused = Err(Malformed::NotAPath(path.into()));
            assert_eq!(parse(&format!("<{path}>")), refused);
        }
    }

    #[test]
    fn raw_identifiers_mean_their_names() {
        assert_eq!(
            parse("<r#type.r#ref>").unwrap(),
            parse("<type.ref>").unwrap()
        );
    }
}
