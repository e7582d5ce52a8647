//! The source and the copies of one comparison: which rows each is asked for, and their digests.

use std::ops::Range;

use super::spool;
use crate::compare::Pairing;
use crate::db::Reader;
use crate::destination::CopyRead;
use crate::model::allowance::Allowance;
use crate::model::buckets::{Buckets, InBuckets};
use crate::model::proofs::Digests;
use crate::model::selection::Selection;
use crate::model::{Column, Result};
use crate::pipeline::plan::Planned;
use crate::pipeline::{TableCopy, memory};

/// Whether every side can hash its rows.
pub fn has_digests(reader: &Reader, copies: &[TableCopy]) -> bool {
    reader.dialect().hashing().is_some() && copies.iter().all(|copy| copy.destination.has_digests())
}

pub struct Sides<'a> {
    pub planned: &'a Planned,
    /// One for each copy.
    pub pairings: Vec<Pairing>,
    /// See [`has_digests`].
    pub has_digests: bool,
    pub allowance: Allowance,
}

pub struct SideDigests {
    pub source: Digests,
    /// One for each copy.
    pub copies: Vec<Digests>,
}

impl SideDigests {
    pub fn source_rows(&self) -> u64 {
        self.source.iter().map(|digest| digest.rows).sum()
    }
}

/// Some of a table's buckets, on any side.
#[derive(Clone, Copy)]
pub struct Stretch<'a> {
    pub buckets: &'a Buckets,
    pub stripes: &'a Range<u32>,
    /// See [`InBuckets::marked`].
    pub marked: Option<&'a Vec<bool>>,
}

impl<'a> Stretch<'a> {
    pub fn of(buckets: &'a Buckets, stripes: &'a Range<u32>) -> Self {
        Self { buckets, stripes, marked: None }
    }

    fn by_key(self, key: Vec<Column>) -> InBuckets {
        InBuckets { buckets: self.buckets.clone(), key, stripes: self.stripes.clone(), marked: self.marked.cloned() }
    }
}

impl<'a> Sides<'a> {
    pub fn new(reader: &Reader, planned: &'a Planned, allowance: Allowance) -> Self {
        let mut pairings = Vec::new();
        for copy in &planned.copies {
            let mut pairing = Pairing::with_table(copy.destination.as_ref(), &copy.load, copy.existing.table.as_ref());
            pairing.ignore(&planned.reading.position.unfilled);
            pairings.push(pairing);
        }
        Self { planned, pairings, has_digests: has_digests(reader, &planned.copies), allowance }
    }

    pub fn of_source(&self, stretch: Stretch<'_>) -> Selection {
        let extract = &self.planned.extract;
        let buckets = Some(stretch.by_key(extract.keys_only().columns));
        Selection { buckets, hashed: self.has_digests, ..extract.selection(None) }
    }

    pub fn of_copies(&self, stretch: Stretch<'_>) -> Vec<Selection> {
        let of_copy = |(copy, pairing): (_, &Pairing)| {
            let buckets = Some(stretch.by_key(pairing.stored_key()));
            Selection { buckets, hashed: self.has_digests, ..spool::all_of(copy, pairing) }
        };
        self.planned.copies.iter().zip(&self.pairings).map(of_copy).collect()
    }

    /// Has all servers hash their rows at the same time.
    pub async fn digests(&self, reader: &mut Reader, stretch: Stretch<'_>) -> Result<SideDigests> {
        let (of_source, of_copies) = (self.of_source(stretch), self.of_copies(stretch));
        let copies = self.planned.copies.iter().zip(&of_copies).map(|(copy, selection)| {
            copy.destination.digests(CopyRead { load: &copy.load, table: spool::table_of(copy), selection })
        });
        let copies = memory::all(self.allowance, copies.collect());
        let (source, copies) = memory::both(self.allowance, reader.digests(&of_source), copies).await?;
        Ok(SideDigests { source, copies })
    }
}
