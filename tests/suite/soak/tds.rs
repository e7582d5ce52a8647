//! Connections to SQL Server that break in mid-read, in mid-comparison and in mid-bulk.

use super::proxy::{Break, Proxy};
use crate::support::{Engine, Site, counts};

#[test]
#[ignore = "needs LAKELIFT_TEST_SQLSERVER"]
fn a_cut_or_stalled_stream_of_rows_is_retried_on_sqlserver() {
    const ROWS: usize = 4000;
    // Far more packets than all of a run's statements take, so that the break falls among the rows.
    const PACKETS: u32 = 600;
    // Smaller packets can be a lease's renewal, whose loss costs no attempt.
    const ROW_PACKET_BYTES: usize = 4096;
    for (flag, engines) in
        [("--source", (Engine::SqlServer, Engine::Sqlite)), ("--target", (Engine::Sqlite, Engine::SqlServer))]
    {
        let site = Site::new(engines.0, engines.1);
        let (server, pad) = match engines.0 {
            Engine::SqlServer => (&site.source, "REPLICATE('0', 2000)"),
            _ => (&site.target, "hex(zeroblob(1000))"),
        };
        site.source.create("dbo.t", "id int NOT NULL PRIMARY KEY, v int, pad nvarchar(2000)");
        for ids in (0..ROWS).collect::<Vec<_>>().chunks(500) {
            site.source.insert("dbo.t", &ids.iter().map(|id| format!("{id}, 0, NULL")).collect::<Vec<_>>());
        }
        site.source.execute(&format!("UPDATE {{dbo.t}} SET pad = {pad}"));
        site.control("dbo.t", "Sync", &[]);
        site.run();
        let proxy = Proxy::before(&server.url, 1433, ROW_PACKET_BYTES);
        // The first check reads all rows from both sides. Without the check, every load moves them all.
        for (check, fault) in [("auto", Break::Cut), ("off", Break::Cut), ("off", Break::Stall)] {
            site.set("Options", &format!(r#"{{"check": "{check}"}}"#));
            site.source.execute("UPDATE {dbo.t} SET v = v + 1 WHERE id < 10");
            proxy.plan(vec![(PACKETS, fault)]);
            let mut run = site.command(&["run", "--indicator", "Daily", "--json", flag, &proxy.url(&server.url)]);
            let output = Site::finish(run.env("LAKELIFT_STALL_SECONDS", "10"), 0);
            let table = serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap()["tables"][0].take();
            assert_eq!((proxy.fired(), counts(&table)), (1, [0, 10, 0]), "{flag} {check} {fault:?}");
            assert!(table["attempts"].as_u64() > Some(1), "{flag} {check} {fault:?}");
        }
        assert_eq!(site.target.rows("dbo.t", "id, v"), site.source.rows("dbo.t", "id, v"));
    }
}
