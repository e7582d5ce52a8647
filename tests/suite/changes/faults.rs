//! A fault at the edge of each step of a `CDC` pass.

use super::FILES;
use super::capture::{Cdc, assert_mirrored, brief, filed};
use crate::failpoints::{POINTS, run_failing};
use crate::support::Site;

#[test]
fn a_pass_survives_every_fault() {
    let site = Site::sqlite();
    let (cdc, mut id) = (Cdc::plain(&site, FILES), 0);
    site.run();
    for point in POINTS.into_iter().chain(["delivered"]) {
        for (action, status) in [("transient", 0), ("abort", 137)] {
            id += 1;
            cdc.commit(&[&format!("INSERT INTO {{dbo.t}} VALUES ({id}, 0)"), "UPDATE {dbo.t} SET v = v + 1"]);
            Site::finish(&mut run_failing(&site, &format!("{point}={action}")), status);
            site.run();
            assert_mirrored(&site, "dbo.t", "id, v");
        }
    }
    assert!(brief(&filed(&site)) == cdc.recorded());
}

#[test]
fn a_target_that_was_created_but_not_filled_is_copied_by_the_next_run() {
    let site = Site::sqlite();
    Cdc::plain(&site, "").commit(&["INSERT INTO {dbo.t} VALUES (1, 1)"]);
    site.run();
    site.target.execute("DROP TABLE {dbo.t}");
    Site::finish(&mut run_failing(&site, "evolved=abort"), 137);
    site.run();
    assert_mirrored(&site, "dbo.t", "id, v");
}
