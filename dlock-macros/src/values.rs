//! The value of each option, parsed and checked.

use std::time::Duration;

use syn::{Error, Expr, ExprLit, Ident, Lit, LitStr, Result};

// These repeat the limits that `dlock` checks at run time.
const MAX_KEYS: usize = 1_000;
const MIN_LEASE: Duration = Duration::from_millis(100);
const MAX_LEASE: Duration = Duration::from_secs(24 * 3_600);
const MIN_KEEP: Duration = Duration::from_millis(1);
const MAX_KEEP: Duration = Duration::from_secs(366 * 24 * 3_600);

/// A key or a note.
#[derive(PartialEq)]
pub enum Text {
    Template(LitStr),
    /// Any `Display` value.
    Computed(Box<Expr>),
}

pub enum Keys {
    One(Text),
    Listed(Vec<Text>),
    /// Any iterator of `Display` values.
    Computed(Box<Expr>),
}

pub enum Time {
    Literal(Duration),
    Computed(Box<Expr>),
}

pub enum Wait {
    AtMost(Time),
    Forever,
}

pub fn text(value: &Expr) -> Text {
    match literal(value) {
        Some(Lit::Str(template)) => Text::Template(template.clone()),
        _ => Text::Computed(value.clone().into()),
    }
}

pub fn key(value: &Expr) -> Result<Keys> {
    let Expr::Array(list) = ungrouped(value) else {
        return Ok(Keys::One(text(value)));
    };
    if !(1..=MAX_KEYS).contains(&list.elems.len()) {
        let message = format!("list from 1 to {MAX_KEYS} keys");
        return Err(Error::new_spanned(list, message));
    }
    let mut keys = Vec::new();
    for element in &list.elems {
        let next = text(element);
        if keys.contains(&next) {
            let fix = "this key is listed twice; change or remove one";
            return Err(Error::new_spanned(element, fix));
        }
        keys.push(next);
    }
    Ok(match keys.len() {
        1 => Keys::One(keys.remove(0)),
        _ => Keys::Listed(keys),
    })
}

pub fn keys(value: Expr) -> Result<Keys> {
    // As a plain array, its templates would be taken for finished keys.
    if matches!(ungrouped(&value), Expr::Array(_)) {
        return key(&value);
    }
    let fix = "`keys` takes an iterator, as in `keys = &names`; for one key, write `key`";
    Ok(Keys::Computed(not_literal(value, fix)?.into()))
}

pub fn lease(value: Expr) -> Result<Time> {
    time(value, |lease| {
        (!(MIN_LEASE..=MAX_LEASE).contains(&lease)).then_some(
            r#"a lease is from "100ms" to "24h"; it is renewed, so it need not cover the whole body"#,
        )
    })
}

pub fn wait(value: Expr) -> Result<Wait> {
    match string(&value).as_deref() {
        Some("forever") => Ok(Wait::Forever),
        _ => time(value, |_| None).map(Wait::AtMost).map_err(|error| {
            Error::new(
                error.span(),
                format!(r#"{error}; `wait` also takes "forever""#),
            )
        }),
    }
}

pub fn max_hold(value: Expr) -> Result<Time> {
    time(value, |limit| {
        limit
            .is_zero()
            .then_some("a `max_hold` of zero would end every hold at once; for no limit, remove it")
    })
}

pub fn min_hold(value: Expr) -> Result<Time> {
    time(value, |minimum| {
        (minimum > MAX_KEEP).then_some(r#"`min_hold` is at most "366d""#)
    })
}

pub fn lock_delay(value: Expr) -> Result<Time> {
    time(value, |delay| {
        (delay > MAX_LEASE).then_some(r#"`lock_delay` is at most "24h""#)
    })
}

pub fn keep(value: Expr) -> Result<Time> {
    time(value, |keep| {
        (!(MIN_KEEP..=MAX_KEEP).contains(&keep)).then_some(r#"`keep` is from "1ms" to "366d""#)
    })
}

/// Reads a duration. `objection` says what is wrong with a literal one, if anything is.
fn time(value: Expr, objection: fn(Duration) -> Option<&'static str>) -> Result<Time> {
    let fix = r#"write a duration such as "500ms", "10s" or "1h 30m", or a `Duration` expression"#;
    let Some(text) = string(&value) else {
        return not_literal(value, fix).map(|value| Time::Computed(value.into()));
    };
    if text.contains('M') {
        let fix = "a capital `M` could mean minutes or months; write units in lower case";
        return Err(Error::new_spanned(value, fix));
    }
    let duration = humantime::parse_duration(&text)
        .map_err(|_| Error::new_spanned(&value, format!("{text:?} is not a duration; {fix}")))?;
    match objection(duration) {
        Some(message) => Err(Error::new_spanned(value, message)),
        None => Ok(Time::Literal(duration)),
    }
}

pub fn renew(value: Expr) -> Result<Expr> {
    match literal(&value) {
        Some(Lit::Bool(_)) => Ok(value),
        _ => not_literal(value, "`renew` takes `true` or `false`, without quotes"),
    }
}

pub fn guard(value: &Expr) -> Result<Ident> {
    let name = match ungrouped(value) {
        Expr::Path(path) => path.path.get_ident().filter(|name| *name != "self"),
        _ => None,
    };
    let fix = "`guard` takes a name for the body to use, as in `guard = lock`";
    name.cloned().ok_or_else(|| Error::new_spanned(value, fix))
}

pub fn permits(value: Expr) -> Result<Expr> {
    match literal(&value) {
        Some(Lit::Int(count)) if count.base10_parse::<u32>().is_ok_and(|count| count > 0) => {
            Ok(value)
        }
        _ => not_literal(
            value,
            "`permits` takes a `u32` of at least 1, as in `permits = 5`",
        ),
    }
}

/// Reads the option `name`, whose value is one of a few words.
pub fn choice<T, const N: usize>(name: &Ident, value: &Expr, choices: [(&str, T); N]) -> Result<T> {
    let words = choices.each_ref().map(|(word, _)| format!("{word:?}"));
    let given = string(value);
    let mut choices = choices.into_iter();
    let (_, chosen) = choices
        .find(|(word, _)| given.as_deref() == Some(word))
        .ok_or_else(|| {
            Error::new_spanned(value, format!("`{name}` is {}", in_prose(&words, "or")))
        })?;
    Ok(chosen)
}

/// Joins two or more words, as in "a, b or c".
pub fn in_prose(words: &[String], conjunction: &str) -> String {
    let (last, others) = words.split_last().expect("a word");
    format!("{} {conjunction} {last}", others.join(", "))
}

pub fn not_literal(value: Expr, fix: &str) -> Result<Expr> {
    match literal(&value) {
        Some(_) => Err(Error::new_spanned(value, fix)),
        None => Ok(value),
    }
}

fn string(value: &Expr) -> Option<String> {
    match literal(value)? {
        Lit::Str(text) => Some(text.value()),
        _ => None,
    }
}

fn literal(value: &Expr) -> Option<&Lit> {
    match ungrouped(value) {
        Expr::Lit(ExprLit { lit, .. }) => Some(lit),
        _ => None,
    }
}

/// Looks through parentheses, and the invisible group that `macro_rules!` puts around a fragment.
fn ungrouped(value: &Expr) -> &Expr {
    match value {
        Expr::Group(group) => ungrouped(&group.expr),
        Expr::Paren(inner) => ungrouped(&inner.expr),
        _ => value,
    }
}
