//! Each destination's epoch, and what was last loaded into it.

use std::collections::HashMap;

use super::{Commit, State, Task, params};
use crate::db::{Param, Session};
use crate::model::manifest::{Manifest, Position, to_json};
use crate::model::report::Counts;
use crate::model::{Error, Result, clip};

#[derive(Clone, Copy, Debug, Default)]
pub struct Epoch {
    pub number: i64,
    /// Lakelift created the target table.
    pub created_table: bool,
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

/// What commits together with a table's rows.
pub struct Completion<'a> {
    pub task: &'a Task,
    pub claim: &'a str,
    pub epoch: i64,
    pub manifest: &'a Manifest,
    pub version: i64,
    /// Where the file was published.
    pub file: &'a str,
    pub ddl: &'a [String],
    pub warnings: &'a [String],
    pub started: i64,
}

/// A list for the run log; NULL when it is empty.
pub(super) fn json_list(items: &[String]) -> Param {
    Some(to_json(&items)).filter(|_| !items.is_empty()).as_deref().into()
}

impl State {
    pub async fn epoch(&self, destination: &str) -> Result<Option<Epoch>> {
        let rows =
            self.query("SELECT epoch, created_table FROM {Epochs} WHERE destination = ?", params![destination]).await?;
        Ok(rows.first().map(|row| Epoch { number: row.int(0).unwrap_or(0), created_table: row.flag(1) }))
    }

    /// Raises the epoch, after any transaction under the old one has ended. Gives nothing if
    /// somebody else raised it meanwhile.
    pub async fn raise_epoch(&self, destination: &str) -> Result<Option<Epoch>> {
        let Some(epoch) = self.epoch(destination).await? else {
            let text = "INSERT INTO {Epochs} (destination, epoch, created_table) SELECT ?, 1, 0 \
                        WHERE NOT EXISTS (SELECT 1 FROM {Epochs} WHERE destination = ?)";
            return Ok(self
                .insert(text, params![destination, destination])
                .await?
                .then_some(Epoch { number: 1, created_table: false }));
        };
        let text = "UPDATE {Epochs} SET epoch = epoch + 1 WHERE destination = ? AND epoch = ?";
        let raised = self.execute(text, params![destination, epoch.number]).await? > 0;
        Ok(raised.then_some(Epoch { number: epoch.number + 1, ..epoch }))
    }

    /// Fails unless the epoch is still this claim's.
    pub async fn check_epoch(&self, destination: &str, mine: i64) -> Result<()> {
        self.epoch(destination).await?.filter(|epoch| epoch.number == mine).map(drop).ok_or_else(Error::taken_over)
    }

    /// Called before the table is created, so that a crash cannot make it look like somebody else's.
    pub async fn note_created(&self, destination: &str) -> Result<()> {
        self.execute("UPDATE {Epochs} SET created_table = 1 WHERE destination = ?", params![destination])
            .await
            .map(drop)
    }

    pub async fn loaded(&self, destination: &str) -> Result<Option<Loaded>> {
        let rows = self
            .query("SELECT epoch, last_version, manifest FROM {Targets} WHERE destination = ?", params![destination])
            .await?;
        let Some(row) = rows.first() else { return Ok(None) };
        // Without its manifest a target is read in full, which is always safe.
        let manifest = row.text(2).and_then(|text| Manifest::parse(&text).ok()).unwrap_or_default();
        Ok(Some(Loaded { epoch: row.int(0).unwrap_or(0), version: row.int(1).unwrap_or(0), manifest }))
    }

    /// Replaces the stored position, unless another load has committed since `loaded`.
    pub async fn set_back(&self, destination: &str, loaded: &Loaded, position: Position) -> Result<()> {
        let (marks, manifest) = (to_json(&position.marks), to_json(&Manifest { position, ..loaded.manifest.clone() }));
        let text = "UPDATE {Targets} SET watermarks = ?, manifest = ? WHERE destination = ? AND epoch = ?";
        self.execute(text, params![&marks, &manifest, destination, loaded.epoch]).await.map(drop)
    }

    /// How many milliseconds each destination's last load took.
    pub async fn durations(&self) -> Result<HashMap<String, u64>> {
        let rows = self.query("SELECT destination, milliseconds FROM {Targets}", params![]).await?;
        Ok(rows.iter().filter_map(|row| Some((row.text(0)?, row.count(1)))).collect())
    }

    /// The applying transaction's first statement. Its lock makes any later claim wait.
    pub(in crate::db) async fn fence(&self, session: &mut Session, commit: &Commit<'_>) -> Result<()> {
        let (destination, epoch) = commit.claim();
        let text = "UPDATE {Epochs} SET epoch = epoch WHERE destination = ? AND epoch = ?";
        let held = session.execute(&self.sql(text, params![destination, epoch])).await? > 0;
        held.then_some(()).ok_or_else(Error::taken_over)
    }

    /// Records a task's success, and what it has loaded.
    pub(super) async fn complete(&self, session: &mut Session, done: &Completion<'_>, counts: Counts) -> Result<()> {
        let Completion { task, manifest, .. } = done;
        let milliseconds = (self.target.now() - done.started).max(0) / crate::model::time::MILLISECOND;
        let hash = manifest.files.first().filter(|_| manifest.files.len() == 1).map(|file| file.hash.as_str());
        let text = "UPDATE {Tasks} SET status = 'Succeeded', ended_at = ?, milliseconds = ?, rows_read = ?, rows_inserted = ?, \
                    rows_updated = ?, rows_deleted = ?, source_system = ?, window_start = ?, file_path = ?, file_hash = ?, \
                    load_id = ?, ddl = ?, warnings = ?, manifest = NULL, error = NULL, remedy = NULL \
                    WHERE run_id = ? AND task_no = ? AND claim_id = ? AND status = 'Running'";
        let mut values =
            params![self.now(), milliseconds, manifest.rows(), counts.inserted, counts.updated, counts.deleted];
        values.extend(params![clip(&manifest.system, 450), manifest.window.as_deref(), done.file, hash, &manifest.id]);
        values.extend(params![json_list(done.ddl), json_list(done.warnings), &task.run, task.number, done.claim]);
        if session.execute(&self.sql(text, values)).await? == 0 {
            return Err(Error::taken_over());
        }

        let (name, marks) = (task.label(), to_json(&manifest.position.marks));
        let mut values =
            params![clip(&name, 450), done.epoch, done.version, &task.run, self.now(), milliseconds, &marks];
        values.extend(params![&to_json(manifest), &task.destination]);
        let update = "UPDATE {Targets} SET name = ?, epoch = ?, last_version = ?, run_id = ?, loaded_at = ?, milliseconds = ?, \
                      watermarks = ?, manifest = ? WHERE destination = ?";
        if session.execute(&self.sql(update, values.clone())).await? == 0 {
            let insert = "INSERT INTO {Targets} (name, epoch, last_version, run_id, loaded_at, milliseconds, watermarks, \
                          manifest, destination) SELECT ?, ?, ?, ?, ?, ?, ?, ?, ?";
            session.execute(&self.sql(insert, values)).await?;
        }
        Ok(())
    }
}
