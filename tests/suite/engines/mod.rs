//! What each engine does in its own way, from the command line.

mod join_plans;
mod pooler;
mod snapshots;
mod text_forms;
mod widening;

use crate::support::Site;

#[track_caller]
fn verify(site: &Site) {
    site.lakelift(&["verify", "--indicator", "Daily"], 0);
}
