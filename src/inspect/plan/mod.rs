//! Checks control rows against both catalogs and says what a run would do, without doing any of it.

mod table;

use futures::StreamExt;

use super::Survey;
use super::survey::Answers;
use crate::control::ControlTable;
use crate::db::Right;
use crate::destination::sql::refusals;
use crate::model::control::{ControlRow, RawRow};
use crate::model::findings::{Findings, Subject, TablePlan};
use crate::model::report::{Request, Status};
use crate::model::{Error, ForeignKey, Result, TableName, same_name};
use crate::pipeline::Watcher;
use crate::plan::problems::parse_all;
use crate::plan::{order, select, units};

const PARALLEL: usize = 4;
/// From so many rows on, the catalogs and the checkpoints are read whole.
const MANY_ROWS: usize = 50;

/// What the tables of one `plan` share.
struct Preview<'a> {
    survey: &'a Survey,
    request: &'a Request,
    keys: Vec<ForeignKey>,
    lake_refusals: Answers<Option<Error>>,
    target_refusals: Answers<Vec<Error>>,
}

/// One row's plan while it is made.
struct Draft<'a> {
    raw: &'a RawRow,
    row: Option<ControlRow>,
    plan: TablePlan,
    problems: Vec<Error>,
}

impl Survey {
    pub async fn plan(&self, rows: &[RawRow], request: &Request, watcher: &dyn Watcher) -> Result<Findings<TablePlan>> {
        let keys = self.target.foreign_keys().await?;
        let preview = Preview {
            survey: self,
            request,
            keys,
            lake_refusals: Answers::default(),
            target_refusals: Answers::default(),
        };
        let drafts = rows.iter().zip(self.clashes(rows).await?).map(|(raw, clash)| {
            let mut problems = Vec::from_iter(clash);
            let plan = TablePlan { subject: Subject::of(raw), ..TablePlan::default() };
            Draft { raw, row: parse_all(raw, &mut problems), plan, problems }
        });
        let mut drafts: Vec<Draft<'_>> = drafts.collect();
        if drafts.len() >= MANY_ROWS {
            self.read_ahead(drafts.iter().filter_map(|draft| draft.row.as_ref())).await;
        }
        let groups = preview.join_units(&mut drafts);
        let all = ControlTable(&self.target).rows().await?;
        for (draft, turn) in drafts.iter_mut().zip(order::turns(&Vec::from_iter(rows), &groups, &all)) {
            draft.plan.after = turn.after.iter().map(|at| rows[*at].label()).collect();
            draft.problems.extend(turn.error);
        }

        let parallel = PARALLEL.min(self.settings.max_parallel as usize);
        let previewed = futures::stream::iter(&mut drafts).for_each_concurrent(parallel, |draft| async {
            Box::pin(preview.table(draft)).await;
            watcher.ended(1);
        });
        previewed.await;

        let plans = drafts.into_iter().map(|Draft { plan, problems, .. }| {
            let status = if problems.is_empty() { Status::Succeeded } else { Status::Failed };
            TablePlan { status, problems: problems.iter().map(Error::to_string).collect(), ..plan }
        });
        let mut plans: Vec<TablePlan> = plans.collect();
        plans.sort_by_cached_key(|plan| (plan.subject.source.to_lowercase(), plan.subject.target.clone()));
        let mut findings = Findings::new(plans, |plan| plan.status == Status::Failed);
        if let disabled @ [_, ..] = select::disabled(&all, request).as_slice() {
            findings.notes.push(format!("switched off: {}", disabled.join(", ")));
        }
        if request.tables.is_empty() {
            findings.notes.extend(self.unlisted_tables(rows, &all).await);
        }
        Ok(findings)
    }
}

impl Preview<'_> {
    /// Notes the tables that foreign keys join, and what is wrong with them as a whole. Returns their units.
    fn join_units(&self, drafts: &mut [Draft<'_>]) -> Vec<usize> {
        let schema = self.survey.target.default_schema();
        let targets: Vec<Option<TableName>> = drafts.iter().map(|draft| units::target_of(draft.raw, schema)).collect();
        let groups = units::group(&drafts.iter().map(|draft| draft.raw).collect::<Vec<_>>(), &targets, &self.keys);
        let mut places: Vec<usize> = (0..drafts.len()).collect();
        places.sort_by_key(|at| groups[*at]);
        for unit in places.chunk_by(|a, b| groups[*a] == groups[*b]).filter(|unit| unit.len() > 1) {
            let members: Vec<Option<TableName>> = unit.iter().map(|at| targets[*at].clone()).collect();
            let order = units::order(&members, &self.keys);
            let ordered = order.clone().unwrap_or_else(|_| (0..unit.len()).collect());
            let names: Vec<String> = ordered.iter().filter_map(|at| Some(members[*at].as_ref()?.to_string())).collect();
            for at in unit {
                let draft = &mut drafts[*at];
                draft.plan.unit.clone_from(&names);
                draft.problems.extend(order.clone().err());
                draft.problems.extend(draft.row.iter().filter_map(|row| units::check_not_in_parts(row).err()));
            }
        }
        for (draft, target) in drafts.iter_mut().zip(&targets) {
            draft.plan.warnings.extend(target.iter().flat_map(|target| self.outsiders(target, &targets)));
        }
        groups
    }

    /// Warnings of foreign keys between a target and tables that are not selected.
    fn outsiders(&self, target: &TableName, selected: &[Option<TableName>]) -> Vec<String> {
        let same = |a: &TableName, b: &TableName| same_name(&a.name, &b.name) && a.folded() == b.folded();
        let outside = |name: &TableName| !selected.iter().flatten().any(|other| same(other, name));
        let warning = |key: &ForeignKey| {
            if same(&key.parent, target) && outside(&key.child) {
                Some(format!(
                    "{} refers to this table and is not selected; deleting a row that it needs fails the load",
                    key.child
                ))
            } else if same(&key.child, target) && outside(&key.parent) {
                Some(format!(
                    "this table refers to {}, which is not selected; a row without its parent fails the load",
                    key.parent
                ))
            } else {
                None
            }
        };
        let mut warnings: Vec<String> = self.keys.iter().filter_map(warning).collect();
        warnings.dedup();
        warnings
    }

    /// The refusals among these rights.
    async fn lacking(&self, rights: Vec<Right>) -> Vec<Error> {
        let mut found = self.target_refusals.get(format!("{rights:?}"), refusals(&self.survey.target, &rights)).await;
        // The work tables and the target may need the same right in one schema.
        found.dedup();
        found
    }
}
