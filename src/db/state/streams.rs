//! How far each output of a change stream has come, and the changes of each minute.

use super::tasks::cause;
use super::{Completion, State, Task, params};
use crate::db::{Param, Session, Sql};
use crate::model::manifest::{Extent, Manifest, to_json};
use crate::model::report::Counts;
use crate::model::{Error, Result, clip, time};

/// How long the counts of a minute are kept.
const KEPT: i64 = 90 * time::DAY;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    Target,
    Files,
    Hub,
}

impl Output {
    pub fn name(self) -> &'static str {
        match self {
            Self::Target => "target",
            Self::Files => "files",
            Self::Hub => "hub",
        }
    }
}

/// One output of one table.
#[derive(Clone, Debug)]
pub struct Stream {
    pub destination: String,
    pub output: Output,
    pub name: String,
    /// The first of a table's outputs counts its changes by the minute.
    pub leads: bool,
    /// For an event output, a hash of the source table, of its columns and of where the events go.
    pub origin: String,
}

/// Changes as the source made them; an update counts once.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub counts: Counts,
    /// When the oldest of them committed, by this machine's clock.
    pub oldest: Option<i64>,
}

impl Tally {
    pub fn changes(&self) -> u64 {
        self.counts.inserted + self.counts.updated + self.counts.deleted
    }

    pub fn add(&mut self, more: Self) {
        self.counts.inserted += more.counts.inserted;
        self.counts.updated += more.counts.updated;
        self.counts.deleted += more.counts.deleted;
        self.oldest = self.oldest.or(more.oldest);
    }
}

/// What a pass over a table's changes adds to its completion.
#[derive(Clone, Debug, Default)]
pub struct Pass {
    /// Nothing for a land-only row.
    pub stream: Option<Stream>,
    /// Nothing where only the target's own counts are known.
    pub tally: Option<Tally>,
    /// Why an event output failed. The rows commit all the same, and the task fails.
    pub fault: Option<Error>,
}

/// What commits together with a table's rows.
pub enum Commit<'a> {
    Task(Completion<'a>, Option<&'a Pass>),
    /// A batch of a live stream, which has no task. The manifest is the last pass's, with a later position.
    Batch {
        stream: &'a Stream,
        epoch: i64,
        manifest: &'a Manifest,
        tally: Tally,
    },
}

impl Commit<'_> {
    /// The destination, and the epoch under which it may be written.
    pub(super) fn claim(&self) -> (&str, i64) {
        match self {
            Self::Task(done, _) => (&done.task.destination, done.epoch),
            Self::Batch { stream, epoch, .. } => (&stream.destination, *epoch),
        }
    }
}

fn position_of(manifest: &Manifest) -> &str {
    manifest.position.marks.values().next().map_or("", String::as_str)
}

impl State {
    /// The applying transaction's last statements.
    pub(in crate::db) async fn commit(&self, session: &mut Session, commit: &Commit<'_>, counts: Counts) -> Result<()> {
        match commit {
            Commit::Task(done, pass) => {
                self.complete(session, done, counts).await?;
                let Some(Pass { stream, tally, fault }) = pass else { return Ok(()) };
                if let Some(stream) = stream {
                    let counts = if done.manifest.extent == Extent::Changes { counts } else { Counts::default() };
                    let tally = tally.unwrap_or(Tally { counts, oldest: None });
                    self.advance(session, stream, position_of(done.manifest), tally).await?;
                }
                if let Some(fault) = fault {
                    session.execute(&self.failing(done.task, fault)).await?;
                }
                Ok(())
            }
            Commit::Batch { stream, epoch, manifest, tally } => {
                let text =
                    "UPDATE {Targets} SET epoch = ?, loaded_at = ?, watermarks = ?, manifest = ? WHERE destination = ?";
                let (marks, whole) = (to_json(&manifest.position.marks), to_json(manifest));
                let values = params![*epoch, self.now(), &marks, &whole, &stream.destination];
                if session.execute(&self.sql(text, values)).await? == 0 {
                    return Err(Error::transient("the target's position has been removed from the state tables"));
                }
                self.advance(session, stream, position_of(manifest), *tally).await
            }
        }
    }

    fn failing(&self, task: &Task, fault: &Error) -> Sql {
        let text = "UPDATE {Tasks} SET status = 'Failed', error = ?, remedy = ? WHERE run_id = ? AND task_no = ?";
        let [message, remedy] = cause(Some(fault));
        self.sql(text, params![message, remedy, &task.run, task.number])
    }

    /// Fails a task for an event output that outlasted the load, and opens its run again.
    pub async fn fail_loaded(&self, task: &Task, fault: &Error) -> Result<()> {
        self.target.pool.writer().await?.execute(&self.failing(task, fault)).await?;
        let text = "UPDATE {Runs} SET status = 'Running' WHERE run_id = ? AND status = 'Succeeded'";
        self.execute(text, params![&task.run]).await.map(drop)
    }

    /// An event output's own position, or a later one that it stored under another `TargetTable`.
    pub async fn stream_position(&self, stream: &Stream) -> Result<Option<String>> {
        let text = r#"SELECT "position" FROM {Streams} WHERE (destination = ? OR origin = ?) AND "output" = ?
            AND "position" IS NOT NULL ORDER BY checked_at"#;
        Ok(self
            .query(text, params![&stream.destination, &stream.origin, stream.output.name()])
            .await?
            .pop()
            .and_then(|row| row.text(0)))
    }

    /// Stores the position of an event output, which has delivered `tally` since the last call.
    pub async fn note_delivered(&self, stream: &Stream, position: &str, tally: Tally) -> Result<()> {
        let mut session = self.target.pool.writer().await?;
        session.begin().await?;
        self.advance(&mut session, stream, position, tally).await?;
        session.commit().await
    }

    pub async fn note_stream_error(&self, stream: &Stream, error: &Error) -> Result<()> {
        let [message, remedy] = cause(Some(error));
        let mut session = self.target.pool.writer().await?;
        self.update_stream(&mut session, stream, "error = ?, remedy = ?", vec![message, remedy]).await
    }

    /// Only the holder of a table's lease writes its rows, so nobody else inserts them meanwhile.
    async fn update_stream(&self, session: &mut Session, stream: &Stream, set: &str, values: Vec<Param>) -> Result<()> {
        let key = params![&stream.destination, stream.output.name()];
        let text =
            format!(r#"UPDATE {{Streams}} SET {set}, name = ?, checked_at = ? WHERE destination = ? AND "output" = ?"#);
        let update = self.sql(&text, [values, params![clip(&stream.name, 450), self.now()], key.clone()].concat());
        if session.execute(&update).await? == 0 {
            let insert =
                r#"INSERT INTO {Streams} (destination, "output", changes, lag_milliseconds) SELECT ?, ?, 0, 0"#;
            session.execute(&self.sql(insert, key)).await?;
            session.execute(&update).await?;
        }
        Ok(())
    }

    async fn advance(&self, session: &mut Session, stream: &Stream, position: &str, tally: Tally) -> Result<()> {
        let lag = tally.oldest.map_or(0, |oldest| time::now().saturating_sub(oldest).max(0) / time::MILLISECOND);
        let set =
            r#""position" = ?, origin = ?, changes = changes + ?, lag_milliseconds = ?, error = NULL, remedy = NULL"#;
        self.update_stream(session, stream, set, params![position, &stream.origin, tally.changes(), lag]).await?;
        if !stream.leads || tally.changes() == 0 {
            return Ok(());
        }
        let (minute, Counts { inserted, updated, deleted }) =
            (self.target.now() / time::MINUTE * time::MINUTE, tally.counts);
        let (counts, key) =
            (params![inserted, updated, deleted, lag], params![&stream.destination, Param::time(minute)]);
        let update = r#"UPDATE {Changes} SET inserts = inserts + ?, updates = updates + ?, deletes = deletes + ?,
            lag_milliseconds = CASE WHEN lag_milliseconds < ? THEN ? ELSE lag_milliseconds END
            WHERE destination = ? AND "minute" = ?"#;
        if session.execute(&self.sql(update, [counts.clone(), params![lag], key.clone()].concat())).await? == 0 {
            let insert = r#"INSERT INTO {Changes} (inserts, updates, deletes, lag_milliseconds, destination, "minute", name)
                SELECT ?, ?, ?, ?, ?, ?, ?"#;
            session.execute(&self.sql(insert, [counts, key, params![clip(&stream.name, 450)]].concat())).await?;
            let expire = r#"DELETE FROM {Changes} WHERE destination = ? AND "minute" < ?"#;
            session.execute(&self.sql(expire, params![&stream.destination, Param::time(minute - KEPT)])).await?;
        }
        Ok(())
    }
}
