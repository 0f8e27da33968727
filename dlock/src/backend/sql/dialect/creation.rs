//! Creates a table unasked only where that does no harm.

use super::Dialect;

/// The roles under which Supabase's Data API serves the tables in `public` to the internet.
pub const API_ROLES: &str = "('anon', 'authenticated')";

/// Creators take turns under the advisory lock, so that each sees the tables of those before it.
const CHECKED_CREATION: &str = "
    found_name text;
BEGIN
    PERFORM pg_advisory_xact_lock(1684828003, 1795162112);
    SELECT nspname INTO found_name FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE ARRAY[relname::text] = parse_ident(table_name) AND relkind = 'r' AND relpersistence <> 't'
    AND nspname <> ALL (current_schemas(true));
    IF FOUND THEN
        RAISE duplicate_schema USING MESSAGE = format(
            'the schema %1$I already has a table %2$s, and a second would not exclude its users; '
            'to share it, grant this role access and name the table %1$s.%3$s (`table` in the URL), '
            'or to stay apart name it %4$s.%3$s',
            found_name, table_name, (parse_ident(table_name))[1], current_schema());
    END IF;

    EXECUTE statement;

    SELECT pubname INTO found_name FROM pg_publication_tables
    WHERE (schemaname, tablename) = (
        SELECT nspname, relname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
        WHERE pg_class.oid = to_regclass(table_name));
    IF FOUND THEN
        RAISE invalid_object_definition USING MESSAGE = format(
            'the publication %I would include it, and a subscriber that lacks it would stop; '
            'create it on any subscribers first', found_name);
    END IF;

    FOR found_name IN SELECT rolname FROM pg_roles WHERE rolname <> current_user AND rolname IN ";

impl Dialect {
    /// A script that runs `statement`, which creates the quoted `table`.
    ///
    /// On PostgreSQL it fails, with the remedy, if another schema has a table of that unqualified name or
    /// a publication would include the new one. It also keeps the table from the [`API_ROLES`].
    pub fn create_with_care(self, table: &str, statement: &str) -> String {
        if self != Self::Postgres {
            return statement.into();
        }
        let (table, statement) = (self.text(table), self.text(statement));
        format!(
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; \
             DO $$ DECLARE table_name text := {table}; statement text := {statement}; \
             {CHECKED_CREATION} {API_ROLES} LOOP \
             EXECUTE format('REVOKE ALL ON %s FROM %I', table_name, found_name); \
             END LOOP; END $$;"
        )
    }

    /// A MySQL query for `column` of the table `name` or `schema.name`, in `information_schema`.
    pub fn mysql_table_fact(column: &str, name: &str) -> String {
        let text = |text| Self::MySql.text(text);
        let (schema, name) = match name.split_once('.') {
            Some((schema, name)) => (text(schema), text(name)),
            None => ("DATABASE()".into(), text(name)),
        };
        format!(
            "SELECT {column} FROM information_schema.TABLES \
             WHERE TABLE_SCHEMA = {schema} AND TABLE_NAME = {name}"
        )
    }
}
