//! Asks the server what this user may do.

use crate::db::{Param, ReadDialect, Right, Sql};

/// A condition, and the names for its `?` marks.
fn is_granted(dialect: &dyn ReadDialect, right: &Right) -> (&'static str, Vec<String>) {
    match right {
        Right::Write => ("current_setting('transaction_read_only') = 'off'", Vec::new()),
        Right::Rows("DELETE", table) => {
            ("has_table_privilege(to_regclass(?::text), 'DELETE')", vec![dialect.table(table)])
        }
        Right::Rows(verb, table) => {
            ("has_any_column_privilege(to_regclass(?::text), ?::text)", vec![dialect.table(table), (*verb).to_owned()])
        }
        Right::Alter(table) => (
            "(SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = to_regclass(?::text))",
            vec![dialect.table(table)],
        ),
        Right::KeepIdentity(_) => ("true", Vec::new()),
        Right::Create(_, schema) => (
            "COALESCE(has_schema_privilege(to_regnamespace(?::text), 'CREATE'), \
             has_database_privilege(current_database(), 'CREATE'))",
            vec![dialect.quote(schema)],
        ),
    }
}

pub fn query(dialect: &dyn ReadDialect, rights: &[Right]) -> Sql {
    let (items, names): (Vec<_>, Vec<_>) = rights.iter().map(|right| is_granted(dialect, right)).unzip();
    let text = format!("SELECT {}", items.join(", "));
    Sql::template(dialect, &text, names.iter().flatten().map(Param::from)).ignoring_settings()
}
