//! Each target's epoch, and what was last loaded into it.

use std::collections::{HashMap, HashSet};

use super::{Checkpoints, params};
use crate::db::{Param, Row};
use crate::model::Result;
use crate::model::allowance::Allowance;
use crate::model::manifest::{Manifest, Position, to_json};
use crate::plan::select::shared_table;

#[derive(Clone, Copy, Debug, Default)]
pub struct Epoch {
    pub number: i64,
    /// Lakelift created the target table, be it for another row that shares it.
    pub created_table: bool,
}

impl Epoch {
    fn read(row: &Row) -> Self {
        Self { number: row.int(0).unwrap_or(0), created_table: row.flag(1) }
    }
}

/// The last load that committed.
#[derive(Clone, Debug)]
pub struct Loaded {
    /// Of the claim that committed it, which is later than the manifest's after a retry.
    pub epoch: i64,
    /// The greatest `dw_run_id` given out.
    pub version: i64,
    pub manifest: Manifest,
}

impl Loaded {
    fn read(row: &Row) -> Self {
        // Without its manifest a target is read in full, which is always safe.
        let manifest = row.text(2).and_then(|text| Manifest::parse(&text).ok()).unwrap_or_default();
        Self { epoch: row.int(0).unwrap_or(0), version: row.int(1).unwrap_or(0), manifest }
    }
}

/// What the state tables say of one target.
#[derive(Clone, Debug, Default)]
pub struct Checkpoint {
    pub epoch: Epoch,
    pub loaded: Option<Loaded>,
}

impl Checkpoint {
    pub fn manifest(&self) -> Option<&Manifest> {
        self.loaded.as_ref().map(|loaded| &loaded.manifest)
    }

    /// What the last load's rows have needed.
    pub fn allowance(&self) -> Allowance {
        self.manifest().map_or(Allowance::ORDINARY, Manifest::allowance)
    }

    pub fn position(&self) -> Option<&Position> {
        self.manifest().map(|manifest| &manifest.position)
    }
}

/// A list for the run log; NULL when it is empty.
pub(super) fn json_list(items: &[impl serde::Serialize]) -> Param {
    if items.is_empty() { None.into() } else { Param::from(&to_json(&items)) }
}

impl Checkpoints {
    pub async fn epoch(&self, target_key: &str) -> Result<Option<Epoch>> {
        let rows =
            self.query("SELECT epoch, created_table FROM {Epochs} WHERE destination = ?", params![target_key]).await?;
        let mut epoch = rows.first().map(Epoch::read);
        if let (Some(epoch @ Epoch { created_table: false, .. }), Some(table)) = (&mut epoch, shared_table(target_key))
        {
            let text = "SELECT 1 FROM {Epochs} WHERE created_table = 1 AND destination LIKE ?";
            epoch.created_table = !self.query(text, params![&format!("%{table}")]).await?.is_empty();
        }
        Ok(epoch)
    }

    /// Raises the epoch, after any transaction under the old one has ended. Gives nothing if
    /// somebody else raised it meanwhile.
    pub async fn raise_epoch(&self, target_key: &str) -> Result<Option<Epoch>> {
        let Some(epoch) = self.epoch(target_key).await? else {
            let text = "INSERT INTO {Epochs} (destination, epoch, created_table) SELECT ?, 1, 0 \
                        WHERE NOT EXISTS (SELECT 1 FROM {Epochs} WHERE destination = ?)";
            return Ok(self
                .insert(text, params![target_key, target_key])
                .await?
                .then_some(Epoch { number: 1, created_table: false }));
        };
        let text = "UPDATE {Epochs} SET epoch = epoch + 1 WHERE destination = ? AND epoch = ?";
        let raised = self.execute(text, params![target_key, epoch.number]).await? > 0;
        Ok(raised.then_some(Epoch { number: epoch.number + 1, ..epoch }))
    }

    /// Called before the table is created, so that a crash cannot make it look like somebody else's.
    pub async fn note_created(&self, target_key: &str) -> Result<()> {
        self.execute("UPDATE {Epochs} SET created_table = 1 WHERE destination = ?", params![target_key]).await.map(drop)
    }

    pub async fn loaded(&self, target_key: &str) -> Result<Option<Loaded>> {
        let rows = self
            .query("SELECT epoch, last_version, manifest FROM {Targets} WHERE destination = ?", params![target_key])
            .await?;
        Ok(rows.first().map(Loaded::read))
    }

    pub async fn of(&self, target_key: &str) -> Result<Checkpoint> {
        Ok(Checkpoint {
            epoch: self.epoch(target_key).await?.unwrap_or_default(),
            loaded: self.loaded(target_key).await?,
        })
    }

    /// What [`Self::of`] gives for each target that has been claimed or loaded.
    pub async fn all(&self) -> Result<HashMap<String, Checkpoint>> {
        let rows = self.query("SELECT epoch, created_table, destination FROM {Epochs}", params![]).await?;
        let epochs: Vec<_> = rows.iter().map(|row| (row.text(2).unwrap_or_default(), Epoch::read(row))).collect();
        let creators = epochs.iter().filter(|(_, epoch)| epoch.created_table);
        let created: HashSet<&str> = creators.map(|(key, _)| shared_table(key).unwrap_or(key)).collect();
        let mut all = HashMap::new();
        for (key, epoch) in &epochs {
            let created_table = epoch.created_table || shared_table(key).is_some_and(|table| created.contains(table));
            all.insert(key.clone(), Checkpoint { epoch: Epoch { created_table, ..*epoch }, loaded: None });
        }
        for row in self.query("SELECT epoch, last_version, manifest, destination FROM {Targets}", params![]).await? {
            all.entry(row.text(3).unwrap_or_default()).or_default().loaded = Some(Loaded::read(&row));
        }
        Ok(all)
    }

    /// What the last load has proved, as it was stored.
    pub async fn proofs(&self, target_key: &str) -> Result<Option<String>> {
        let rows = self.query("SELECT proofs FROM {Targets} WHERE destination = ?", params![target_key]).await?;
        Ok(rows.first().and_then(|row| row.text(0)))
    }

    /// The epoch up to which no attempt has anything left to clear.
    pub async fn tidied_epoch(&self, target_key: &str) -> Result<i64> {
        let rows = self.query("SELECT tidied_epoch FROM {Targets} WHERE destination = ?", params![target_key]).await?;
        Ok(rows.first().and_then(|row| row.int(0)).unwrap_or(0))
    }

    /// Does nothing if another load has committed since the one of `epoch`.
    pub async fn note_tidied(&self, target_key: &str, epoch: i64) -> Result<()> {
        let text = "UPDATE {Targets} SET tidied_epoch = epoch WHERE destination = ? AND epoch = ?";
        self.execute(text, params![target_key, epoch]).await.map(drop)
    }

    /// Replaces the stored position, unless another load has committed since `loaded`.
    pub async fn set_back(&self, target_key: &str, loaded: &Loaded, position: Position) -> Result<()> {
        let (marks, manifest) = (to_json(&position.marks), to_json(&Manifest { position, ..loaded.manifest.clone() }));
        let text = "UPDATE {Targets} SET watermarks = ?, manifest = ? WHERE destination = ? AND epoch = ?";
        self.execute(text, params![&marks, &manifest, target_key, loaded.epoch]).await.map(drop)
    }

    /// How many milliseconds each target's last load took.
    pub async fn durations(&self) -> Result<HashMap<String, u64>> {
        let rows = self.query("SELECT destination, milliseconds FROM {Targets}", params![]).await?;
        Ok(rows.iter().filter_map(|row| Some((row.text(0)?, row.count(1)))).collect())
    }
}
