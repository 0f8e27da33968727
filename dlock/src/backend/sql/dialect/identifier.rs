//! Puts names that users supply into SQL.

/// PostgreSQL's limit, past which it silently cuts a name short. MySQL's is one more.
const MAX_BYTES: usize = 63;

/// Why a name was refused.
#[derive(Debug, thiserror::Error)]
#[error(
    "a table or column must be named as `name` or `schema.name`, each part with 1 to {MAX_BYTES} \
     bytes and no control character"
)]
pub struct InvalidName;

/// Quotes `name` or `schema.name` with `mark`: a backtick for MySQL and a double quote elsewhere.
pub fn quote(name: &str, mark: char) -> Result<String, InvalidName> {
    let quote_part = |part: &str| {
        if part.is_empty()
            || part.len() > MAX_BYTES
            || part.contains(|c: char| c == '.' || c.is_control())
        {
            return Err(InvalidName);
        }
        let escaped = part.replace(mark, &format!("{mark}{mark}"));
        Ok(format!("{mark}{escaped}{mark}"))
    };
    match name.split_once('.') {
        Some((schema, name)) => Ok(format!("{}.{}", quote_part(schema)?, quote_part(name)?)),
        None => quote_part(name),
    }
}

#[cfg(test)]
mod tests {
    use super::quote;

    #[test]
    fn only_the_mark_is_escaped() {
        assert_eq!(quote(r#"a"b`c"#, '"').unwrap(), r#""a""b`c""#);
        assert_eq!(quote(r#"app.a"b`c"#, '`').unwrap(), r#"`app`.`a"b``c`"#);
    }

    #[test]
    fn names_that_a_database_would_change_are_refused() {
        for name in ["", ".a", "a.", "a.b.c", "a\0b", "a\nb", &"a".repeat(64)] {
            assert!(quote(name, '"').is_err(), "{name:?}");
        }
    }
}
