//! What a load must be allowed to do in its target, and whether it is. Nothing here changes anything.

use std::time::Duration;

use crate::db::{Database, Right, control_table};
use crate::model::load::{Apply, Load};
use crate::model::options::Deletes;
use crate::model::{Error, TableName};

/// A question that takes longer is waiting for a load's lock.
const PATIENCE: Duration = Duration::from_secs(10);

/// What a load needs beyond [`Right::Write`].
pub fn needed_by(load: &Load, staged: bool) -> Vec<Right> {
    let table = &load.table.name;
    let create = |kind, name: &TableName| Right::Create(kind, name.schema.clone());
    let (replaces, deletes) = (load.apply == Apply::Replace, load.apply.deletes());
    let updates = matches!(load.apply, Apply::Merge { .. }) && (!load.updates.is_empty() || deletes == Deletes::Soft);
    let (exists, changes) = (!load.creates(), !load.changes.is_empty());
    let rights = [
        (staged, create("TABLE", &load.staging)),
        (!exists || load.recreates(), create("TABLE", table)),
        (changes && load.labeller.is_some(), create("VIEW", table)),
        (exists && changes, Right::Alter(table.clone())),
        (exists && load.writes.iter().any(|write| write.column.identity), Right::KeepIdentity(table.clone())),
        (exists, Right::Rows("INSERT", table.clone())),
        (exists && updates, Right::Rows("UPDATE", table.clone())),
        (
            exists && (replaces && !load.table.can_truncate || deletes == Deletes::Hard),
            Right::Rows("DELETE", table.clone()),
        ),
    ];
    rights.into_iter().filter_map(|(needed, right)| needed.then_some(right)).collect()
}

/// What every run needs for its log.
pub fn log_rights(has_state_tables: bool) -> Vec<Right> {
    let schema = control_table().schema;
    if !has_state_tables {
        return vec![Right::Write, Right::Create("TABLE", schema.clone()), Right::Create("VIEW", schema)];
    }
    let tasks = TableName::new(&schema, "Lakelift_Tasks");
    vec![Right::Write, Right::Rows("INSERT", tasks.clone()), Right::Rows("UPDATE", tasks)]
}

fn refusal(right: &Right) -> Error {
    let (what, remedy) = match right {
        Right::Write => {
            return Error::permanent("the target database is read-only")
                .remedy("Point --target at a database, or a file, that this user may write.");
        }
        Right::Rows(verb, table) => (format!("{verb} rows of {table}"), format!("Grant {verb} on it.")),
        Right::Alter(table) => (
            format!("alter {table}"),
            "Grant ALTER on it (on PostgreSQL, make the user its owner), or make the change yourself.".to_owned(),
        ),
        Right::KeepIdentity(table) => {
            (format!("write the identity column of {table}"), "Grant ALTER on it.".to_owned())
        }
        Right::Create(kind, schema) => (
            format!("create a {} in the schema {schema}", kind.to_lowercase()),
            format!(
                "Create the schema if it is missing, and grant CREATE {kind} and ALTER on it (on PostgreSQL, CREATE)."
            ),
        ),
    };
    Error::permanent(format!("this user may not {what} in the target")).remedy(remedy)
}

/// A refusal for each right that this user lacks. A server that cannot say refuses nothing.
pub async fn refusals(database: &Database, rights: &[Right]) -> Vec<Error> {
    let Some(sql) = database.dialect.has_rights(rights).filter(|_| !rights.is_empty()) else { return Vec::new() };
    let asking = async { database.pool.session().await?.query(&sql).await };
    match tokio::time::timeout(PATIENCE, asking).await {
        Ok(Ok(rows)) => {
            let is_denied = |at: &usize| rows.first().is_some_and(|row| row.int(*at) == Some(0));
            (0..rights.len()).filter(is_denied).map(|at| refusal(&rights[at])).collect()
        }
        Ok(Err(error)) if error.message.contains("readonly database") => vec![refusal(&Right::Write)],
        Ok(Err(error)) => {
            tracing::debug!(%error, "could not ask for permissions");
            Vec::new()
        }
        Err(_) => Vec::new(),
    }
}
