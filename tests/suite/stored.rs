//! State tables and landed files of each released format, which every later version must open.
//!
//! Never make a fixture again: add a folder beside it when a format changes.

use std::path::{Path, PathBuf};

use crate::support::{Site, counts};

fn copy(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in std::fs::read_dir(from).unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            copy(&entry.path(), &to.join(entry.file_name()));
        } else {
            std::fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}

on_engines!(state_tables_of_version_1_gain_their_column);

fn state_tables_of_version_1_gain_their_column(site: Site) {
    site.source.create("dbo.t", "id int NOT NULL PRIMARY KEY");
    site.control("dbo.t", "Full", &[]);
    site.run();
    site.target.execute("ALTER TABLE {meta.Lakelift_Streams} DROP COLUMN origin");
    site.target.execute("UPDATE {meta.Lakelift_Version} SET version = 1");
    site.run();
    assert_eq!(site.target.rows("meta.Lakelift_Streams", "COUNT(origin)"), ["0"]);
    assert_eq!(site.target.rows("meta.Lakelift_Version", "MAX(version)"), ["4"]);
    assert_eq!(site.target.rows("meta.Lakelift_Loads", "status"), ["Succeeded"; 2]);
}

fn fixture(format: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(format)
}

fn restored(format: &str) -> Site {
    let (site, fixture) = (Site::sqlite(), fixture(format));
    let script = |name: &str| std::fs::read_to_string(fixture.join(name)).unwrap();
    copy(&fixture.join("lake"), &site.lake());
    site.target.execute("DROP TABLE {meta.ADLS_Metadata}");
    site.target.execute(&script("target.sql"));
    site.source.execute(&script("source.sql"));
    site
}

/// A `Sync` table whose second load has committed, and has not tidied up.
#[test]
fn format_4_opens_whole() {
    let site = restored("format-4");
    site.lakelift(&["verify", "--indicator", "Daily"], 0);
    assert_eq!(counts(&site.json(&["status"], 0)["runs"][0]["tables"][0]), [1, 0, 0]);
    assert_eq!((site.target.work_tables().len(), site.files().len()), (1, 8));

    assert_eq!(counts(&site.run()), [0, 0, 0]);
    assert_eq!((site.target.work_tables().len(), site.files().len()), (0, 3));
}

/// An `Incremental` table with an archive and a Delta table. Its second load repaired one row and deleted another.
#[test]
fn format_3_opens_whole() {
    let site = restored("format-3");
    copy(&fixture("format-3").join("tables"), &site.folder.path().join("tables"));
    let verify = || site.lakelift(&["verify", "--indicator", "Daily", "--delta", "tables"], 0);
    verify();
    let runs = site.json(&["status"], 0)["runs"].take();
    assert_eq!(counts(&runs[0]["tables"][0]), [1, 1, 1]);

    site.source.execute("UPDATE {dbo.t} SET v = 30 WHERE id = 3");
    let table = site.run_with(&["--delta", "tables"], 0)["tables"][0].take();
    assert_eq!(counts(&table), [0, 1, 0]);
    verify();

    let site = restored("format-3");
    site.target.execute("DROP TABLE {dbo.t}");
    site.lakelift(&["replay", "--table", "t", "--since", runs[1]["runId"].as_str().unwrap()], 0);
    assert_eq!(site.target.rows("dbo.t", "id, v"), ["1|10", "3|3", "4|4"]);
}

/// A `CDC` table with an archive and event files, whose source has one change more than they do.
#[test]
fn format_2_opens_whole() {
    let site = restored("format-2");
    let runs = site.json(&["status"], 0)["runs"].take();
    site.target.execute("DROP TABLE {dbo.t}");
    site.lakelift(&["replay", "--table", "t", "--since", runs[1]["runId"].as_str().unwrap()], 0);
    assert_eq!(site.target.rows("dbo.t", "id, v"), ["1|1", "2|2"]);
    site.run();
    assert_eq!(site.target.rows("dbo.t", "id, v"), ["1|1", "2|2", "3|3"]);
    assert_eq!(site.files().iter().filter(|path| path.to_string_lossy().ends_with(".events.json")).count(), 2);
}

#[test]
fn format_1_opens_whole() {
    let site = restored("format-1");

    let runs = site.json(&["status"], 0)["runs"].take();
    assert_eq!((runs.as_array().unwrap().len(), counts(&runs[0]["tables"][1])), (2, [1, 0, 1]));
    assert_eq!(site.target.rows("meta.Lakelift_Loads", "status"), ["Succeeded"; 4]);

    let tables = || ["dbo.t", "dbo.parts"].map(|table| site.target.rows(table, "*"));
    let stored = tables();
    site.target.execute("DROP VIEW {dbo.t_current}; DROP TABLE {dbo.t}; DROP TABLE {dbo.parts}");
    site.lakelift(&["replay", "--table", "dbo.t", "--since", runs[1]["runId"].as_str().unwrap()], 0);
    site.lakelift(&["replay", "--table", "dbo.parts"], 0);
    // Only the version of Lakelift that wrote each row may differ.
    site.target.execute("UPDATE {dbo.t} SET meta_package_version = '0.1.0'");
    assert_eq!(tables(), stored);

    // Equal hashes show that no row is taken for a new version.
    assert_eq!(counts(&site.run_with(&["--table", "dbo.t"], 0)["tables"][0]), [0, 0, 0]);
}
