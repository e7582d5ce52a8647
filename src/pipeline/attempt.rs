//! What a load starts from: a claim, and a job for each table.

use std::sync::Arc;

use super::copy_source::LakeCopySource;
use super::{Context, Meter, Planner};
use crate::db::Reader;
use crate::destination::Feed;
use crate::lake::{TableFiles, load_id};
use crate::model::allowance::Allowance;
use crate::model::control::ControlRow;
use crate::model::manifest::{LandedFile, total_rows};
use crate::model::report::Request;
use crate::model::{Column, Error, ForeignKey, Result};
use crate::state::{Checkpoint, Claim, Fence, Task};
use crate::stream::ChangeReader;

/// One try at a unit, under one claim.
#[derive(Clone)]
pub struct Attempt<'a> {
    pub context: &'a Context,
    pub request: &'a Request,
    pub claim: &'a Claim,
    /// The target's.
    pub foreign_keys: Arc<[ForeignKey]>,
    /// Foreign keys join several tables of this attempt.
    pub is_joined: bool,
    /// The rows that its share of memory is for.
    pub allowance: Allowance,
    pub started: i64,
}

impl Attempt<'_> {
    pub fn planner(&self) -> Planner<'_> {
        Planner {
            destinations: &self.context.destinations,
            foreign_keys: &self.foreign_keys,
            is_joined: self.is_joined,
            allowance: Some(self.allowance),
            afresh: self.request.starts_afresh(),
        }
    }

    pub(super) async fn reader(&self, job: &Job) -> Result<Reader> {
        self.context.source(&job.row, self.request)?.open().await
    }
}

/// One table in an attempt.
#[derive(Clone)]
pub struct Job {
    /// A live stream's is not in the run log.
    pub task: Task,
    pub row: ControlRow,
    /// As it was once the epoch had been raised.
    pub checkpoint: Checkpoint,
    pub fence: Fence,
    /// An earlier attempt has not finished tidying up, and may have left things behind.
    pub follows_untidy: bool,
    /// Names the files that this attempt lands.
    pub id: String,
    pub files: TableFiles,
    pub meter: Arc<dyn Meter>,
    /// For a `CDC` row. Its event outputs share it, so that a change is read once.
    pub changes: Option<Arc<ChangeReader>>,
    /// Event outputs are being served, and the task ends only when they do.
    pub awaits_events: bool,
}

impl Job {
    /// Raises the target's epoch, which fences off every earlier attempt.
    pub async fn begin(context: &Context, task: Task, row: ControlRow, meter: Arc<dyn Meter>) -> Result<Self> {
        let checkpoints = &context.state.checkpoints;
        let epoch = checkpoints.raise_epoch(&task.target_key).await?.ok_or_else(Error::taken_over)?;
        let loaded = checkpoints.loaded(&task.target_key).await?;
        let tidied_epoch = if loaded.is_some() { checkpoints.tidied_epoch(&task.target_key).await? } else { 0 };
        let job = Self::new(context, task, row, Checkpoint { epoch, loaded }, meter)?;
        Ok(Self { follows_untidy: epoch.number != tidied_epoch + 1, ..job })
    }

    pub(super) fn new(
        context: &Context,
        task: Task,
        row: ControlRow,
        checkpoint: Checkpoint,
        meter: Arc<dyn Meter>,
    ) -> Result<Self> {
        let (target_key, epoch) = (task.target_key.clone(), checkpoint.epoch.number);
        Ok(Self {
            id: load_id(context.target.now(), &target_key, epoch),
            files: context.lake.files(&row, &target_key)?,
            fence: Fence { checkpoints: context.state.checkpoints.clone(), target_key, epoch },
            follows_untidy: false,
            changes: None,
            awaits_events: false,
            task,
            row,
            checkpoint,
            meter,
        })
    }

    /// Says of an error that this table is at fault.
    pub fn blame(&self) -> impl Fn(Error) -> Error + use<> {
        let label = self.task.label();
        move |error| error.of_table(&label)
    }

    /// The rows of landed files, one file after another.
    pub(super) fn feed(&self, landed: &[LandedFile], columns: Vec<Column>) -> Feed {
        let (rows, copy_source) = (total_rows(landed), Arc::new(LakeCopySource::new(&self.files, landed, &self.id)));
        let (files, landed, meter) = (self.files.clone(), landed.to_vec(), self.meter.clone());
        let open = move || -> Box<dyn Iterator<Item = _>> {
            let (files, meter) = (files.clone(), meter.clone());
            meter.phase("loading", Some(rows));
            let batches = landed.clone().into_iter().flat_map(move |file| files.read(&file));
            Box::new(
                batches.inspect(move |batch| meter.advance(batch.as_ref().map_or(0, |batch| batch.num_rows() as u64))),
            )
        };
        Feed { columns, rows, open: Arc::new(open), copy_source: Some(copy_source) }
    }
}
