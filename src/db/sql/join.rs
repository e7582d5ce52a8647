//! The conditions that match a target's rows, known as `t`, with staged rows, known as `s`.

use super::staged::{GONE, Staged, Work, work_column};
use super::{Sql, list, read};
use crate::db::WriteDialect;
use crate::model::history;
use crate::model::load::Load;
use crate::model::manifest::Extent;
use crate::model::options::Deletes;
use crate::model::selection::Selection;
use crate::model::shaping::Constant;

/// A key column's value without what the source ignores in it and the target does not.
pub fn folded(dialect: &dyn WriteDialect, load: &Load, write: usize, value: &str) -> String {
    if !load.created_by_lakelift
        && let Some(normalized) = dialect.normalized(&load.writes[write].column, value)
    {
        return normalized;
    }
    let folding = load.join_folding(write);
    let value = if folding.trailing_spaces { format!("RTRIM({value})") } else { value.to_owned() };
    if folding.ignores_case() { format!("LOWER({value})") } else { value }
}

/// That two rows have one key. `a` and `b` give each row's value for a place in `Load::writes`.
pub(super) fn same_key(
    dialect: &dyn WriteDialect,
    load: &Load,
    (a, b): (&dyn Fn(usize) -> String, &dyn Fn(usize) -> String),
    null_keys: bool,
) -> String {
    let equal = |write: &usize| {
        let (column, a, b) = (
            &load.writes[*write].column,
            folded(dialect, load, *write, &a(*write)),
            folded(dialect, load, *write, &b(*write)),
        );
        if null_keys && column.nullable { dialect.same_or_null(column, &a, &b) } else { format!("{a} = {b}") }
    };
    all(load.key.iter().map(equal))
}

/// That `t` is its key's latest version.
pub fn is_latest(dialect: &dyn WriteDialect, load: &Load, null_keys: bool) -> String {
    let of =
        |alias: &'static str| move |write: usize| format!("{alias}.{}", dialect.quote(&load.writes[write].column.name));
    let mut same = same_key(dialect, load, (&of("later"), &of("t")), null_keys);
    for (write, _) in load.constants() {
        same += &format!(" AND {} = {}", of("later")(write), of("t")(write));
    }
    let (table, version) = (dialect.table(&load.table.name), own(dialect, load, history::VERSION));
    format!("NOT EXISTS (SELECT 1 FROM {table} later WHERE {same} AND later.{version} > t.{version})")
}

/// Whether [`is_latest`] compares keys in a way that no index of the target serves.
pub fn scans_for_versions(dialect: &dyn WriteDialect, load: &Load) -> bool {
    let is_unindexed = |write: &usize| {
        let is_folded = folded(dialect, load, *write, "k") != "k";
        load.writes[*write].column.nullable || is_folded && !load.created_by_lakelift
    };
    load.keeps_versions() && load.key.iter().any(is_unindexed)
}

/// What makes `t` one of the load's own rows, in a table that it shares through constants.
pub fn owned(dialect: &dyn WriteDialect, load: &Load) -> Vec<String> {
    let condition = |(write, constant): (usize, &Constant)| {
        let column = &load.writes[write].column;
        let value = match constant.value.parse::<i64>() {
            Ok(number) if column.data_type.is_integer() => number.to_string(),
            _ => dialect.text_constant(&constant.value),
        };
        // An owner that is newer than the statistics would seem to have one row, and be joined in loops.
        format!("t.{} = {}", dialect.quote(&column.name), dialect.opaque_constant(column, value))
    };
    load.constants().into_iter().map(condition).collect()
}

/// What makes `t` a row that counts: the load's own, not deleted, and not an old version. A target that is yet to
/// get its column for soft deletes has no `mark`.
pub fn live(dialect: &dyn WriteDialect, load: &Load, has_mark: bool) -> Vec<String> {
    let mut conditions = owned(dialect, load);
    if has_mark && load.apply.deletes() == Deletes::Soft {
        conditions.extend(marked(dialect, load, false));
    }
    if load.keeps_versions() {
        conditions.push(is_latest(dialect, load, true));
    }
    conditions
}

/// That `t` is, or is not, marked as deleted. Nothing if the target has no such column.
fn marked(dialect: &dyn WriteDialect, load: &Load, flag: bool) -> Option<String> {
    Some(format!("t.{} = {}", dialect.quote(&load.delete_mark()?.name), dialect.boolean(flag)))
}

/// One of Lakelift's own columns, as the target spells it.
pub(super) fn own(dialect: &dyn WriteDialect, load: &Load, name: &str) -> String {
    dialect.quote(load.table.column(name).map_or(name, |column| &column.name))
}

pub fn all(conditions: impl IntoIterator<Item = String>) -> String {
    conditions.into_iter().collect::<Vec<_>>().join(" AND ")
}

/// Joins conditions with `OR`, in a tree shallow enough for SQLite at a thousand columns.
pub(super) fn any(conditions: &[String]) -> String {
    const FAN_OUT: usize = 50;
    if conditions.len() > FAN_OUT {
        return any(&conditions.chunks(FAN_OUT).map(any).collect::<Vec<_>>());
    }
    format!("({})", conditions.join(" OR "))
}

/// A `WHERE` clause with a space before it, or nothing for no conditions.
pub(super) fn where_clause(conditions: Vec<String>) -> String {
    if conditions.is_empty() { String::new() } else { format!(" WHERE {}", all(conditions)) }
}

/// Writes the statements of one load.
#[derive(Clone, Copy)]
pub struct Statements<'a> {
    pub dialect: &'a dyn WriteDialect,
    pub load: &'a Load,
    pub staged: &'a Staged,
}

impl Statements<'_> {
    pub(super) fn target(&self) -> String {
        self.dialect.table(&self.load.table.name)
    }

    pub(super) fn name(&self, write: usize) -> String {
        self.dialect.quote(&self.load.writes[write].column.name)
    }

    /// The target's value.
    pub(super) fn old(&self, write: usize) -> String {
        format!("t.{}", self.name(write))
    }

    /// The staged value, in the type of the target's column.
    pub(super) fn value(&self, write: usize) -> String {
        self.dialect.unstaged(&self.load.writes[write].column, &format!("s.{}", work_column(write)))
    }

    /// These columns of all the work tables, as `s`.
    pub(super) fn from(&self, works: &[Work], columns: &str) -> String {
        let select = |work: &Work| format!("SELECT {columns} FROM {}", self.dialect.table(&work.table));
        match works {
            [work] => format!("{} s", self.dialect.table(&work.table)),
            _ => format!("({}) s", works.iter().map(select).collect::<Vec<_>>().join(" UNION ALL ")),
        }
    }

    pub(super) fn key_list(&self) -> String {
        list(&self.load.key, |write| work_column(*write))
    }

    pub(super) fn same_key(&self, works: &[Work]) -> String {
        let null_keys = works.iter().any(|work| work.null_keys);
        let same = same_key(self.dialect, self.load, (&|write| self.old(write), &|write| self.value(write)), null_keys);
        all([vec![same], owned(self.dialect, self.load)].concat())
    }

    /// That one of these work tables has the key of `t`.
    pub(super) fn is_among(&self, works: &[Work]) -> String {
        format!("EXISTS (SELECT 1 FROM {} WHERE {})", self.from(works, &self.key_list()), self.same_key(works))
    }

    pub(super) fn marked(&self, flag: bool) -> Option<String> {
        marked(self.dialect, self.load, flag)
    }

    pub(super) fn live(&self) -> Vec<String> {
        live(self.dialect, self.load, true)
    }

    /// `s` is, or is not, a delete in a feed of changes.
    pub(super) fn gone(&self, flag: bool) -> Option<String> {
        (self.staged.extent == Extent::Changes).then(|| format!("s.{GONE} = {}", self.dialect.boolean(flag)))
    }

    pub(super) fn differs(&self, write: usize) -> String {
        self.dialect.differs(&self.load.writes[write].column, &self.old(write), &self.value(write))
    }

    /// That `t` is not what `s` would make it, as far as these columns and the delete mark tell.
    pub(super) fn differs_in(&self, writes: &[usize]) -> Option<String> {
        let mut differences: Vec<String> = writes.iter().map(|write| self.differs(*write)).collect();
        differences.extend(self.marked(true));
        (!differences.is_empty()).then(|| any(&differences))
    }

    /// That `t` has the key and the values of `s`.
    pub(super) fn matches(&self) -> String {
        // Nearly all rows match. For a plain NOT, PostgreSQL would expect one, and plan loops for that.
        let equal =
            self.differs_in(&self.load.compared).map(|differs| format!("CASE WHEN {differs} THEN 1 ELSE 0 END <> 1"));
        all([self.same_key(&self.staged.rows)].into_iter().chain(equal))
    }

    /// That `t` beats `s` by `latestBy`, as when a window has only an old row that came late.
    pub(super) fn outdated(&self) -> Option<String> {
        if self.staged.extent != Extent::Window || self.staged.conclusive {
            return None;
        }
        let write = self.load.latest_by?;
        let (kept, staged) = (self.old(write), self.value(write));
        let mut conditions = vec![format!("{kept} IS NOT NULL AND ({staged} IS NULL OR {kept} > {staged})")];
        conditions.extend(self.marked(false));
        Some(format!("({})", all(conditions)))
    }

    /// What makes `t` a row that the source no longer has; nothing if this load cannot tell or keeps them.
    pub(super) fn doomed(&self) -> Option<String> {
        let Staged { extent, rows, kept, deleted, .. } = self.staged;
        let condition = match self.gone(true) {
            _ if self.load.apply.deletes() == Deletes::Ignore => return None,
            Some(gone) => {
                format!("EXISTS (SELECT 1 FROM {} WHERE {} AND {gone})", self.from(rows, "*"), self.same_key(rows))
            }
            None if !deleted.is_empty() => self.is_among(deleted),
            None if *extent == Extent::Window && kept.is_empty() => return None,
            // One anti-join, because a planner underestimates what passes the first of two, and loops.
            None => format!("NOT {}", self.is_among(&[rows.as_slice(), kept].concat())),
        };
        Some(all([condition].into_iter().chain(self.live())))
    }

    /// The digests of the live rows whose keys the load may change.
    pub fn touched_digests(&self, selection: &Selection) -> Sql {
        let Staged { rows, deleted, .. } = self.staged;
        let is_touched = all([self.is_among(&[rows.as_slice(), deleted].concat())].into_iter().chain(self.live()));
        read::digests(self.dialect, selection, Some(&is_touched))
    }

    /// The digests of the live rows that are exactly as they were staged. No staged key repeats, so
    /// this can be a join. For an `EXISTS`, PostgreSQL would scan the whole target.
    pub fn as_staged_digests(&self, selection: &Selection) -> Sql {
        // The columns go by their places, because SQLite renames one called "true" in a subquery.
        let (mut joined, mut items) = (selection.clone(), Vec::new());
        for (place, column) in joined.columns.iter_mut().enumerate() {
            items.push(format!("t.{} AS {}", self.dialect.quote(&column.name), work_column(place)));
            column.name = work_column(place);
        }
        for key in joined.buckets.iter_mut().flat_map(|wanted| &mut wanted.key) {
            if let Some(place) = selection.columns.iter().position(|column| column.name == key.name) {
                key.name = work_column(place);
            }
        }
        let (target, staged) = (self.target(), self.from(&self.staged.rows, "*"));
        let (items, matches, live) = (items.join(", "), self.matches(), where_clause(self.live()));
        joined.query = Some(format!("SELECT {items} FROM {target} t JOIN {staged} ON {matches}{live}"));
        read::digests(self.dialect, &joined, None)
    }
}
