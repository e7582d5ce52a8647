//! Takes, renews and releases leases, and tells a live holder from a dead one.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::{Lease, LeaseStore, process};
use crate::db::session_name;
use crate::lock;
use crate::model::{Error, Result, short_hash, time};

/// Starts the names of the leases that limit the reads of a source.
pub(super) const READ_SLOT: &str = "read:";

/// The names of the leases that this process holds or is taking.
type Held = Arc<Mutex<HashSet<String>>>;

/// A name in [`Held`], until this is dropped.
struct Reserved {
    name: String,
    held: Held,
}

impl Drop for Reserved {
    fn drop(&mut self) {
        lock(&self.held).remove(&self.name);
    }
}

/// One attempt's leases.
pub struct Claim {
    pub id: String,
    leases: Mutex<Vec<Reserved>>,
}

impl Claim {
    pub fn holds(&self, name: &str) -> bool {
        lock(&self.leases).iter().any(|lease| lease.name == name)
    }
}

pub struct Leases {
    store: LeaseStore,
    duration: Duration,
    /// This process, unless others must go by the expiry alone.
    process: Option<String>,
    held: Held,
}

impl Leases {
    /// `trusts_host_name` says that no other machine goes by this one's name. The instances of a
    /// function app can all have the same.
    pub fn new(store: LeaseStore, duration: Duration, trusts_host_name: bool) -> Self {
        Self { store, duration, process: trusts_host_name.then(process::this), held: Held::default() }
    }

    fn next_expiry(&self) -> i64 {
        self.store.target.now() + self.duration.as_millis() as i64 * time::MILLISECOND
    }

    /// Whether somebody is still working under this lease.
    pub fn is_live(&self, lease: &Lease) -> bool {
        if lease.session == session_name() {
            return lock(&self.held).contains(&lease.name);
        }
        let has_died = self.process.is_some() && process::has_died(&lease.process);
        lease.expires > self.store.target.now() && !has_died
    }

    /// The leases under which somebody is working.
    pub async fn live(&self) -> Result<Vec<Lease>> {
        Ok(self.store.all().await?.into_iter().filter(|lease| self.is_live(lease)).collect())
    }

    /// The leases of which a reader of this source needs one.
    pub fn read_slots(source_identity: &str, count: u64) -> Vec<String> {
        let source = short_hash(&source_identity.to_lowercase());
        let mut slots: Vec<String> = (0..count).map(|slot| format!("{READ_SLOT}{source}:{slot}")).collect();
        fastrand::shuffle(&mut slots);
        slots
    }

    /// Takes one lease of each group, or none at all. The work then goes through [`Self::hold`].
    pub async fn claim(&self, groups: &[Vec<String>]) -> Result<Option<Claim>> {
        let known = self.store.all().await?;
        let of = |name: &str| known.iter().find(|lease| lease.name == name);
        let reserve = |name: &String| {
            let free = of(name).is_none_or(|lease| lease.session == session_name() || !self.is_live(lease));
            (free && lock(&self.held).insert(name.clone()))
                .then(|| Reserved { name: name.clone(), held: self.held.clone() })
        };
        let Some(leases) = groups.iter().map(|group| group.iter().find_map(reserve)).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let names: Vec<String> = leases.iter().map(|lease| lease.name.clone()).collect();
        let claim = Claim { id: uuid::Uuid::new_v4().simple().to_string(), leases: Mutex::new(leases) };
        for name in &names {
            let taken = self.take(name, of(name), &claim).await;
            if taken != Ok(true) {
                self.release(&claim).await;
                return taken.map(|_| None);
            }
        }
        Ok(Some(claim))
    }

    async fn take(&self, name: &str, stale: Option<&Lease>, claim: &Claim) -> Result<bool> {
        if let Some(stale) = stale {
            self.break_stale(stale).await?;
        }
        self.store.take(name, &claim.id, self.process.as_deref().unwrap_or_default(), self.next_expiry()).await
    }

    /// Removes a lease that was found stale, and ends its holder's sessions, whose locks would hold
    /// up the successor. Says false if the holder has renewed it since, and then leaves it alone.
    pub async fn break_stale(&self, lease: &Lease) -> Result<bool> {
        let removed = self.store.remove_stale(lease).await?;
        if removed
            && lease.session != session_name()
            && !lease.name.starts_with(READ_SLOT)
            && let Err(error) = self.store.evict(lease).await
        {
            tracing::debug!("a silent worker's sessions were not ended: {error}");
        }
        Ok(removed)
    }

    /// Does `work` while the claim is renewed, and then releases it. A lost lease ends the work.
    pub async fn hold<T>(&self, claim: &Claim, work: impl Future<Output = Result<T>>) -> Result<T> {
        let done = tokio::select! { done = Box::pin(work) => done, lost = self.renew_until_lost(claim) => Err(lost) };
        self.release(claim).await;
        done
    }

    /// A fault on the way is left for the next renewal.
    pub async fn renew_until_lost(&self, claim: &Claim) -> Error {
        loop {
            tokio::time::sleep(self.duration / 4).await;
            let names: Vec<String> = lock(&claim.leases).iter().map(|lease| lease.name.clone()).collect();
            for name in names {
                if self.store.renew(&name, &claim.id, self.next_expiry()).await == Ok(false) && claim.holds(&name) {
                    return Error::superseded("the lease ran out, and another worker has taken it");
                }
            }
        }
    }

    /// Lets another table read the source.
    pub async fn release_read_slots(&self, claim: &Claim) {
        self.release_where(claim, |name| name.starts_with(READ_SLOT)).await;
    }

    pub async fn release(&self, claim: &Claim) {
        self.release_where(claim, |_| true).await;
    }

    /// A lease that cannot be released runs out by itself.
    async fn release_where(&self, claim: &Claim, which: fn(&str) -> bool) {
        let released: Vec<Reserved> = lock(&claim.leases).extract_if(.., |lease| which(&lease.name)).collect();
        for lease in released {
            if let Err(error) = self.store.release(&lease.name, &claim.id).await {
                tracing::debug!("a lease was not released: {error}");
            }
        }
    }
}
