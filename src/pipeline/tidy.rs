//! Clears what attempts leave behind. None of it can fail a load.
//!
//! A load that has cleared everything notes its epoch. However else an attempt ends, the next one
//! finds no such note, and looks for leftovers.

use std::collections::HashSet;
use std::time::Duration;

use super::commit::Committed;
use super::parts::Bounds;
use super::{Attempt, Content, Context, Job, Landed};
use crate::failpoint;
use crate::lake::{Keeping, load_id};
use crate::model::options::Archive;
use crate::model::{Result, time};

/// A frozen worker may hold a lock on its own work table.
const PATIENCE: Duration = Duration::from_secs(60);

async fn best_effort(what: &str, work: impl Future<Output = Result<()>>) {
    match tokio::time::timeout(PATIENCE, work).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) => tracing::warn!("could not {what}: {error}"),
        Err(_) => tracing::warn!("could not {what} in time"),
    }
}

/// The unfinished loads whose files and parts are still wanted.
#[derive(Default)]
struct Spared {
    ids: Vec<String>,
    epochs: Vec<i64>,
}

/// Removes the records of parts up to this job's, and says which stay. Those of the loads `wanted`
/// do, and with `spares_open_runs` also those that another run is still working on.
async fn clear_parts(context: &Context, job: &Job, wanted: Vec<String>, spares_open_runs: bool) -> Result<Spared> {
    let (state, mut spared) = (&context.state, Spared { ids: wanted, epochs: Vec::new() });
    let mut parts = state.checkpoints.parts(&job.fence.target_key).await?;
    parts.dedup_by(|a, b| a.load == b.load);
    for part in parts.into_iter().filter(|part| part.load <= job.id) {
        let bounds = Bounds::of(&part)?;
        let is_in_work = spares_open_runs
            && bounds.run != job.task.run
            && state.runs.run(&bounds.run).await?.is_some_and(|run| run.status.is_open());
        if is_in_work || spared.ids.contains(&part.load) {
            spared.ids.push(part.load);
            spared.epochs.push(bounds.epoch);
        } else {
            state.checkpoints.remove_parts(&job.fence.target_key, &part.load).await?;
        }
    }
    Ok(spared)
}

async fn clear_staged(context: &Context, job: &Job, spared: &Spared) -> Result<()> {
    for destination in context.destinations.iter().filter(|destination| destination.table_of(&job.row).is_some()) {
        destination.clear_leftovers(&job.row, &job.fence, &spared.epochs).await?;
    }
    Ok(())
}

/// Removes the files of the attempts up to this job's that never committed, and those that a later
/// load has replaced. The archive holds only what was loaded, so that replaying it gives the same table.
async fn clear_unloaded_files(
    context: &Context,
    job: &Job,
    last_loaded: &str,
    spared: &Spared,
    keeps: &str,
) -> Result<()> {
    let mut loaded = HashSet::new();
    if job.row.options.archive.is_some() {
        for (id, path) in job.files.manifests().await?.into_iter().filter(|(id, _)| id.as_str() > last_loaded) {
            if context.state.runs.was_loaded(&job.files.manifest(&path).await?).await? {
                loaded.insert(id);
            }
        }
    }
    let is_unwanted = |id: &str, keeping| match keeping {
        _ if id > job.id.as_str() || spared.ids.iter().any(|spared| spared == id) => false,
        Keeping::Spare => true,
        Keeping::Latest => id != last_loaded && id != keeps,
        Keeping::Archived => id > last_loaded && !loaded.contains(id),
    };
    job.files.clear(is_unwanted).await
}

fn last_loaded(job: &Job) -> &str {
    job.checkpoint.manifest().map_or("", |manifest| &manifest.id)
}

/// The load that the task's earlier attempts have begun.
fn resumable(job: &Job) -> Vec<String> {
    job.task.manifest.iter().map(|manifest| manifest.id.clone()).collect()
}

/// Clears what dead attempts have left, so that it cannot pile up however often they die.
pub async fn before_load(attempt: &Attempt<'_>, job: &Job) {
    let context = attempt.context;
    let clearing = async {
        let spared = clear_parts(context, job, resumable(job), true).await?;
        clear_staged(context, job, &spared).await?;
        // A replay may want the file of a load that was refused.
        match attempt.request.replay {
            Some(_) => Ok(()),
            None => clear_unloaded_files(context, job, last_loaded(job), &spared, "").await,
        }
    };
    if job.follows_untidy {
        best_effort("clear what earlier attempts have left", clearing).await;
    }
}

/// Keeps the load that has just committed, for `replay`, and the archive within its days.
pub(super) async fn after_commit(attempt: &Attempt<'_>, landed: &[Landed], Committed(mut shares): Committed) {
    let context = attempt.context;
    for share in &mut shares {
        best_effort("do a table's upkeep", share.upkeep()).await;
    }
    // A stream uses its work tables again.
    if landed.iter().any(|table| matches!(table.content, Content::Batch { .. })) {
        return;
    }
    let clearing = async {
        failpoint::reach("tidying").await?;
        for share in &mut shares {
            share.tidy().await?;
        }
        for Landed { job, manifest, content, .. } in landed {
            let is_replay = matches!(content, Content::Replayed(_));
            if job.follows_untidy && !is_replay {
                let spared = clear_parts(context, job, Vec::new(), false).await?;
                clear_staged(context, job, &spared).await?;
                if job.row.options.archive.is_some() {
                    let spared = Spared { ids: vec![manifest.id.clone()], ..spared };
                    clear_unloaded_files(context, job, last_loaded(job), &spared, "").await?;
                }
            }
            let expired = match job.row.options.archive {
                Some(Archive::Days(days)) => load_id(context.target.now() - days as i64 * time::DAY, "", 0),
                _ => String::new(),
            };
            let is_unwanted = |id: &str, keeping| match keeping {
                _ if id > job.id.as_str() => false,
                Keeping::Spare => true,
                _ if id == manifest.id || is_replay => false,
                Keeping::Latest => true,
                Keeping::Archived => id < expired.as_str(),
            };
            job.files.clear(is_unwanted).await?;
            // A replay has spared what earlier attempts have left.
            if !(is_replay && job.follows_untidy) {
                context.state.checkpoints.note_tidied(&job.fence.target_key, job.fence.epoch).await?;
            }
        }
        Ok(())
    };
    best_effort("tidy up after the load", clearing).await;
}

/// After an attempt that another will follow, which may take up its files and its parts.
pub async fn before_retry(context: &Context, job: &Job) {
    let dropping = async {
        let spared = clear_parts(context, job, [resumable(job), vec![job.id.clone()]].concat(), true).await?;
        clear_staged(context, job, &spared).await
    };
    best_effort("drop the work tables", dropping).await;
}

/// After a failure for good. A whole file outside the archive stays until the next load, because
/// `replay --run` can load it once the target is mended.
pub async fn after_failure(attempt: &Attempt<'_>, job: &Job) {
    let (context, state) = (attempt.context, &attempt.context.state);
    let clearing = async {
        let spared = clear_parts(context, job, Vec::new(), true).await?;
        clear_staged(context, job, &spared).await?;
        if attempt.request.replay.is_some() {
            return Ok(());
        }
        // The rows may have committed, and only an event output have failed.
        let loaded =
            state.checkpoints.loaded(&job.fence.target_key).await?.map(|loaded| loaded.manifest.id).unwrap_or_default();
        let landed = job.files.manifests().await?.pop().map(|(id, _)| id).unwrap_or_default();
        clear_unloaded_files(context, job, &loaded, &spared, &landed).await
    };
    best_effort("clear the failed load", clearing).await;
}
