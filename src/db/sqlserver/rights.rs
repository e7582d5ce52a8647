//! Asks the server what this user may do. Trying it out would fire triggers, even for no row.

use crate::db::{Param, ReadDialect, Right, Sql};
use crate::model::TableName;

/// An expression that is 1 or 0, and the names for its `?` marks.
fn is_granted(dialect: &dyn ReadDialect, right: &Right) -> (String, Vec<String>) {
    let on_table = |verb: &str, table: &TableName| {
        (format!("HAS_PERMS_BY_NAME(?, 'OBJECT', '{verb}')"), vec![dialect.table(table)])
    };
    let on_database = |verb: &str| format!("HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', '{verb}')");
    match right {
        Right::Write => {
            let mode = "CAST(DATABASEPROPERTYEX(DB_NAME(), 'Updateability') AS nvarchar(20))";
            (format!("CASE WHEN {mode} = 'READ_ONLY' THEN 0 ELSE 1 END"), Vec::new())
        }
        Right::Rows(verb, table) => on_table(verb, table),
        Right::Alter(table) | Right::KeepIdentity(table) => on_table("ALTER", table),
        Right::Create(kind, schema) => {
            let text = format!(
                "{} * CASE WHEN SCHEMA_ID(?) IS NULL THEN {} ELSE HAS_PERMS_BY_NAME(?, 'SCHEMA', 'ALTER') END",
                on_database(&format!("CREATE {kind}")),
                on_database("CREATE SCHEMA"),
            );
            (text, vec![schema.clone(), dialect.quote(schema)])
        }
    }
}

pub fn query(dialect: &dyn ReadDialect, rights: &[Right]) -> Sql {
    let (items, names): (Vec<_>, Vec<_>) = rights.iter().map(|right| is_granted(dialect, right)).unzip();
    Sql::template(dialect, &format!("SELECT {}", items.join(", ")), names.iter().flatten().map(Param::from))
}
