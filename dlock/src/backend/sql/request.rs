//! What is sent to the database in one message.

use std::borrow::Cow;

use sqlx::query::Query;
use sqlx::{AssertSqlSafe, Database, Encode, Type};

/// A row of a result, as text.
pub type Cells = Vec<Option<String>>;

/// The most that a connection can do to make a write faster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ability {
    /// Nothing: MySQL, MariaDB before 10.6, and a PostgreSQL session that may be shared.
    Scripts,
    /// Have one statement write rows and return them.
    Returning,
    /// Keep such a statement prepared.
    Prepared,
}

/// How to run a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// As it is. It changes no row, and is safe to repeat.
    Read,
    /// As one durable transaction, each statement of which sees all that was committed before it.
    Write,
    /// As a write, but it changes no row, and is safe to repeat.
    Rehearse,
    /// As it is: one statement that writes, and is its own transaction.
    Alone,
}

pub struct Request<'a> {
    pub access: Access,
    /// Each statement of a script ends with a semicolon.
    pub sql: Cow<'a, str>,
    /// If there are any, the statement is prepared and kept.
    pub values: Vec<Value<'a>>,
}

/// What a placeholder stands for. Only PostgreSQL has arrays.
#[allow(dead_code, reason = "some are read only with a feature")]
pub enum Value<'a> {
    Name(&'a [u8]),
    Number(i64),
    Text(&'a str),
    Names(Vec<&'a [u8]>),
    Numbers(Vec<i64>),
    Texts(Vec<&'a str>),
}

type Bound<'a, D> = Query<'a, D, <D as Database>::Arguments>;

impl<'a> Request<'a> {
    pub fn new(access: Access, sql: impl Into<Cow<'a, str>>) -> Self {
        let (sql, values) = (sql.into(), Vec::new());
        Self {
            access,
            sql,
            values,
        }
    }

    pub fn bound<'q, D: Database>(
        &'q self,
        bind_array: impl Fn(Bound<'q, D>, &'q Value<'q>) -> Bound<'q, D>,
    ) -> Bound<'q, D>
    where
        &'q [u8]: Encode<'q, D> + Type<D>,
        &'q str: Encode<'q, D> + Type<D>,
        i64: Encode<'q, D> + Type<D>,
    {
        let query = sqlx::query(AssertSqlSafe(self.sql.to_string()));
        self.values.iter().fold(query, |query, value| match *value {
            Value::Name(name) => query.bind(name),
            Value::Number(number) => query.bind(number),
            Value::Text(text) => query.bind(text),
            _ => bind_array(query, value),
        })
    }
}
