//! Keeps the published file of a compared load whole, without reading the clean rows from the source.

use super::comparison::Comparison;
use crate::lake::RowFilter;
use crate::model::Result;
use crate::model::batch::{self, BatchReader};
use crate::model::manifest::LandedFile;
use crate::pipeline::plan::Planned;

fn last_file(planned: &Planned) -> Option<&LandedFile> {
    planned.job.checkpoint.manifest()?.files.first()
}

/// A load that lands the whole table takes the clean buckets' rows from the last load's file.
fn needs_last(planned: &Planned) -> bool {
    planned.reading.scope.window().is_none()
}

/// Whether the last load's file is needed, and gone. This is quick to tell.
pub async fn lacks_last(planned: &Planned) -> Result<bool> {
    match last_file(planned) {
        Some(file) if needs_last(planned) => Ok(!planned.job.files.has(file).await?),
        _ => Ok(needs_last(planned)),
    }
}

/// Whether this load may leave clean buckets unread. To tell, it reads all of the file that it needs.
pub async fn can_build_on_last(planned: &Planned) -> Result<bool> {
    match last_file(planned) {
        Some(file) if needs_last(planned) => planned.job.files.is_intact(file).await,
        _ => Ok(!needs_last(planned)),
    }
}

/// Lands the last file's clean buckets, followed by the dirty ones as they have been read.
pub async fn land(comparison: &mut Comparison<'_>) -> Result<LandedFile> {
    let Planned { job, extract, .. } = comparison.planned;
    let path = job.files.rows_path(&job.id, "");
    let mut files = Vec::new();
    if let (Some(earlier), Some(last)) = (&comparison.basis.earlier, last_file(comparison.planned)) {
        if earlier.source == comparison.proofs.source {
            return job.files.duplicate(last, &path).await;
        }
        let (bucket_of, dirty) = (comparison.basis.buckets.of(), comparison.dirty.clone());
        let (columns, key) = (extract.shape.columns.clone(), extract.shape.key_places());
        let clean = RowFilter::new(move |batch| {
            let rows = BatchReader::new(&columns, &batch)?;
            batch::filter(&batch, |row| !dirty[bucket_of(&mut key.iter().map(|at| rows.value(row, *at)))])
        });
        files.push((last.clone(), clean));
    }
    files.extend(comparison.spools.iter().map(|(file, _)| (file.clone(), RowFilter::all())));
    job.files.rewrite(&path, &extract.shape, files).await
}
