//! What `discover`, `plan` and `verify` share: a look at both databases that takes no lease.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use futures::future::join_all;
use tokio::sync::OnceCell;

use crate::control::ControlTable;
use crate::db::{Database, Reader, Role};
use crate::destination::{self, Destination};
use crate::lake::Lake;
use crate::lock;
use crate::model::control::{ControlRow, RawRow};
use crate::model::report::Request;
use crate::model::{Error, Result};
use crate::pipeline::{Settings, Sources, no_source};
use crate::plan::select;
use crate::state::{Checkpoint, State};

/// Asks each question once, however many tables have it.
pub(super) struct Answers<T>(Mutex<HashMap<String, Arc<OnceCell<T>>>>);

impl<T> Default for Answers<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Answers<T> {
    pub(super) async fn get(&self, question: String, ask: impl Future<Output = T>) -> T {
        let answer = lock(&self.0).entry(question).or_default().clone();
        answer.get_or_init(|| ask).await.clone()
    }
}

pub struct Survey {
    pub(super) settings: Settings,
    pub target: Database,
    /// Nothing before the first run.
    pub(super) state: Option<State>,
    pub(super) lake: Lake,
    pub(super) destinations: Vec<Arc<dyn Destination>>,
    sources: Sources,
    /// Why a source cannot be reached, so that not every table waits for it.
    unreachable: Answers<Option<Error>>,
    /// See [`Self::read_ahead`].
    kept_checkpoints: OnceCell<HashMap<String, Checkpoint>>,
}

impl Survey {
    pub async fn open(settings: Settings) -> Result<Self> {
        let target = Database::open_as(settings.target_connector()?, Role::Existing, settings.stall).await?;
        Self::of(settings, target).await
    }

    pub async fn of(settings: Settings, target: Database) -> Result<Self> {
        let lake = Lake::new(settings.lake.as_deref())?;
        let state = State::open_existing(&target).await?;
        let destinations = destination::all(&target, settings.delta.as_ref());
        Ok(Self {
            settings,
            target,
            state,
            lake,
            destinations,
            sources: Sources::default(),
            unreachable: Answers::default(),
            kept_checkpoints: OnceCell::new(),
        })
    }

    /// The control rows that a request selects. An error here means that nothing can start.
    pub async fn select(&self, request: &Request) -> Result<Vec<RawRow>> {
        let rows = select::select(&ControlTable(&self.target).rows().await?, request)?;
        let needs_source = !rows.is_empty() && rows.iter().all(RawRow::needs_default_source);
        if self.settings.source.is_none() && needs_source { Err(no_source()) } else { Ok(rows) }
    }

    /// `name` is a row's `source` option.
    pub(super) async fn reader(&self, name: Option<&str>) -> Result<Reader> {
        let source = self.sources.get(&self.settings, name, &Request::default())?;
        match self.unreachable.get(source.identity(), async { source.open().await.err() }).await {
            Some(error) => Err(error),
            None => source.open().await,
        }
    }

    /// Reads all checkpoints, and the catalogs of the target and of the rows' sources, which costs less
    /// than asking for many tables in turn. What cannot be read whole is still asked table by table.
    pub(super) async fn read_ahead(&self, rows: impl Iterator<Item = &ControlRow>) {
        let names: BTreeSet<Option<&str>> = rows.map(|row| row.options.source.as_deref()).collect();
        let sources =
            names.into_iter().filter_map(|name| self.sources.get(&self.settings, name, &Request::default()).ok());
        let of_sources = join_all(sources.map(|source| async move { source.keep_catalog().await }));
        let checkpoints = async {
            if let Some(state) = &self.state {
                let _ = self.kept_checkpoints.get_or_try_init(|| state.checkpoints.all()).await;
            }
        };
        let _ = tokio::join!(of_sources, self.target.pool.keep_catalog(), checkpoints);
    }

    pub(super) fn target_key(&self, row: &RawRow) -> String {
        select::target_key(row, self.target.default_schema())
    }

    /// For each row, the error if another control row writes what it does.
    pub(super) async fn clashes(&self, rows: &[RawRow]) -> Result<Vec<Option<Error>>> {
        Ok(select::clashes(rows, &ControlTable(&self.target).rows().await?, self.target.default_schema()))
    }

    pub(super) async fn checkpoint(&self, row: &RawRow) -> Result<Checkpoint> {
        let (Some(state), key) = (&self.state, self.target_key(row)) else { return Ok(Checkpoint::default()) };
        match self.kept_checkpoints.get() {
            Some(all) => Ok(all.get(&key).cloned().unwrap_or_default()),
            None => state.checkpoints.of(&key).await,
        }
    }
}
