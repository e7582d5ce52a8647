//! The plan for one control row. A problem ends only the checks that depend on it.

use super::{Draft, Preview};
use crate::db::sql::read;
use crate::db::{Reader, Sql};
use crate::destination::sql::log_rights;
use crate::destination::{Delivery, Feed};
use crate::model::control::ControlRow;
use crate::model::findings::Statement;
use crate::model::manifest::{Extent, Manifest};
use crate::model::options::Deletes;
use crate::model::shaping::Mask;
use crate::model::{Result, time};
use crate::pipeline::changes::check_recorded;
use crate::pipeline::{Planner, Reading, Scope, TablePlanning, describe_check, outline, permit};
use crate::plan::problems::UNREADABLE;
use crate::plan::{Extract, preset};
use crate::state::Checkpoint;

impl Draft<'_> {
    fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|problem| self.problems.push(problem)).ok()
    }

    fn show(&mut self, on: &'static str, steps: impl IntoIterator<Item = Sql>) {
        self.plan.statements.extend(steps.into_iter().map(|Sql { text, params, .. }| Statement {
            on,
            sql: text,
            values: params.iter().map(|param| param.value.shown()).collect(),
        }));
    }
}

impl Preview<'_> {
    pub(super) async fn table(&self, draft: &mut Draft<'_>) {
        let Some(row) = draft.row.clone().and_then(|row| draft.note(permit(row))) else { return };
        draft.plan.effects = effects(&row);
        if let Some(sql) = &row.options.sql {
            draft.problems.extend(self.lacking(log_rights(self.survey.state.is_some())).await);
            return draft.show("target", [sql.into()]);
        }
        if draft.raw.location().is_ok() {
            let reached = self.lake(draft, &row).await;
            draft.note(reached);
        }
        draft.problems.extend(self.lacking(log_rights(self.survey.state.is_some())).await);
        if row.source.name != UNREADABLE {
            let planned = self.read_and_load(draft, &row).await;
            draft.note(planned);
        }
    }

    async fn lake(&self, draft: &mut Draft<'_>, row: &ControlRow) -> Result<()> {
        let files = self.survey.lake.files(row, &self.survey.target_key(draft.raw))?;
        let directory: String = row.location.directory.iter().map(|folder| format!("{folder}/")).collect();
        draft.plan.file = Some(files.address(&format!("{directory}{}", row.location.file)));
        let refusal = self.lake_refusals.get(files.probed(&directory), async { files.probe(&directory).await.err() });
        refusal.await.map_or(Ok(()), Err)
    }

    async fn read_and_load(&self, draft: &mut Draft<'_>, row: &ControlRow) -> Result<()> {
        let mut reader = self.survey.reader(row.options.source.as_deref()).await?;
        let checkpoint = self.survey.checkpoint(draft.raw).await?;
        let planner = Planner {
            destinations: &self.survey.destinations,
            foreign_keys: &self.keys,
            is_joined: draft.plan.unit.len() > 1,
            afresh: self.request.reload,
            allowance: None,
        };
        let planning = planner.table(&mut reader, row, &checkpoint).await?;
        let TablePlanning { source, extract, copies, read_problems, write_problems } = &planning;
        let mut is_readable = read_problems.is_empty();
        let mut problems = [read_problems.as_slice(), write_problems].concat();
        draft.plan.warnings.extend(extract.warnings(source));
        for copy in copies {
            draft.plan.warnings.extend(copy.load.advice(copy.destination.as_ref()));
            if is_readable {
                problems.extend(copy.load.unfilled());
            }
        }
        if is_readable && let Err(error) = reader.probe(&extract.selection(None)).await {
            problems.push(error.context(format!("reading {}", extract.table)));
            is_readable = false;
        }
        let is_sound = problems.is_empty() && draft.raw.parse().is_ok();
        draft.problems.extend(problems);

        let mut scope = Scope::Whole;
        if is_sound {
            scope = Reading::choose(&mut reader, row, &planning, &checkpoint, self.request).await?.scope;
            draft.plan.window = scope.window().map(|window| window.describe(&extract.stamps));
            draft.plan.reads = Some(reads(row, &scope, draft.plan.window.as_deref()));
            draft.plan.check = describe_check(&reader, row, &planning, &scope, checkpoint.manifest());
            draft.show("source", source_steps(&reader, row, extract, &scope));
        }
        let manifest = self.manifest(&reader, extract, &scope, &checkpoint);
        for copy in copies {
            let mut delivery: Delivery = outline(row, &self.survey.target_key(draft.raw), copy, &manifest);
            if delivery.extent == Extent::Window && copy.load.apply.deletes() != Deletes::Ignore {
                delivery.deleted.push(Feed::from_batches(extract.shape.key_columns(), Vec::new()));
            }
            delivery.parts = (row.options.parts > 1).then(Vec::new);
            if is_sound {
                draft.show("target", copy.destination.preview(&delivery, &self.keys));
            }
            draft.problems.extend(self.lacking(copy.destination.rights(&delivery, &self.keys)).await);
        }
        if is_readable { check_recorded(&mut reader, row, extract, &source.key).await } else { Ok(()) }
    }

    /// As much of the next run's manifest as decides its statements.
    fn manifest(&self, reader: &Reader, extract: &Extract, scope: &Scope, checkpoint: &Checkpoint) -> Manifest {
        let epoch = checkpoint.epoch.number.saturating_add(1);
        Manifest {
            run: "RUN".to_owned(),
            version: epoch.max(checkpoint.loaded.as_ref().map_or(0, |loaded| loaded.version).saturating_add(1)),
            landed_at: time::iso(self.survey.target.now()),
            system: reader.identity(),
            shape: extract.shape.clone(),
            extent: if matches!(scope, Scope::Whole | Scope::Changes { .. }) { Extent::Whole } else { Extent::Window },
            epoch,
            ..Manifest::default()
        }
    }
}

fn reads(row: &ControlRow, scope: &Scope, window: Option<&str>) -> String {
    let mut words = match (scope, window) {
        (Scope::Compared { .. }, Some(window)) => format!("the window {window}, and any other row that differs"),
        (Scope::Compared { .. }, None) => "the rows that differ".to_owned(),
        (Scope::Changes { .. }, _) => "everything once, as shown here, and then the changes".to_owned(),
        (_, Some(window)) => format!("the window {window}"),
        (_, None) => "everything".to_owned(),
    };
    if !row.options.filter.is_empty() {
        words += ", within the filter";
    }
    if matches!(scope, Scope::Window(_)) && preset(row).1.deletes() != Deletes::Ignore {
        words += ", and every key to find deletes";
    }
    if row.options.parts > 1 && !matches!(scope, Scope::Compared { .. }) {
        words += &format!(", in up to {} key ranges", row.options.parts);
    }
    words
}

fn source_steps(reader: &Reader, row: &ControlRow, extract: &Extract, scope: &Scope) -> Vec<Sql> {
    let (dialect, selection) = (reader.dialect(), extract.selection(scope.window()));
    match scope {
        Scope::Compared { .. } => vec![
            "-- the digests of these rows' buckets of keys, and then only the buckets that have changed".into(),
            read::select(dialect, &extract.selection(None)),
        ],
        Scope::Window(_) if preset(row).1.deletes() != Deletes::Ignore => {
            vec![read::select(dialect, &selection), read::select(dialect, &extract.keys_only().selection(None))]
        }
        _ => vec![read::select(dialect, &selection)],
    }
}

fn effects(row: &ControlRow) -> Vec<String> {
    let (options, mut effects) = (&row.options, Vec::new());
    for constant in &options.constants {
        effects.push(format!("owns only the rows with {} = {}", constant.name, constant.value().shown()));
    }
    for (column, mask) in &options.masks {
        effects.push(format!("{column} lands {}", if *mask == Mask::Hash { "hashed" } else { "as NULL" }));
    }
    if options.audit {
        effects.push("each written row gets meta_load_name and meta_update_time".to_owned());
    }
    if options.max_rejects > 0 {
        effects.push(format!("up to {} rows that do not fit are set aside", options.max_rejects));
    }
    effects
}
