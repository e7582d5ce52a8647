//! Reads the catalog. Names and types come from `INFORMATION_SCHEMA`, and the rest from `sys`.

mod columns;
mod foreign_keys;
mod names;
pub mod restrictions;

use std::collections::{BTreeMap, HashMap};

pub use foreign_keys::foreign_keys;
pub use names::every_name;

use super::connection::Session;
use crate::db::{Connection, Row};
use crate::model::{Result, Table, TableName};

/// In these queries, `{ids}` picks the objects. Plain lists cost a server least to compile, so they
/// are joined here.
const INDEXES: &str = "SELECT object_id, index_id, is_primary_key, is_unique, has_filter FROM sys.indexes \
    WHERE object_id {ids} AND is_disabled = 0 AND is_hypothetical = 0";

const INDEX_COLUMNS: &str =
    "SELECT object_id, index_id, column_id, key_ordinal FROM sys.index_columns WHERE object_id {ids}";

/// Events 1 and 2 are `INSERT` and `UPDATE`.
const TRIGGERS: &str = "SELECT g.parent_id, g.name FROM sys.triggers g WHERE g.parent_id {ids} AND g.is_disabled = 0 \
    AND EXISTS (SELECT 1 FROM sys.trigger_events e WHERE e.object_id = g.object_id AND e.type IN (1, 2)) ORDER BY g.name";

/// The tables that a `TRUNCATE` would treat as a `DELETE` does. An indexed view is found by its
/// text, because the view of dependencies needs a permission that few users have.
const TRUNCATABLE: &str = "\
    SELECT t.object_id FROM sys.tables t WHERE t.object_id {ids} \
        AND t.is_tracked_by_cdc = 0 AND t.is_replicated = 0 AND t.is_published = 0 AND t.is_merge_published = 0 \
        AND t.temporal_type = 0 AND t.durability = 0 AND t.is_filetable = 0 AND t.is_external = 0 \
        AND COALESCE(OBJECTPROPERTY(t.object_id, 'TableIsMemoryOptimized'), 0) = 0 \
        AND COALESCE(OBJECTPROPERTY(t.object_id, 'TableHasForeignRef'), 0) = 0 \
        AND HAS_PERMS_BY_NAME(QUOTENAME(SCHEMA_NAME(t.schema_id)) + '.' + QUOTENAME(t.name), 'OBJECT', 'ALTER') = 1 \
        AND NOT EXISTS (SELECT 1 FROM sys.foreign_keys f WHERE f.referenced_object_id = t.object_id) \
        AND NOT EXISTS (SELECT 1 FROM sys.triggers g WHERE g.parent_id = t.object_id AND g.is_disabled = 0) \
        AND NOT EXISTS (SELECT 1 FROM sys.change_tracking_tables c WHERE c.object_id = t.object_id) \
        AND NOT EXISTS (SELECT 1 FROM sys.views v WHERE OBJECTPROPERTY(v.object_id, 'IsIndexed') = 1 \
            AND COALESCE(CHARINDEX(t.name, OBJECT_DEFINITION(v.object_id)), 1) > 0)";

/// `TRUNCATE` resets this version, and leaves no other trace in Change Tracking.
const TRACKED_SINCE: &str = "SELECT object_id, begin_version FROM sys.change_tracking_tables WHERE object_id {ids}";

/// A restore starts a new fork. Azure SQL Database does not promise this view.
const RECOVERY_FORK: &str = "IF OBJECT_ID('sys.database_recovery_status') IS NOT NULL \
    EXEC('SELECT recovery_fork_guid FROM sys.database_recovery_status WHERE database_id = DB_ID()')";

const SIZES: &str =
    "SELECT object_id, SUM(rows) FROM sys.partitions WHERE index_id IN (0, 1) GROUP BY object_id, index_id";

/// Tables by their object id.
pub type Tables = BTreeMap<i64, Table>;

/// The condition on an object id that picks these objects.
fn one_of<'a>(ids: impl IntoIterator<Item = &'a i64>) -> String {
    let ids: Vec<String> = ids.into_iter().map(i64::to_string).collect();
    match ids.as_slice() {
        [id] => format!("= {id}"),
        ids => format!("IN ({})", ids.join(", ")),
    }
}

const ANY_OBJECT: &str = "IS NOT NULL";

/// The rows of one result set, by the object id in their first column.
#[derive(Default)]
struct ByObject(HashMap<i64, Vec<Row>>);

impl ByObject {
    fn new(rows: Vec<Row>) -> Self {
        let mut groups = HashMap::<i64, Vec<Row>>::new();
        for row in rows {
            groups.entry(row.int(0).unwrap_or_default()).or_default().push(row);
        }
        Self(groups)
    }

    fn of(&self, id: i64) -> &[Row] {
        self.0.get(&id).map_or(&[], Vec::as_slice)
    }
}

struct Index {
    columns: Vec<String>,
    is_primary: bool,
    is_unique: bool,
    is_filtered: bool,
}

fn indexes(indexes: &[Row], index_columns: &[Row], column_names: &HashMap<i64, String>) -> Vec<Index> {
    let mut indexes: Vec<&Row> = indexes.iter().collect();
    indexes.sort_by_key(|index| index.int(1));
    let index = |index: &Row| {
        let mut key: Vec<&Row> =
            index_columns.iter().filter(|column| column.int(1) == index.int(1) && column.count(3) > 0).collect();
        key.sort_by_key(|column| column.int(3));
        let columns = key.iter().map(|column| column_names.get(&column.int(2)?).cloned()).collect::<Option<_>>()?;
        Some(Index { columns, is_primary: index.flag(2), is_unique: index.flag(3), is_filtered: index.flag(4) })
    };
    indexes.into_iter().filter_map(index).collect()
}

fn add_index(table: &mut Table, index: Index, is_source: bool) {
    let Some(first) = index.columns.first() else { return };
    if !table.indexed.contains(first) {
        table.indexed.push(first.clone());
    }
    // A filtered index can refuse a target's row, but does not prove that a source's rows are unique.
    let counts = index.is_unique && !(index.is_filtered && is_source);
    if index.is_primary {
        table.key = index.columns;
    } else if counts && !table.unique_keys.contains(&index.columns) {
        table.unique_keys.push(index.columns);
    }
}

fn lineage(id: i64, fork: Option<&str>, tracked_since: Option<i64>) -> String {
    let mut lineage = format!("object {id}");
    if let Some(fork) = fork {
        lineage += &format!(", fork {fork}");
    }
    if let Some(version) = tracked_since {
        lineage += &format!(", tracked since {version}");
    }
    lineage
}

/// A restore ends every session, so one answer lasts as long as the session does.
async fn recovery_fork(session: &mut Session) -> Result<Option<String>> {
    if session.recovery_fork.is_none() {
        let rows = session.query(&RECOVERY_FORK.into()).await?;
        session.recovery_fork = Some(rows.first().and_then(|row| row.text(0)));
    }
    Ok(session.recovery_fork.clone().flatten())
}

pub async fn describe(session: &mut Session, only: Option<&TableName>) -> Result<Vec<Table>> {
    let mut tables = match only {
        Some(name) => names::named(session, name).await?,
        None => names::all(session).await?,
    };
    if tables.is_empty() {
        return Ok(Vec::new());
    }
    let mut listed = columns::list(session, only.and(Some(&tables))).await?;
    let ids = if only.is_some() { one_of(tables.keys()) } else { ANY_OBJECT.to_owned() };
    let mut queries = vec![columns::DETAILS, INDEXES, INDEX_COLUMNS, TRACKED_SINCE];
    if !session.is_source {
        queries.extend([TRIGGERS, TRUNCATABLE]);
    }
    let mut sets = session.results(&queries.join("; ").replace("{ids}", &ids).into(), "").await?.into_iter();
    let [details, index_rows, index_columns, tracked, triggers, truncatable] =
        std::array::from_fn(|_| ByObject::new(sets.next().unwrap_or_default()));
    // Babelfish has no recovery forks, policies or masks.
    let fork = if session.is_babelfish { None } else { recovery_fork(session).await? };

    for (&id, table) in &mut tables {
        let listed = listed.remove(&table.name).unwrap_or_default();
        let columns = columns::paired(&table.name, listed, details.of(id))?;
        let names = columns.iter().map(|(id, column)| (*id, column.name.clone())).collect();
        table.columns = columns.into_iter().map(|(_, column)| column).collect();
        for index in indexes(index_rows.of(id), index_columns.of(id), &names) {
            add_index(table, index, session.is_source);
        }
        table.triggers = triggers.of(id).iter().filter_map(|row| row.text(1)).collect();
        table.can_truncate = !truncatable.of(id).is_empty() && !details.of(id).iter().any(columns::bars_truncate);
        table.lineage = Some(lineage(id, fork.as_deref(), tracked.of(id).first().and_then(|row| row.int(1))));
    }
    // A table that was dropped between the queries is left without columns.
    tables.retain(|_, table| !table.columns.is_empty());
    if !session.is_babelfish {
        let scope = restrictions::Scope { is_source: session.is_source, can_follow_views: true };
        restrictions::mark(session, &mut tables, scope).await?;
    }
    let mut tables: Vec<Table> = tables.into_values().collect();
    tables.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(tables)
}

pub async fn sizes(session: &mut Session) -> Result<Vec<(TableName, u64)>> {
    let mut tables = names::all(session).await?;
    let rows = session.query(&SIZES.into()).await?;
    Ok(rows.iter().filter_map(|row| Some((tables.remove(&row.int(0)?)?.name, row.count(1)))).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_swap_a_restore_and_a_truncate_each_change_the_lineage() {
        let before = lineage(7, Some("a"), Some(3));
        assert_eq!(before, "object 7, fork a, tracked since 3");
        for after in [lineage(8, Some("a"), Some(3)), lineage(7, Some("b"), Some(3)), lineage(7, Some("a"), Some(4))] {
            assert_ne!(after, before);
        }
    }

    #[test]
    fn a_filtered_index_is_no_key_of_a_source() {
        for (is_source, keys) in [(true, 0), (false, 1)] {
            let mut table = Table::default();
            let index = Index { columns: vec!["a".into()], is_primary: false, is_unique: true, is_filtered: true };
            add_index(&mut table, index, is_source);
            assert_eq!(table.unique_keys.len(), keys);
        }
    }
}
