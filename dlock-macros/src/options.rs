//! The attribute's arguments, parsed and checked.

use std::time::Duration;

use proc_macro2::Span;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, ExprLit, Ident, Lit, LitStr, Result, Token};

// These repeat the limits that `dlock` checks at run time.
const MAX_KEYS: usize = 1_000;
const MIN_LEASE: Duration = Duration::from_millis(100);
const MAX_LEASE: Duration = Duration::from_secs(24 * 3_600);
const MAX_MIN_HOLD: Duration = Duration::from_secs(366 * 24 * 3_600);

const NAMES: &str = "`key`, `lease`, `wait`, `renew`, `max_hold`, `min_hold`, `on_error`, \
                     `on_lost`, `guard`, `client`, `mode` and `permits`";

#[derive(Default)]
pub struct Options {
    /// At least one template.
    pub keys: Vec<LitStr>,
    pub sharing: Sharing,
    pub lease: Option<Time>,
    pub wait: Option<Wait>,
    pub renew: Option<Expr>,
    pub max_hold: Option<Time>,
    pub min_hold: Option<Time>,
    pub on_error: Option<Expr>,
    pub on_lost: Option<OnLost>,
    pub guard: Option<Ident>,
    pub client: Option<Expr>,
}

#[derive(Default)]
pub enum Sharing {
    #[default]
    Exclusive,
    Read,
    Write,
    Permits(Box<Expr>),
}

pub enum Time {
    Literal(Duration),
    Computed(Box<Expr>),
}

pub enum Wait {
    AtMost(Time),
    Forever,
}

pub enum OnLost {
    Cancel,
    Finish,
}

impl Parse for Options {
    fn parse(input: ParseStream) -> Result<Self> {
        let mut options = Self::default();
        let mut seen: Vec<Ident> = Vec::new();
        while !input.is_empty() {
            let (name, value) = assignment(input)?;
            if seen.contains(&name) {
                let message = format!("`{name}` is given twice; remove one");
                return Err(Error::new(name.span(), message));
            }
            options.set(&name, value)?;
            seen.push(name);
        }
        options.check()?;
        Ok(options)
    }
}

impl Options {
    fn set(&mut self, name: &Ident, value: Expr) -> Result<()> {
        match name.to_string().as_str() {
            "key" => self.keys = keys(&value)?,
            "lease" => self.lease = Some(lease(value)?),
            "wait" => self.wait = Some(wait(value)?),
            "renew" => self.renew = Some(renew(value)?),
            "max_hold" => self.max_hold = Some(max_hold(value)?),
            "min_hold" => self.min_hold = Some(min_hold(value)?),
            "on_error" => {
                let fix = "`on_error` takes a function or a closure, without quotes";
                self.on_error = Some(not_literal(value, fix)?);
            }
            "on_lost" => self.on_lost = Some(on_lost(&value)?),
            "guard" => self.guard = Some(guard(&value)?),
            "client" => {
                let fix = "`client` takes a `dlock::Client`, as in `client = self.locks`; \
                           a URL goes to `dlock::init`";
                self.client = Some(not_literal(value, fix)?);
            }
            "mode" | "permits" if !matches!(self.sharing, Sharing::Exclusive) => {
                let fix = "`mode` makes a read-write lock and `permits` a semaphore; keep one";
                return Err(Error::new(name.span(), fix));
            }
            "mode" => self.sharing = mode(&value)?,
            "permits" => self.sharing = permits(value)?,
            _ => {
                let message = format!("unknown option `{name}`; the options are {NAMES}");
                return Err(Error::new(name.span(), message));
            }
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        match (self.keys.as_slice(), &self.sharing) {
            ([], _) => Err(Error::new(
                Span::call_site(),
                r#"a lock needs a key, as in `#[distributed_lock(key = "order:<id>")]`"#,
            )),
            ([_, second, ..], Sharing::Permits(_)) => Err(Error::new(
                second.span(),
                "a semaphore has one key; remove the others, or `permits`",
            )),
            _ => Ok(()),
        }
    }
}

/// Reads `name = value` and the comma after it.
fn assignment(input: ParseStream) -> Result<(Ident, Expr)> {
    let fix = r#"write each option as `name = value`, as in `key = "order:<id>", lease = "10s"`"#;
    let start = input.span();
    let malformed = |_| Error::new(start, fix);
    let name = input.call(Ident::parse_any).map_err(malformed)?;
    input.parse::<Token![=]>().map_err(malformed)?;
    let value = input.parse()?;
    if !input.is_empty() {
        input.parse::<Token![,]>()?;
    }
    Ok((name, value))
}

fn keys(value: &Expr) -> Result<Vec<LitStr>> {
    let template = |value: &Expr| match literal(value) {
        Some(Lit::Str(template)) => Ok(template.clone()),
        _ => Err(Error::new_spanned(
            value,
            r#"a key is a string literal with placeholders, as in "order:<id>"; several go in `[..]`"#,
        )),
    };
    let Expr::Array(list) = ungrouped(value) else {
        return Ok(vec![template(value)?]);
    };
    if !(1..=MAX_KEYS).contains(&list.elems.len()) {
        let message = format!("list from 1 to {MAX_KEYS} keys");
        return Err(Error::new_spanned(list, message));
    }
    let mut templates = Vec::new();
    for element in &list.elems {
        let next = template(element)?;
        if templates.contains(&next) {
            let fix = "this key is listed twice; change or remove one";
            return Err(Error::new(next.span(), fix));
        }
        templates.push(next);
    }
    Ok(templates)
}

fn lease(value: Expr) -> Result<Time> {
    time(value, |lease| {
        (!(MIN_LEASE..=MAX_LEASE).contains(&lease)).then_some(
            r#"a lease is from "100ms" to "24h"; it is renewed, so it need not cover the whole body"#,
        )
    })
}

fn wait(value: Expr) -> Result<Wait> {
    match text(&value).as_deref() {
        Some("forever") => Ok(Wait::Forever),
        _ => time(value, |_| None).map(Wait::AtMost).map_err(|error| {
            Error::new(
                error.span(),
                format!(r#"{error}; `wait` also takes "forever""#),
            )
        }),
    }
}

fn max_hold(value: Expr) -> Result<Time> {
    time(value, |limit| {
        limit
            .is_zero()
            .then_some("a `max_hold` of zero would end every hold at once; for no limit, remove it")
    })
}

fn min_hold(value: Expr) -> Result<Time> {
    time(value, |minimum| {
        (minimum > MAX_MIN_HOLD).then_some(r#"`min_hold` is at most "366d""#)
    })
}

/// Reads a duration. `objection` says what is wrong with a literal one, if anything is.
fn time(value: Expr, objection: fn(Duration) -> Option<&'static str>) -> Result<Time> {
    let fix = r#"write a duration such as "500ms", "10s" or "1h 30m", or a `Duration` expression"#;
    let Some(text) = text(&value) else {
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

fn renew(value: Expr) -> Result<Expr> {
    match literal(&value) {
        Some(Lit::Bool(_)) => Ok(value),
        _ => not_literal(value, "`renew` takes `true` or `false`, without quotes"),
    }
}

fn on_lost(value: &Expr) -> Result<OnLost> {
    match text(value).as_deref() {
        Some("cancel") => Ok(OnLost::Cancel),
        Some("finish") => Ok(OnLost::Finish),
        _ => Err(Error::new_spanned(
            value,
            r#"`on_lost` is "cancel" or "finish""#,
        )),
    }
}

fn guard(value: &Expr) -> Result<Ident> {
    let name = match ungrouped(value) {
        Expr::Path(path) => path.path.get_ident().filter(|name| *name != "self"),
        _ => None,
    };
    let fix = "`guard` takes a name for the body to use, as in `guard = lock`";
    name.cloned().ok_or_else(|| Error::new_spanned(value, fix))
}

fn mode(value: &Expr) -> Result<Sharing> {
    match text(value).as_deref() {
        Some("read") => Ok(Sharing::Read),
        Some("write") => Ok(Sharing::Write),
        _ => Err(Error::new_spanned(value, r#"`mode` is "read" or "write""#)),
    }
}

fn permits(value: Expr) -> Result<Sharing> {
    let count = match literal(&value) {
        Some(Lit::Int(count)) if count.base10_parse::<u32>().is_ok_and(|count| count > 0) => value,
        _ => not_literal(
            value,
            "`permits` takes a `u32` of at least 1, as in `permits = 5`",
        )?,
    };
    Ok(Sharing::Permits(count.into()))
}

fn not_literal(value: Expr, fix: &str) -> Result<Expr> {
    match literal(&value) {
        Some(_) => Err(Error::new_spanned(value, fix)),
        None => Ok(value),
    }
}

fn text(value: &Expr) -> Option<String> {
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

/// Looks through the invisible group that `macro_rules!` puts around a fragment.
fn ungrouped(value: &Expr) -> &Expr {
    match value {
        Expr::Group(group) => ungrouped(&group.expr),
        _ => value,
    }
}
