//! A large table is compared a slice at a time. Here every limit is a ten-thousandth, so 1,000 rows are many.

use serde_json::Value as Json;

use super::{traced, verify};
use crate::support::{Site, counts, days_ago};

on_engines!(slices_of_an_integer_key_take_turns, slices_of_a_text_key_take_turns, a_growing_table_is_counted_anew);

fn run(site: &Site) -> Json {
    let mut command = site.command(&["run", "--indicator", "Daily", "--json"]);
    command.env("LAKELIFT_SHRINK", "10000");
    traced(command).0
}

fn percent(report: &Json) -> u64 {
    report["checkedPercent"].as_u64().unwrap()
}

fn take_turns(site: &Site, key: &str) {
    site.source.create("dbo.t", "id int NOT NULL, sku nvarchar(9) NOT NULL, v int NULL, modified datetime NOT NULL");
    let rows = |ids: std::ops::Range<i32>, age: &dyn Fn(i32) -> f64| {
        site.source
            .insert("dbo.t", &ids.map(|id| format!("{id}, 'k{id}', 0, {}", days_ago(age(id)))).collect::<Vec<_>>());
    };
    rows(0..1000, &|id| 1010.0 - f64::from(id));
    site.control("dbo.t", "Incremental", &[("ColumnKey", key), ("WaterfallColumn", "modified")]);
    run(site);

    // Rows in the window and just below it arrive at once, wherever their keys lie.
    rows(1000..1003, &|id| if id == 1000 { 11.5 } else { 1.0 });
    let report = run(site);
    assert_eq!((counts(&report), report["repaired"].as_u64()), ([3, 0, 0], Some(1)));
    // A slice has at least 200 of the 1,003 rows.
    assert!(percent(&report) >= 19, "{report}");

    // Any other arrives within one cycle, and what a slice finds has the whole table compared.
    site.source.execute("UPDATE {dbo.t} SET v = 1 WHERE id IN (100, 900)");
    let reports: Vec<Json> = (0..6).map(|_| run(site)).collect();
    let found: Vec<_> = reports
        .iter()
        .filter(|report| report["repaired"] != 0)
        .map(|report| (counts(report), percent(report)))
        .collect();
    assert_eq!(found, [([0, 2, 0], 100)]);
    assert!(reports.iter().filter(|report| (19..40).contains(&percent(report))).count() >= 4, "{reports:?}");

    // So does a count of rows that the window does not explain.
    rows(-50..0, &|_| 2000.0);
    let report = run(site);
    assert_eq!((counts(&report), percent(&report)), ([50, 0, 0], 100));
    assert_has!(report["warnings"], "count of rows");
    verify(site);
}

fn slices_of_an_integer_key_take_turns(site: Site) {
    take_turns(&site, "id");
}

fn slices_of_a_text_key_take_turns(site: Site) {
    take_turns(&site, "sku");
}

/// The digests count the rows of a small table, in buckets that it may have outgrown.
fn a_growing_table_is_counted_anew(site: Site) {
    site.source.create("dbo.t", "id int NOT NULL PRIMARY KEY, modified datetime NOT NULL");
    let rows = |ids: std::ops::Range<i32>| {
        site.source
            .insert("dbo.t", &ids.map(|id| format!("{id}, {}", days_ago(1010.0 - f64::from(id)))).collect::<Vec<_>>());
    };
    rows(0..100);
    site.control("dbo.t", "Incremental", &[("WaterfallColumn", "modified")]);
    run(&site);
    run(&site);
    for (ids, size) in [(100..150, "about 150 rows"), (150..1000, "about 1,000 rows")] {
        rows(ids.clone());
        let report = run(&site);
        assert_eq!((counts(&report), percent(&report)), ([ids.len() as u64, 0, 0], 100));
        assert_has!(site.lakelift(&["plan", "--indicator", "Daily"], 0), size);
    }
    assert!(percent(&run(&site)) < 100);
    verify(&site);
}
