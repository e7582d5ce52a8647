//! One table's comparison while it goes on: which buckets are dirty, and what their rows have shown.

use std::ops::Range;

use super::basis::Basis;
use super::repairs::Repairs;
use super::sides::{SideDigests, Sides, Stretch};
use super::spool::{self, CopySpool, Recency, SourceSpool};
use super::{Learned, whole_rows};
use crate::compare::{Differences, Finding};
use crate::db::Reader;
use crate::lake::RowFilter;
use crate::model::manifest::LandedFile;
use crate::model::options::Deletes;
use crate::model::proofs::{Digests, Proofs};
use crate::model::selection::Selection;
use crate::model::{Error, Result, history};
use crate::pipeline::plan::Planned;
use crate::pipeline::{Attempt, Scope, memory};
use crate::plan::{Marks, Window};

pub struct Comparison<'a> {
    pub reader: &'a mut Reader,
    pub planned: &'a Planned,
    pub sides: Sides<'a>,
    pub suspicion: Option<&'static str>,
    /// The rows that land whether they differ or not, because the caller has asked for them.
    pub lookback: Option<Window>,
    pub basis: Basis,

    pub proofs: Proofs,
    pub dirty: Vec<bool>,
    /// The source's rows in the stripes that have been compared.
    pub rows_covered: u64,
    pub marks: Marks,
    /// The source's rows that have been read, and which of them are to be staged.
    pub spools: Vec<(LandedFile, Vec<bool>)>,
    /// For each copy that follows deletes, the keys that the source did not show.
    pub extras: Vec<Vec<(LandedFile, RowFilter)>>,
    pub repairs: Repairs,
}

/// Each bucket's digest, at its own number.
fn by_bucket(sides: &[Digests], buckets: usize) -> Vec<u64> {
    let mut values = vec![0_u64; buckets];
    for digest in sides.iter().flatten().filter(|digest| digest.bucket < buckets) {
        values[digest.bucket] = values[digest.bucket].wrapping_add(digest.value());
    }
    values
}

impl<'a> Comparison<'a> {
    pub async fn begin(attempt: &Attempt<'_>, reader: &'a mut Reader, planned: &'a Planned) -> Result<Self> {
        let Planned { extract, copies, reading, .. } = planned;
        let sides = Sides::new(reader, planned, attempt.allowance);
        let basis = Basis::find(attempt, reader, &sides).await?;
        Ok(Self {
            suspicion: if let Scope::Compared { suspicion, .. } = reading.scope { suspicion } else { None },
            lookback: Window::plan(&extract.stamps, None, attempt.request.lookback_days, &reading.ceilings),
            proofs: basis.earlier.clone().unwrap_or_else(|| Proofs::none(basis.buckets.count())),
            dirty: vec![false; basis.buckets.count()],
            rows_covered: 0,
            marks: Marks::new(&extract.stamps, &reading.ceilings),
            spools: Vec::new(),
            extras: copies.iter().map(|_| Vec::new()).collect(),
            repairs: Repairs::default(),
            reader,
            planned,
            sides,
            basis,
        })
    }

    /// Nothing if a copy's types are about to change, because its digests change with them.
    pub fn learned(self) -> Option<Learned> {
        if self.planned.copies.iter().any(|copy| copy.load.widens() || copy.load.recreates()) {
            return None;
        }
        let buckets = &self.basis.buckets;
        let hashed = self.sides.of_copies(Stretch::of(buckets, &(0..buckets.stripes)));
        self.sides.has_digests.then_some(Learned { proofs: self.proofs, dirty: self.dirty, hashed })
    }

    /// Compares `count` stripes from `first` on. After the last stripe it goes on with stripe 0.
    pub async fn stripes(&mut self, first: u32, count: u32) -> Result<()> {
        let all = self.basis.buckets.stripes;
        let first = if count == all { 0 } else { first };
        for stripes in [first..all.min(first + count), 0..(first + count).saturating_sub(all)] {
            if !stripes.is_empty() {
                self.find_dirty(&stripes).await?;
                for round in self.rounds(stripes) {
                    self.compare_dirty(&round).await?;
                }
            }
        }
        Ok(())
    }

    async fn find_dirty(&mut self, stripes: &Range<u32>) -> Result<()> {
        let numbers = self.basis.buckets.in_stripes(stripes);
        if self.basis.earlier.is_none() {
            self.dirty[numbers].fill(true);
            return Ok(());
        }
        let SideDigests { source: of_source, copies: of_copies } = match self.basis.digests.take() {
            Some(of_all_stripes) => of_all_stripes,
            None => self.sides.digests(self.reader, Stretch::of(&self.basis.buckets, stripes)).await?,
        };
        let [source, copies] =
            [std::slice::from_ref(&of_source), &of_copies].map(|sides| by_bucket(sides, self.dirty.len()));
        for bucket in numbers {
            self.dirty[bucket] =
                source[bucket] != self.proofs.source[bucket] || copies[bucket] != self.proofs.copies[bucket];
        }
        let clean = of_source.iter().filter(|digest| self.dirty.get(digest.bucket) == Some(&false));
        self.rows_covered += clean.map(|digest| digest.rows).sum::<u64>();
        Ok(())
    }

    /// Cuts the stripes into stretches that each have dirty buckets, and not too many. That bounds the temporary files.
    fn rounds(&self, stripes: Range<u32>) -> Vec<Range<u32>> {
        let most = (whole_rows() * self.dirty.len() as u64 / self.basis.rows.max(1)).max(1) as usize;
        let (mut rounds, mut start, mut dirty) = (Vec::new(), stripes.start, 0);
        for stripe in stripes.clone() {
            dirty +=
                self.dirty[self.basis.buckets.in_stripes(&(stripe..stripe + 1))].iter().filter(|dirty| **dirty).count();
            if dirty == 0 {
                start = stripe + 1;
            } else if dirty >= most || stripe + 1 == stripes.end {
                rounds.push(start..stripe + 1);
                (start, dirty) = (stripe + 1, 0);
            }
        }
        rounds
    }

    /// Reads the dirty buckets of these stripes from all sides. Their new digests are made from the
    /// very rows that are compared, so a row that changes meanwhile can only leave its bucket dirty.
    async fn compare_dirty(&mut self, stripes: &Range<u32>) -> Result<()> {
        let (job, numbers) = (&self.planned.job, self.basis.buckets.in_stripes(stripes));
        let marked: Vec<bool> =
            (0..self.dirty.len()).map(|bucket| numbers.contains(&bucket) && self.dirty[bucket]).collect();
        let narrowed = if self.dirty[numbers.clone()].contains(&false) { Some(&marked) } else { None };
        let stretch = Stretch { buckets: &self.basis.buckets, stripes, marked: narrowed };
        let selections = self.sides.of_copies(stretch);
        let mut of_copies = Vec::new();
        for ((copy, pairing), selection) in self.planned.copies.iter().zip(&self.sides.pairings).zip(selections) {
            of_copies.push(spool::copy(job, copy, pairing, Some(selection)));
        }
        let (of_copies, selection) = (memory::all(self.sides.allowance, of_copies), self.sides.of_source(stretch));
        let spooler = self.spooler(&selection, None);
        // The source comes last, because its connection stays open, and keeps the room for a large row.
        let (copies, source) =
            memory::both(self.sides.allowance, of_copies, spooler.read(self.reader, job, &selection)).await?;

        let of_copies: Vec<Digests> = copies.iter().map(|copy| copy.digests.clone()).collect();
        if [&source.digests].into_iter().chain(&of_copies).flatten().any(|digest| !marked[digest.bucket]) {
            return Err(Error::permanent("a server has put a key into another bucket than Lakelift does").remedy(
                r#"This is a fault in Lakelift; please report it. Meanwhile, set "check": "off" in Options."#,
            ));
        }
        let sums = [std::slice::from_ref(&source.digests), &of_copies].map(|sides| by_bucket(sides, marked.len()));
        for bucket in numbers.filter(|bucket| marked[*bucket]) {
            (self.proofs.source[bucket], self.proofs.copies[bucket]) = (sums[0][bucket], sums[1][bucket]);
        }
        self.rows_covered += source.file.rows;
        self.settle(source, copies, true).await
    }

    /// Reads the rows of a window that the dirty buckets have not given. With `compares`, they are
    /// looked up in the copies; without, their buckets are known to be clean.
    pub async fn window(&mut self, window: &Window, compares: bool) -> Result<()> {
        if !self.dirty.contains(&false) {
            return Ok(());
        }
        let Planned { job, extract, copies, .. } = self.planned;
        let selection = extract.selection(Some(window));
        let source = self.spooler(&selection, Some(self.dirty.clone())).read(self.reader, job, &selection).await?;
        let mut found = Vec::new();
        if compares {
            for (copy, pairing) in copies.iter().zip(&self.sides.pairings) {
                found.push(spool::copy_by_key(job, copy, pairing, (&extract.shape, &source.file)).await?);
            }
        }
        self.settle(source, found, false).await
    }

    fn spooler(&self, selection: &Selection, skipped: Option<Vec<bool>>) -> spool::Spooler {
        let (pairings, lookback) = (self.sides.pairings.clone(), self.lookback.clone());
        spool::Spooler::new(self.planned, selection, &self.basis.buckets, pairings, (lookback, skipped))
    }

    /// Finds the rows that differ. `is_complete` says that the source's rows are all that it has
    /// in their buckets, so that any other row of a copy is gone.
    async fn settle(&mut self, source: SourceSpool, copies: Vec<CopySpool>, is_complete: bool) -> Result<()> {
        let SourceSpool { file, sorters, recency, marks, .. } = source;
        let job = &self.planned.job;
        let mut findings = vec![Finding::Equal; recency.len()];
        for (number, (of_source, of_copy)) in sorters.into_iter().zip(copies).enumerate() {
            let (load, pairing) = (&self.planned.copies[number].load, &self.sides.pairings[number]);
            let found = Differences::find(&pairing.layout, of_source, of_copy.sorter, load.follows_updates()).await?;
            if let Some(place) = found.repeated {
                if load.labeller.is_some() && !load.keeps_versions() {
                    return Err(history::holds_versions(&load.table.name));
                }
                let columns = pairing.stored_key();
                let key =
                    spool::key_at(job, &of_copy.keys, (&columns, &Vec::from_iter(0..columns.len())), place).await?;
                return Err(Error::permanent(format!(
                    "the key {} repeats in the target {}",
                    load.key_text(&key),
                    load.table.name
                ))
                .remedy("No merge can undo that. Delete the repeated rows, and give the table a primary key."));
            }
            findings.iter_mut().zip(found.source).for_each(|(worst, finding)| *worst = finding.max(*worst));
            if is_complete && load.apply.deletes() != Deletes::Ignore && found.extra.contains(&true) {
                self.extras[number].push((of_copy.keys, RowFilter::marked(found.extra)));
            }
        }
        let is_repair = |row: &usize| findings[*row] != Finding::Equal && recency[*row] == Recency::Old;
        let repaired: Vec<usize> = (0..findings.len()).filter(is_repair).collect();
        if let (Some(row), 0) = (repaired.first(), self.repairs.count) {
            let shape = &self.planned.extract.shape;
            let key = spool::key_at(job, &file, (&shape.columns, &shape.key_places()), *row).await?;
            let bucket = self.basis.buckets.of()(&mut key.iter().cloned());
            let source_changed = self
                .basis
                .earlier
                .as_ref()
                .map(|earlier| !is_complete || earlier.source[bucket] != self.proofs.source[bucket]);
            self.repairs.note_example(&shape.key_columns(), &key, findings[*row], source_changed);
        }
        self.repairs.count += repaired.len() as u64;
        self.marks.raise_to(&marks.stored());
        // One of a key's rows must not land without the others, or it would pass for the latest.
        let lands_due_rows = job.row.options.latest_by.is_none();
        let is_wanted = |row: usize| findings[row] != Finding::Equal || lands_due_rows && recency[row] == Recency::Due;
        let wanted = (0..findings.len()).map(is_wanted);
        self.spools.push((file, wanted.collect()));
        Ok(())
    }
}
