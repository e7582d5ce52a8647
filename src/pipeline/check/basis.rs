//! What a comparison starts from: the count of rows, the buckets, and what the last load has proved.

use super::sides::{SideDigests, Sides, Stretch};
use super::{takes_slices, whole_file, whole_rows};
use crate::compare::Pairing;
use crate::db::Reader;
use crate::model::buckets::{Buckets, Term};
use crate::model::manifest::{Check, to_json};
use crate::model::proofs::Proofs;
use crate::model::{Column, DataType, Result, Value, fit, long_hash};
use crate::pipeline::Attempt;
use crate::pipeline::plan::Planned;
use crate::plan::preset;

/// The least slice has so many stripes.
const SLICE_STRIPES: u64 = 8;

pub struct Basis {
    /// The source's rows.
    pub rows: u64,
    pub buckets: Buckets,
    /// See [`Check::terms`].
    pub terms: String,
    /// What the last load has proved, if that still holds.
    pub earlier: Option<Proofs>,
    /// The digests of all buckets, if the rows were counted by those.
    pub digests: Option<SideDigests>,
}

impl Basis {
    pub async fn find(attempt: &Attempt<'_>, reader: &mut Reader, sides: &Sides<'_>) -> Result<Self> {
        let Some((last, proofs)) = last_proofs(attempt, sides).await? else {
            let rows = reader.count(&sides.planned.extract.selection(None)).await?;
            return Ok(Self::unproved(sides, rows, lay_out(reader, sides, rows).await?));
        };
        let ((rows, digests), has_file) =
            tokio::try_join!(count(reader, sides, last), whole_file::can_build_on_last(sides.planned))?;
        let basis = Self::unproved(sides, rows, lay_out(reader, sides, rows).await?);
        if has_file && basis.buckets == last.buckets {
            Ok(Self { earlier: Some(proofs), digests, ..basis })
        } else {
            Ok(basis)
        }
    }

    fn unproved(sides: &Sides<'_>, rows: u64, buckets: Buckets) -> Self {
        Self { rows, terms: terms(sides, &buckets), buckets, earlier: None, digests: None }
    }
}

fn last_check(planned: &Planned) -> Option<&Check> {
    planned.job.checkpoint.manifest()?.check.as_ref()
}

/// The last check and its proofs, unless the terms have changed since or its file is gone.
async fn last_proofs<'a>(attempt: &Attempt<'_>, sides: &Sides<'a>) -> Result<Option<(&'a Check, Proofs)>> {
    let Some(last) = last_check(sides.planned) else { return Ok(None) };
    if !sides.has_digests || last.terms != terms(sides, &last.buckets) || whole_file::lacks_last(sides.planned).await? {
        return Ok(None);
    }
    let stored = attempt.context.state.checkpoints.proofs(&sides.planned.job.fence.target_key).await?;
    Ok(stored.and_then(|text| Proofs::decode(&text, last.buckets.count())).map(|proofs| (last, proofs)))
}

/// Counts the source's rows. Unless the load may take a slice, the digests count them, which saves a scan.
async fn count(reader: &mut Reader, sides: &Sides<'_>, last: &Check) -> Result<(u64, Option<SideDigests>)> {
    let Planned { job, extract, reading, .. } = sides.planned;
    if takes_slices(&job.row, extract, &reading.scope, last.rows) {
        return Ok((reader.count(&extract.selection(None)).await?, None));
    }
    let digests = sides.digests(reader, Stretch::of(&last.buckets, &(0..last.buckets.stripes))).await?;
    Ok((digests.source_rows(), Some(digests)))
}

/// Keeps the last load's buckets while they suit the table, because proofs hold for those alone.
async fn lay_out(reader: &mut Reader, sides: &Sides<'_>, rows: u64) -> Result<Buckets> {
    let Sides { planned, pairings, has_digests, .. } = sides;
    let keys: Vec<Vec<Column>> =
        [planned.extract.keys_only().columns].into_iter().chain(pairings.iter().map(Pairing::stored_key)).collect();
    let shape = &planned.extract.shape;
    // The source does not know what a mask makes of a key.
    let common = |place: usize| {
        if shape.masks.contains_key(&shape.key[place]) {
            Term::None
        } else {
            Term::common(&keys.iter().map(|key| key[place].data_type).collect::<Vec<_>>())
        }
    };
    let terms: Vec<Term> =
        (0..keys[0].len()).map(|place| if *has_digests { common(place) } else { Term::None }).collect();
    let last = last_check(planned).map(|check| &check.buckets);
    let has_ranges = common(0) == Term::Integer && rows > whole_rows();
    if let Some(last) = last
        && last.suit(rows)
        && last.terms == Buckets::lay_out(terms.clone(), 0, 1, None).terms
        && (last.ranges.is_none() || common(0) == Term::Integer)
        && (last.planned_rows > whole_rows() || !has_ranges)
    {
        return Ok(last.clone());
    }
    let mut span = None;
    if has_ranges {
        let (table, first) = (&planned.extract.selection(None), &keys[0][0]);
        let ends = [reader.least(table, first).await?, reader.greatest(table, first).await?];
        if let [Ok(Value::Int(least)), Ok(Value::Int(greatest))] = ends.map(|end| fit(end, DataType::Int64)) {
            span = Some((least, greatest));
        }
    }
    Ok(Buckets::lay_out(terms, rows, whole_rows() / SLICE_STRIPES, span))
}

/// A hash of all that decides whether two rows are equal, and of what the digests cover.
fn terms(Sides { planned, pairings, .. }: &Sides<'_>, buckets: &Buckets) -> String {
    let Planned { job, extract, .. } = planned;
    let copies = pairings.iter().map(|Pairing { layout, stored, .. }| {
        (stored, layout.fields.iter().map(|field| field.compared).collect::<Vec<_>>(), layout.latest_by)
    });
    let rules = format!("{:?} {}", preset(&job.row), extract.zero_dates_as_null);
    long_hash(&to_json(&(
        &extract.fingerprint,
        &extract.columns,
        &extract.shape,
        rules,
        copies.collect::<Vec<_>>(),
        buckets,
    )))
}
