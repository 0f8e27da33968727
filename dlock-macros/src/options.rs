//! An attribute's arguments, and the rules for combining them.

use proc_macro2::{Span, TokenStream};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::{Error, Expr, Ident, Result, Token};

use crate::values::{self, Keys, Text, Time, Wait, choice, not_literal};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Attribute {
    #[default]
    Lock,
    Once,
}

impl Attribute {
    fn option_names(self) -> impl Iterator<Item = &'static str> {
        let own: &[_] = match self {
            Self::Lock => &["key", "keys", "mode", "permits", "min_hold"],
            Self::Once => &["key", "keep", "fingerprint"],
        };
        let shared = [
            "lease",
            "wait",
            "renew",
            "max_hold",
            "on_error",
            "on_lost",
            "on_cancel",
            "lock_delay",
            "on_doubt",
            "note",
            "guard",
            "client",
        ];
        own.iter().copied().chain(shared)
    }
}

#[derive(Default)]
pub struct Options {
    pub attribute: Attribute,
    keys: Option<Keys>,
    pub sharing: Sharing,
    pub lease: Option<Time>,
    pub wait: Option<Wait>,
    pub renew: Option<Expr>,
    pub max_hold: Option<Time>,
    pub min_hold: Option<Time>,
    pub on_error: Option<Expr>,
    pub on_lost: Option<OnLost>,
    pub on_cancel: Option<OnCancel>,
    pub lock_delay: Option<Time>,
    pub on_doubt: Option<OnDoubt>,
    pub note: Option<Text>,
    pub guard: Option<Ident>,
    pub client: Option<Expr>,
    pub keep: Option<Time>,
    pub fingerprint: Option<Expr>,
    /// The names that were given, for errors to point at.
    given: Vec<Ident>,
}

#[derive(Default)]
pub enum Sharing {
    #[default]
    Exclusive,
    Read,
    Write,
    Permits(Box<Expr>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum OnLost {
    Cancel,
    Finish,
}

#[derive(Clone, Copy, PartialEq)]
pub enum OnCancel {
    Finish,
    Delay,
    Release,
}

#[derive(Clone, Copy, PartialEq)]
pub enum OnDoubt {
    Pause,
    Continue,
}

impl Options {
    pub fn parse(attribute: Attribute, arguments: TokenStream) -> Result<Self> {
        let mut options = Self {
            attribute,
            ..Self::default()
        };
        let assignments = |input: ParseStream| {
            while !input.is_empty() {
                let (name, value) = assignment(input)?;
                options.check_name(&name)?;
                options.set(&name, value)?;
                options.given.push(name);
            }
            Ok(())
        };
        assignments.parse2(arguments)?;
        options.check()?;
        Ok(options)
    }

    pub fn keys(&self) -> Result<&Keys> {
        let fix = r#"a key is required, as in `key = "order:<id>"`"#;
        self.keys.as_ref().ok_or_else(|| self.error("key", fix))
    }

    /// An error at the option `name`, or at the whole attribute if that was not given.
    pub fn error(&self, name: &str, message: &str) -> Error {
        let given = self.given.iter().find(|given| *given == name);
        Error::new(given.map_or_else(Span::call_site, Ident::span), message)
    }

    /// Refuses what only an `async fn` can do.
    pub fn check_blocking(&self) -> Result<()> {
        let (name, why) = if self.attribute == Attribute::Once {
            ("", "`#[distributed_once]` needs an `async fn`; add `async`")
        } else if self.on_cancel == Some(OnCancel::Finish) {
            (
                "on_cancel",
                "a plain `fn` always runs to its end; remove `on_cancel`",
            )
        } else if self.on_lost == Some(OnLost::Cancel) {
            (
                "on_lost",
                "a plain `fn` cannot be stopped; add `guard = lock`, and call `lock.check()` between its steps",
            )
        } else if self.on_doubt == Some(OnDoubt::Pause) {
            (
                "on_doubt",
                "a plain `fn` cannot be paused; remove `on_doubt`, or add `async`",
            )
        } else {
            return Ok(());
        };
        Err(self.error(name, why))
    }

    fn check_name(&self, name: &Ident) -> Result<()> {
        let message = if self.given.contains(name) {
            format!("`{name}` is given twice; remove one")
        } else if !self.attribute.option_names().any(|known| name == known) {
            let names = self.attribute.option_names();
            let names: Vec<_> = names.map(|name| format!("`{name}`")).collect();
            let names = values::in_prose(&names, "and");
            format!("unknown option `{name}`; the options are {names}")
        } else {
            return Ok(());
        };
        Err(Error::new(name.span(), message))
    }

    fn set(&mut self, name: &Ident, value: Expr) -> Result<()> {
        match name.to_string().as_str() {
            "key" | "keys" if self.keys.is_some() => {
                let fix = "`key` and `keys` both say what to lock; keep one";
                return Err(Error::new(name.span(), fix));
            }
            "key" => self.keys = Some(values::key(&value)?),
            "keys" => self.keys = Some(values::keys(value)?),
            "lease" => self.lease = Some(values::lease(value)?),
            "wait" => self.wait = Some(values::wait(value)?),
            "renew" => self.renew = Some(values::renew(value)?),
            "max_hold" => self.max_hold = Some(values::max_hold(value)?),
            "min_hold" => self.min_hold = Some(values::min_hold(value)?),
            "lock_delay" => self.lock_delay = Some(values::lock_delay(value)?),
            "keep" => self.keep = Some(values::keep(value)?),
            "note" => self.note = Some(values::text(&value)),
            "guard" => self.guard = Some(values::guard(&value)?),
            "on_error" => {
                let fix = "`on_error` takes a function or a closure, without quotes";
                self.on_error = Some(not_literal(value, fix)?);
            }
            "client" => {
                let fix = "`client` takes a `dlock::Client`, as in `client = self.locks`; \
                           a URL goes to `dlock::init`";
                self.client = Some(not_literal(value, fix)?);
            }
            "fingerprint" => {
                let fix = "`fingerprint` takes the request's values without quotes, as in \
                           `fingerprint = (cents, &currency)`";
                self.fingerprint = Some(not_literal(value, fix)?);
            }
            "on_lost" => {
                let choices = [("cancel", OnLost::Cancel), ("finish", OnLost::Finish)];
                self.on_lost = Some(choice(name, &value, choices)?);
            }
            "on_cancel" => {
                let choices = [
                    ("finish", OnCancel::Finish),
                    ("delay", OnCancel::Delay),
                    ("release", OnCancel::Release),
                ];
                self.on_cancel = Some(choice(name, &value, choices)?);
            }
            "on_doubt" => {
                let choices = [("pause", OnDoubt::Pause), ("continue", OnDoubt::Continue)];
                self.on_doubt = Some(choice(name, &value, choices)?);
            }
            "mode" | "permits" if !matches!(self.sharing, Sharing::Exclusive) => {
                let fix = "`mode` makes a read-write lock and `permits` a semaphore; keep one";
                return Err(Error::new(name.span(), fix));
            }
            "mode" => {
                let choices = [("read", Sharing::Read), ("write", Sharing::Write)];
                self.sharing = choice(name, &value, choices)?;
            }
            "permits" => self.sharing = Sharing::Permits(values::permits(value)?.into()),
            _ => unreachable!("the name has been checked"),
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        let several = !matches!(self.keys()?, Keys::One(_));
        let once = self.attribute == Attribute::Once;
        let (name, why) = if several && matches!(self.sharing, Sharing::Permits(_)) {
            (
                "permits",
                "a semaphore has one key; remove the others, or `permits`",
            )
        } else if several && once {
            ("key", "a result is kept under one key; remove the others")
        } else if once && self.keep.is_none() {
            (
                "keep",
                r#"say how long the result is kept, as in `keep = "24h"`"#,
            )
        } else if self.lock_delay.is_some() && self.on_cancel == Some(OnCancel::Release) {
            (
                "lock_delay",
                r#"`on_cancel = "release"` has no delay; remove one of the two"#,
            )
        } else if self.on_doubt == Some(OnDoubt::Pause) && self.on_lost == Some(OnLost::Finish) {
            (
                "on_doubt",
                r#"a body with `on_lost = "finish"` is never paused; remove one of the two"#,
            )
        } else {
            return Ok(());
        };
        Err(self.error(name, why))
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
