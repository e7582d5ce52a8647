//! Targets joined by foreign keys load as one unit, parents first.

use std::collections::HashMap;

use crate::model::load::{Apply, Change, Load};
use crate::model::options::Deletes;
use crate::model::{Error, ForeignKey, Result, TableName, same_name};

/// The pairs (child, parent) of different targets that a foreign key joins.
fn links(targets: &[Option<TableName>], keys: &[ForeignKey]) -> Vec<(usize, usize)> {
    let places: HashMap<String, usize> =
        targets.iter().enumerate().filter_map(|(at, name)| Some((name.as_ref()?.folded(), at))).collect();
    let links =
        keys.iter().filter_map(|key| Some((*places.get(&key.child.folded())?, *places.get(&key.parent.folded())?)));
    links.filter(|(child, parent)| child != parent).collect()
}

/// For each target, the place of the first target in its unit.
pub fn group(targets: &[Option<TableName>], keys: &[ForeignKey]) -> Vec<usize> {
    let mut units: Vec<usize> = (0..targets.len()).collect();
    for (child, parent) in links(targets, keys) {
        let (kept, merged) = (units[child].min(units[parent]), units[child].max(units[parent]));
        units.iter_mut().filter(|unit| **unit == merged).for_each(|unit| *unit = kept);
    }
    units
}

/// The places of a unit's targets, parents first.
pub fn order(targets: &[Option<TableName>], keys: &[ForeignKey]) -> Result<Vec<usize>> {
    let mut links = links(targets, keys);
    let (mut ordered, mut waiting) = (Vec::new(), (0..targets.len()).collect::<Vec<_>>());
    while let Some(at) = waiting.iter().position(|place| links.iter().all(|(child, _)| child != place)) {
        let ready = waiting.remove(at);
        links.retain(|(_, parent)| *parent != ready);
        ordered.push(ready);
    }
    if waiting.is_empty() {
        return Ok(ordered);
    }
    let in_cycle = waiting.iter().filter(|place| links.iter().any(|(_, parent)| parent == *place));
    let names: Vec<String> = in_cycle.filter_map(|place| Some(targets[*place].as_ref()?.to_string())).collect();
    Err(Error::permanent(format!("foreign keys form a cycle among {}", names.join(", ")))
        .remedy("Drop or disable one foreign key of the cycle in the target."))
}

impl Load {
    /// Rows that others point at cannot be removed and put back, so a table that has any is
    /// replaced by applying the difference. So is any other table `in_unit`, if its key allows.
    pub fn respect(&mut self, keys: &[ForeignKey], in_unit: bool) -> Result<()> {
        if self.apply != Apply::Replace {
            return Ok(());
        }
        let recreates = self.changes.iter().any(|change| matches!(change, Change::Recreate { .. }));
        match self.referrers(keys).first() {
            Some(referrer) => self.key_for(referrer, recreates)?,
            None if in_unit && !recreates && self.key_is_enforced() => {}
            None => return Ok(()),
        }
        self.apply = Apply::Merge { updates: true, deletes: Deletes::Hard };
        self.updates = self.settable();
        Ok(())
    }

    /// Finds the key by which a table that `referrer` points at is compared.
    fn key_for(&mut self, referrer: &ForeignKey, recreates: bool) -> Result<()> {
        let refuse = |what: &str, remedy: &str| {
            Err(Error::permanent(format!("{} refers to {}, {what}", referrer.child, referrer.parent)).remedy(remedy))
        };
        if recreates {
            return refuse("so schemaDrift: recreate cannot drop it", "Use schemaDrift: evolve.");
        }
        if self.key.is_empty() {
            let place = |name: &String| self.writes.iter().position(|write| same_name(&write.column.name, name));
            let mut candidates =
                [&self.table.key, &referrer.parent_columns].into_iter().filter(|names| !names.is_empty());
            let Some(key) = candidates.find_map(|names| names.iter().map(place).collect()) else {
                return refuse("whose key is not among the loaded columns", "Add the key's columns to TableColumns.");
            };
            self.key = key;
        }
        Ok(())
    }
}
