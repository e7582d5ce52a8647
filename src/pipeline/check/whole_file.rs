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

/// Whether this load may leave clean buckets unread. One that lands the whole table takes their
/// rows from the last load's file, which must therefore be there.
pub async fn can_build_on_last(planned: &Planned) -> Result<bool> {
    match last_file(planned) {
        _ if planned.reading.scope.window().is_some() => Ok(true),
        Some(file) => planned.job.files.is_intact(file).await,
        None => Ok(false),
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
