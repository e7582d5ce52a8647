//! Compares a table with its copies, and lands the rows that differ.
//!
//! The servers first compute a digest for each bucket of keys. A bucket whose digests are as they
//! were when it was last proved equal is clean, and is not read. The others are dirty. Their rows
//! are read from both sides into spare files, and compared by value.

mod basis;
mod comparison;
mod repairs;
mod sides;
pub(super) mod spool;
mod whole_file;

use basis::Basis;
use comparison::Comparison;
use indicatif::HumanCount;
pub(super) use repairs::REPAIRED;
use tokio::sync::mpsc;

use super::deletes::{Extras, Key};
use super::plan::Planned;
use super::{Attempt, Scope, Shaper, TablePlanning, land, memory};
use crate::db::Reader;
use crate::lake::RowFilter;
use crate::model::control::ControlRow;
use crate::model::manifest::{Check, Manifest};
use crate::model::proofs::Proofs;
use crate::model::selection::Selection;
use crate::model::{Error, Result};
use crate::plan::check::{WHOLE_ROWS, count_is_suspect, is_always_whole, stripes_due};
use crate::plan::{Extract, Marks, Window};

fn whole_rows() -> u64 {
    crate::failpoint::shrink(WHOLE_ROWS)
}

/// Whether a load of so many rows compares a slice of them, unless it finds a reason to compare all.
fn takes_slices(row: &ControlRow, extract: &Extract, scope: &Scope, rows: u64) -> bool {
    let is_unsuspected_window = matches!(scope, Scope::Compared { window: Some(_), suspicion: None });
    is_unsuspected_window && rows > whole_rows() && !is_always_whole(row, extract)
}

/// What a comparison has proved. It holds once the rows that differ have been applied.
pub struct Learned {
    /// The digests of the copies are those from before the load.
    pub proofs: Proofs,
    /// The buckets that were compared by value.
    pub dirty: Vec<bool>,
    /// For each copy, what its digests cover.
    pub hashed: Vec<Selection>,
}

/// Compares, and fills in the manifest. Nothing is learned where a side has no digests.
pub(super) async fn land(attempt: &Attempt<'_>, reader: &mut Reader, planned: &mut Planned) -> Result<Option<Learned>> {
    let mut manifest = planned.manifest.clone();
    planned.job.meter.phase("comparing", None);
    let mut comparison = Comparison::begin(attempt, reader, planned).await?;
    let (next_stripe, percent) = compare(&mut comparison, attempt.context.target.now()).await?;
    let by_value: u64 = comparison.spools.iter().map(|(file, _)| file.rows).sum();
    tracing::debug!(rows = comparison.basis.rows, percent, by_value, "compared");
    Marks::merge(&mut manifest.position.marks, &comparison.marks.stored());
    manifest.warnings.extend(comparison.repairs.warning(planned, comparison.suspicion));
    let selection = planned.extract.selection(planned.reading.scope.window());
    manifest.warnings.extend(land::zero_date_warnings(comparison.reader, &selection).await?);

    land_deleted(&mut comparison, &mut manifest).await?;
    land_rows(&mut comparison, &mut manifest).await?;
    let (Basis { terms, buckets, rows, .. }, repaired) = (&comparison.basis, comparison.repairs.count);
    manifest.check =
        Some(Check { terms: terms.clone(), buckets: buckets.clone(), rows: *rows, next_stripe, percent, repaired });
    let learned = comparison.learned();
    planned.manifest = manifest;
    Ok(learned)
}

/// Compares the whole table, or a slice and the rows in and just below the window. Returns where
/// the next slice begins, and the share that was compared.
async fn compare(comparison: &mut Comparison<'_>, now: i64) -> Result<(u32, u64)> {
    let Planned { job, extract, reading, .. } = comparison.planned;
    let (rows, stripes, last) = (comparison.basis.rows, comparison.basis.buckets.stripes, job.checkpoint.manifest());
    let mut margin: Option<Window> = None;
    if let (Some(window), Some(last)) = (reading.scope.window(), last)
        && comparison.basis.digests.is_none()
        && takes_slices(&job.row, extract, &reading.scope, rows)
    {
        let window = window.with_margin(&extract.stamps, &last.follows);
        let recent = comparison.reader.count(&extract.selection(Some(&window))).await?;
        if last.source_rows().is_some_and(|before| count_is_suspect(before, rows, recent)) {
            comparison.suspicion = Some("the source's count of rows has changed by more than its stamps explain");
        } else if recent <= whole_rows() {
            // A larger margin costs more by value than the whole table does by its digests.
            margin = Some(window);
        }
    }

    let first = last.and_then(|last| last.check.as_ref()).map_or(0, |check| check.next_stripe % stripes);
    let mut taken = 0;
    if margin.is_some() {
        let due = stripes_due(stripes, now - last.map_or(now, Manifest::landed_time));
        while taken < stripes && (taken < due || comparison.rows_covered < whole_rows()) {
            let lacking = whole_rows().saturating_sub(comparison.rows_covered) * u64::from(stripes);
            let more = (lacking.div_ceil(rows) as u32).max(due.saturating_sub(taken)).min(stripes - taken);
            comparison.stripes((first + taken) % stripes, more).await?;
            taken += more;
        }
    }
    if margin.is_none() || comparison.repairs.count > 0 {
        comparison.stripes((first + taken) % stripes, stripes - taken).await?;
        taken = stripes;
    }

    let is_whole = taken == stripes;
    match (margin, comparison.lookback.clone()) {
        (Some(margin), _) if !is_whole => comparison.window(&margin, true).await?,
        // A key's latest row can only be told among all its rows.
        (_, Some(lookback)) if job.row.options.latest_by.is_none() => comparison.window(&lookback, false).await?,
        _ => {}
    }
    let percent = if is_whole { 100 } else { (comparison.rows_covered * 100 / rows).clamp(1, 99) };
    Ok(((first + taken) % stripes, percent))
}

async fn land_deleted(comparison: &mut Comparison<'_>, manifest: &mut Manifest) -> Result<()> {
    let Planned { job, extract, .. } = comparison.planned;
    let (keys, mut skipped) = (extract.keys_only(), Vec::new());
    for (number, files) in
        std::mem::take(&mut comparison.extras).into_iter().enumerate().filter(|(_, files)| !files.is_empty())
    {
        let path = match manifest.window {
            Some(_) => job.files.keys_path(&job.id, &format!("d{number}")),
            None => job.files.spare_path(&job.id),
        };
        let extras = Extras { job, keys: &keys, pairing: &comparison.sides.pairings[number].keys_only(), files };
        let (deleted, mut kept) = extras.land_deleted(comparison.reader, manifest.snapshot, &path).await?;
        manifest.deleted.push(deleted);
        kept.retain(|key| !skipped.contains(key));
        skipped.append(&mut kept);
    }
    if skipped.is_empty() { Ok(()) } else { catch_up(comparison, &skipped).await }
}

/// Reads the rows that a scan without a snapshot has skipped, so that neither the file nor the copies lack them.
async fn catch_up(comparison: &mut Comparison<'_>, skipped: &[Key]) -> Result<()> {
    let Planned { job, extract, .. } = comparison.planned;
    if extract.shape.has_masked_key() {
        return Err(Error::transient("a row has moved while the table was read")
            .remedy("Run the table again. To end this for good, allow snapshot isolation on the source."));
    }
    let bucket_of = comparison.basis.buckets.of();
    for key in skipped {
        // No digest matches this one, so the next load compares the bucket again.
        comparison.proofs.source[bucket_of(&mut key.iter().cloned())] = fastrand::u64(..);
    }
    let (selection, by, (sender, batches)) = (extract.selection(None), extract.keys_only().columns, mpsc::channel(2));
    let reading = comparison.reader.read_by_key(&selection, &by, skipped, sender);
    let (layout, shaper) =
        ((&extract.shape, extract.shape.columns.as_slice()), Shaper::new(extract, Marks::default(), job.meter.clone()));
    let (file, _) = job.files.write(&job.files.spare_path(&job.id), layout, batches, shaper, reading).await?;
    let wanted = vec![true; file.rows as usize];
    comparison.spools.push((file, wanted));
    Ok(())
}

/// A window's file has the rows that are wanted. Any other load's has the whole table, and those rows go beside it.
async fn land_rows(comparison: &mut Comparison<'_>, manifest: &mut Manifest) -> Result<()> {
    let (job, shape) = (&comparison.planned.job, &manifest.shape);
    let with_wanted_rows = comparison.spools.iter().filter(|(_, wanted)| wanted.contains(&true));
    let wanted: Vec<_> =
        with_wanted_rows.map(|(file, wanted)| (file.clone(), RowFilter::marked(wanted.clone()))).collect();
    if manifest.window.is_some() {
        manifest.files = vec![job.files.rewrite(&job.files.rows_path(&job.id, ""), shape, wanted).await?];
        return Ok(());
    }
    let differing = async {
        if wanted.is_empty() {
            return Ok(None);
        }
        job.files.rewrite(&job.files.spare_path(&job.id), shape, wanted).await.map(Some)
    };
    let (whole, differing) = memory::both(comparison.sides.allowance, whole_file::land(comparison), differing).await?;
    (manifest.files, manifest.differing) = (vec![whole], Some(Vec::from_iter(differing)));
    Ok(())
}

/// For `plan`: what the next load compares, and what that costs.
pub fn describe(
    reader: &Reader,
    row: &ControlRow,
    planning: &TablePlanning,
    scope: &Scope,
    last: Option<&Manifest>,
) -> Option<String> {
    match scope {
        Scope::Compared { .. } => {}
        Scope::Window(_) => return Some("nothing; the stamp is trusted".to_owned()),
        Scope::Whole | Scope::Changes { .. } => return None,
    }
    let rows = last.and_then(Manifest::source_rows);
    let size = rows.map(|rows| format!(" of about {} rows", HumanCount(rows))).unwrap_or_default();
    let extent = match takes_slices(row, &planning.extract, scope, rows.unwrap_or(0)) {
        true => {
            format!("at least {} rows of the table{size}, and the rows just below the window", HumanCount(whole_rows()))
        }
        false => format!("the whole table{size}"),
    };
    let has_digests = sides::has_digests(reader, &planning.copies);
    let cost = match (has_digests, last.is_some_and(|last| last.check.is_some())) {
        (true, true) => "each server scans and hashes them, and only rows near a change are read",
        (true, false) => "this time they are read from both sides, and later loads read only rows near a change",
        (false, _) => "they are read from both sides, because one has no hash function",
    };
    Some(format!("{extent}; {cost}"))
}
