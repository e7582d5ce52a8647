//! Applies a unit's tables in the order that their foreign keys need.

use async_trait::async_trait;

use super::step::Step;
use super::work_tables;
use crate::db::sql::join;
use crate::db::sql::staged::Staged;
use crate::db::{Database, Session};
use crate::destination::{Applied, Delivery, StagedUnit};
use crate::model::load::{Apply, Load};
use crate::model::manifest::Extent;
use crate::model::options::Deletes;
use crate::model::{ForeignKey, Result, TableName};

pub struct StagedTable {
    pub delivery: Delivery,
    pub staged: Staged,
    /// The rows go straight from the file into the target.
    pub direct: bool,
    /// The rows are in this twin of the target, and not in work tables.
    pub twin: Option<TableName>,
}

pub struct SqlUnit {
    pub database: Database,
    /// Parents first.
    pub tables: Vec<StagedTable>,
    pub keys: Vec<ForeignKey>,
    /// A foreign key must wait for the end of the transaction.
    pub defers: bool,
}

impl SqlUnit {
    /// The foreign keys by which a delete would change rows that this unit does not answer for.
    fn cascades_from(&self, load: &Load) -> Vec<&ForeignKey> {
        // A table that deletes nothing itself would pass a cascade on unchecked.
        let answers_for = |key: &ForeignKey| {
            self.load_of(key).is_some_and(|child| {
                let deletes = child.apply == Apply::Replace || child.apply.deletes() == Deletes::Hard;
                deletes || !child.referrers(&self.keys).iter().any(|key| key.cascades)
            })
        };
        load.referrers(&self.keys).into_iter().filter(|key| key.cascades && !answers_for(key)).collect()
    }

    /// The load of a foreign key's child, if that is in the unit.
    fn load_of(&self, key: &ForeignKey) -> Option<&Load> {
        self.tables.iter().map(|table| &table.delivery.load).find(|load| load.table.name.folded() == key.child.folded())
    }

    /// Whether some join reads a whole table in any case, or cannot use the target's key.
    fn scans(&self) -> bool {
        self.tables.iter().any(|StagedTable { delivery, staged, direct, .. }| {
            let covers_table = staged.extent == Extent::Whole || !staged.kept.is_empty();
            let joins = !direct && !delivery.load.key.is_empty();
            let has_null_keys = staged.work_tables().any(|work| work.null_keys);
            joins && (covers_table || has_null_keys || join::scans_for_versions(self.database.dialect, &delivery.load))
        })
    }
}

#[async_trait]
impl StagedUnit for SqlUnit {
    async fn apply(&mut self, transaction: &mut Session) -> Result<Vec<Applied>> {
        let dialect = self.database.dialect;
        for (is_needed, statement) in
            [(self.defers, dialect.defer_constraints()), (self.scans(), dialect.avoid_nested_loops())]
        {
            if is_needed && let Some(statement) = statement {
                transaction.execute(&statement.into()).await?;
            }
        }
        let mut steps = Vec::new();
        for table in &self.tables {
            let load = &table.delivery.load;
            let has_children = load.referrers(&self.keys).iter().any(|key| self.load_of(key).is_some());
            steps.push((
                Step::new(dialect, table, self.cascades_from(load), load.refers_to_itself(&self.keys)),
                has_children,
            ));
        }
        for (step, _) in &steps {
            step.run_before_sql(transaction).await.map_err(step.blame())?;
        }
        for (step, _) in &mut steps {
            step.begin(transaction).await.map_err(step.blame())?;
        }
        // Deleting first frees values that a unique index needs, but a parent must wait until its
        // children have gone or moved.
        for (step, _) in steps.iter_mut().filter(|(_, has_children)| !has_children) {
            step.delete(transaction).await.map_err(step.blame())?;
        }
        for (step, _) in &mut steps {
            step.write(transaction).await.map_err(step.blame())?;
        }
        for (step, _) in &mut steps {
            step.link(transaction).await.map_err(step.blame())?;
        }
        for (step, _) in steps.iter_mut().rev().filter(|(_, has_children)| *has_children) {
            step.delete(transaction).await.map_err(step.blame())?;
        }
        let mut applied = Vec::new();
        for (step, _) in &mut steps {
            applied.push(step.finish(transaction).await.map_err(step.blame())?);
        }
        for (step, _) in &steps {
            step.run_after_sql(transaction).await.map_err(step.blame())?;
        }
        // Files are published before the commit, so that must have nothing left to refuse.
        if let Some(statement) = dialect.check_constraints() {
            transaction.execute(&statement.into()).await?;
        }
        Ok(applied)
    }

    async fn tidy(&mut self) -> Result<()> {
        for StagedTable { delivery, staged, twin, .. } in self.tables.iter().filter(|table| !table.delivery.is_idle()) {
            for statement in self.database.dialect.after_load(&delivery.load.table) {
                if let Err(error) = self.database.pool.writer().await?.execute(&statement.into()).await {
                    tracing::warn!("the upkeep after the load failed: {error}");
                }
            }
            for table in staged.work_tables().map(|work| &work.table).chain(twin) {
                work_tables::drop(&self.database, table).await?;
            }
        }
        Ok(())
    }
}
