//! One target's share of a unit's transaction.

use super::apply::StagedTable;
use super::bulk::{as_they_are, bulk_insert, rows_discarded};
use crate::db::sql::{Statements, define, join};
use crate::db::{Session, Sql, WriteDialect};
use crate::destination::Applied;
use crate::model::guard::DeleteGuard;
use crate::model::load::{Apply, Load};
use crate::model::manifest::Extent;
use crate::model::proofs::Digests;
use crate::model::report::Counts;
use crate::model::selection::Selection;
use crate::model::{Error, ForeignKey, Result};

/// The statements that take all rows out of a target that is replaced.
pub fn clearing(dialect: &dyn WriteDialect, load: &Load) -> Vec<String> {
    if load.recreates() {
        define::changes(dialect, load)
    } else if load.shape.constants.is_empty() {
        vec![dialect.clear(&load.table)]
    } else {
        vec![dialect.delete(&load.table.name, &join::all(join::owned(dialect, load)))]
    }
}

async fn run_all(session: &mut Session, statements: impl IntoIterator<Item = Sql>) -> Result<u64> {
    let mut changed = 0;
    for sql in Vec::from_iter(statements) {
        changed += session.execute(&sql).await?;
    }
    Ok(changed)
}

pub struct Step<'a> {
    table: &'a StagedTable,
    load: &'a Load,
    statements: Statements<'a>,
    /// Foreign keys by which a delete would change a table outside the unit.
    cascades: Vec<&'a ForeignKey>,
    refers_to_itself: bool,
    /// The live rows beforehand, where they had to be counted.
    before: Option<u64>,
    /// The staged rows that will rightly not be in the target afterwards.
    left_alone: u64,
    applied: Applied,
}

impl<'a> Step<'a> {
    pub fn new(
        dialect: &'a dyn WriteDialect,
        table: &'a StagedTable,
        cascades: Vec<&'a ForeignKey>,
        refers_to_itself: bool,
    ) -> Self {
        let load = &table.delivery.load;
        let statements = Statements { dialect, load, staged: &table.staged };
        Self {
            table,
            load,
            statements,
            cascades,
            refers_to_itself,
            before: None,
            left_alone: 0,
            applied: Applied::default(),
        }
    }

    pub fn blame(&self) -> impl Fn(Error) -> Error + use<'a> {
        let label = &self.table.delivery.label;
        move |error| error.of_table(label)
    }

    fn is_staged(&self) -> bool {
        !self.table.staged.rows.is_empty()
    }

    /// Whether the server may keep other values than it is given. No update can set an identity column.
    fn may_alter_values(&self) -> bool {
        let has_identity = |write: &usize| self.load.writes[*write].column.identity && !self.load.key.contains(write);
        let is_updated = matches!(self.load.apply, Apply::Merge { updates: true, .. });
        self.is_staged()
            && (!self.load.table.triggers.is_empty() || is_updated && self.load.compared.iter().any(has_identity))
    }

    async fn digests(&self, session: &mut Session, query: fn(&Statements<'a>, &Selection) -> Sql) -> Result<Digests> {
        let (Some(selection), true) = (&self.table.delivery.hashed, self.is_staged()) else { return Ok(Vec::new()) };
        session.collect_digests(&query(&self.statements, selection)).await
    }

    /// A load that has only some of the source's rows cannot put back those that `beforeSql` removes.
    pub async fn run_before_sql(&self, session: &mut Session) -> Result<()> {
        let Some(sql) = &self.load.before_sql else { return Ok(()) };
        let (count, is_partial) = (self.statements.count_live(None), self.table.delivery.extent != Extent::Whole);
        let before = if is_partial { session.one(&count).await?.count(0) } else { 0 };
        session.run_script(sql).await.map_err(|error| error.context("beforeSql"))?;
        if is_partial && session.one(&count).await?.count(0) < before {
            return Err(Error::permanent(
                "beforeSql has removed rows from the target, which a load of changes would not put back",
            )
            .remedy("Leave deletes to the option deletes, or change LoadType to Full or Sync."));
        }
        Ok(())
    }

    pub async fn run_after_sql(&self, session: &mut Session) -> Result<()> {
        let Some(sql) = &self.load.after_sql else { return Ok(()) };
        session.run_script(sql).await.map_err(|error| error.context("afterSql"))
    }

    /// Checks the staged rows, and notes what must be known of the target before it changes.
    pub async fn begin(&mut self, session: &mut Session) -> Result<()> {
        let (load, statements) = (self.load, &self.statements);
        for work in self.table.staged.work_tables() {
            // A server that restarts may empty its work tables, and their rows would then seem deleted.
            let found = session.one(&statements.count_rows(work)).await?.count(0);
            if found != work.rows {
                return Err(Error::transient(format!(
                    "the work table {} has {found} of its {} rows",
                    work.table, work.rows
                )));
            }
        }
        if self.is_staged()
            && let Some(sql) = statements.confusable_keys()
            && let Some(row) = session.first(sql).await?
        {
            let key = load.key_text(&row.0);
            return Err(Error::permanent(format!(
                "the target takes the key {key} for one that it has in another letter case or spelling, and the \
                 source tells the two apart"
            ))
            .remedy(
                "Give the target's key the source's collation. If the row was only renamed, run once with --reload.",
            ));
        }
        // Neither TRUNCATE nor DROP says how many rows went.
        let uncounted = load.apply == Apply::Replace && load.table.can_truncate || load.recreates();
        if !load.empty && !self.table.delivery.is_idle() && (uncounted || matches!(load.guard, DeleteGuard::Percent(_)))
        {
            self.before = Some(session.one(&statements.count_live(None)).await?.count(0));
        }
        if self.may_alter_values()
            && let Some(sql) = statements.count_left_alone()
        {
            self.left_alone = session.one(&sql).await?.count(0);
        }
        self.applied.removed = self.digests(session, Statements::touched_digests).await?;
        Ok(())
    }

    pub async fn delete(&mut self, session: &mut Session) -> Result<()> {
        if self.load.apply == Apply::Replace {
            let clearing = clearing(self.statements.dialect, self.load);
            if self.load.recreates() {
                self.applied.ddl.clone_from(&clearing);
            }
            let cleared = run_all(session, clearing.into_iter().map(Sql::from)).await?;
            self.applied.counts.deleted = self.before.unwrap_or(cleared);
        } else if self.is_staged() {
            for key in &self.cascades {
                if let Some(sql) = self.statements.cascade(key)
                    && session.first(sql).await?.is_some()
                {
                    let ForeignKey { child, name, .. } = key;
                    return Err(Error::permanent(format!(
                        "a delete would cascade into {child}, whose deletes are not part of this load"
                    ))
                    .remedy(format!("Load {child} in the same run, with deletes, or change its foreign key {name}.")));
                }
            }
            self.applied.counts.deleted = run_all(session, self.statements.delete()).await?;
        }
        Ok(())
    }

    async fn write_directly(&mut self, session: &mut Session) -> Result<()> {
        let (load, conversion) = (self.load, as_they_are(self.statements.dialect, self.load));
        self.applied.counts.inserted =
            bulk_insert(session, &load.table.name, &self.table.delivery.rows, &conversion).await?.rows;
        Ok(())
    }

    pub async fn write(&mut self, session: &mut Session) -> Result<()> {
        if self.table.direct {
            return self.write_directly(session).await;
        } else if let Some((twin, switching)) = self.table.twin.as_ref().zip(self.statements.dialect.switching()) {
            session.execute(&switching.switch(twin, &self.load.table.name).into()).await?;
            self.applied.counts.inserted = self.table.delivery.rows.rows;
            return Ok(());
        } else if !self.is_staged() {
            return Ok(());
        }
        let (statements, replaces) = (&self.statements, self.load.apply == Apply::Replace);
        for (sql, refusal) in statements.update_guards() {
            if session.first(sql).await?.is_some() {
                return Err(refusal);
            }
        }
        run_all(session, statements.park()).await?;
        let counts = &mut self.applied.counts;
        // An update frees values that a unique index needs, unless it may point at a new row.
        if self.refers_to_itself {
            counts.inserted = run_all(session, statements.insert(replaces)).await?;
            counts.updated = run_all(session, statements.update()).await?;
        } else {
            counts.updated = run_all(session, statements.update()).await?;
            counts.inserted = run_all(session, statements.insert(replaces)).await?;
        }
        let rows: u64 = self.table.staged.rows.iter().map(|work| work.rows).sum();
        if replaces && counts.inserted < rows {
            Err(rows_discarded(counts.inserted, rows, &self.load.table.name))
        } else {
            Ok(())
        }
    }

    /// Once all tables are written: sets the foreign keys that point ahead, and empties those of rows that will go.
    pub async fn link(&mut self, session: &mut Session) -> Result<()> {
        if self.is_staged() {
            run_all(session, [self.statements.release(), self.statements.unlink()].into_iter().flatten()).await?;
        }
        Ok(())
    }

    /// Judges what the load has done.
    pub async fn finish(&mut self, session: &mut Session) -> Result<Applied> {
        self.guard_deletes(session).await?;
        if self.may_alter_values() {
            self.check_values(session).await?;
        }
        self.applied.added = self.digests(session, Statements::as_staged_digests).await?;
        Ok(std::mem::take(&mut self.applied))
    }

    async fn guard_deletes(&self, session: &mut Session) -> Result<()> {
        let (guard, Counts { inserted, deleted, .. }) = (self.load.guard, self.applied.counts);
        if self.load.apply == Apply::Replace {
            return guard.check(deleted, deleted.saturating_sub(inserted), inserted);
        }
        let after = match guard.rows_to_count(deleted) {
            0 => return Ok(()),
            most => session.one(&self.statements.count_live(Some(most))).await?.count(0),
        };
        guard.check(self.before.unwrap_or((after + deleted).saturating_sub(inserted).max(deleted)), deleted, after)
    }

    /// Fails unless the target now has the staged values.
    async fn check_values(&self, session: &mut Session) -> Result<()> {
        let (load, statements) = (self.load, &self.statements);
        let mut found = String::new();
        if load.key.is_empty() {
            let Some([of_target, of_staged]) = statements.whole_digests() else { return Ok(()) };
            if session.collect_digests(&of_target).await? == session.collect_digests(&of_staged).await? {
                return Ok(());
            }
        } else {
            if session.one(&statements.count_unmatched()).await?.count(0) <= self.left_alone {
                return Ok(());
            }
            for write in &load.compared {
                if session.first(statements.differing_in(*write)).await?.is_some() {
                    found += &format!(" in column {}", load.writes[*write].column.name);
                    break;
                }
            }
            if let Some(row) = session.first(statements.unmatched_keys()).await? {
                found += &format!(", as in the row {}", load.key_text(&row.0));
            }
        }
        Err(match load.table.triggers.join(", ").as_str() {
            "" => Error::permanent(format!("no update can set an identity column, and the source differs{found}"))
                .remedy("Delete those rows from the target, or leave the column out of TableColumns."),
            triggers => {
                Error::permanent(format!("a trigger of the target ({triggers}) has changed loaded values{found}"))
                    .remedy("Disable the trigger, or leave the column that it sets out of TableColumns.")
            }
        })
    }
}
