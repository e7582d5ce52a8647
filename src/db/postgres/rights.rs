//! Asks the server what this user may do.

use crate::db::{Param, ReadDialect, Right, Sql};

pub fn query(dialect: &dyn ReadDialect, right: &Right) -> Option<Sql> {
    let (text, names) = match right {
        Right::Write => ("SELECT current_setting('transaction_read_only') = 'off'", Vec::new()),
        Right::Rows("DELETE", table) => {
            ("SELECT has_table_privilege(to_regclass(?::text), 'DELETE')", vec![dialect.table(table)])
        }
        Right::Rows(verb, table) => (
            "SELECT has_any_column_privilege(to_regclass(?::text), ?::text)",
            vec![dialect.table(table), (*verb).to_owned()],
        ),
        Right::Alter(table) => (
            "SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = to_regclass(?::text)",
            vec![dialect.table(table)],
        ),
        Right::KeepIdentity(_) => return None,
        Right::Create(_, schema) => (
            "SELECT COALESCE(has_schema_privilege(to_regnamespace(?::text), 'CREATE'), \
             has_database_privilege(current_database(), 'CREATE'))",
            vec![dialect.quote(schema)],
        ),
    };
    Some(Sql::template(dialect, text, names.iter().map(Param::from)).ignoring_settings())
}
