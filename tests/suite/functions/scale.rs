//! Many tables through four workers, with everything going wrong. `LAKELIFT_TEST_TABLES` sets how many.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::azurite::Azurite;
use super::daily;
use super::process::{Process, Server, serve};
use crate::support::{Db, Engine, Site, wait_for};

const READ_LIMIT: usize = 3;
const QUEUES: [&str; 2] = ["lakelift-full", "lakelift-incremental"];

/// Each read naps, which shows it in `pg_stat_activity`. Each target notes who writes to it.
fn make_tables(site: &Site, tables: usize) {
    site.source.create("dbo.base", "id int, modified datetime");
    site.source.execute("INSERT INTO dbo.base SELECT g, '2020-01-01' FROM generate_series(1, 20) g");
    site.source.execute(
        "CREATE FUNCTION nap() RETURNS bool LANGUAGE plpgsql AS $$BEGIN PERFORM pg_sleep(0.1); RETURN true; END$$",
    );
    site.target.create("dbo.writes", "name text, transaction bigint");
    site.target.execute(
        "CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS \
         $$BEGIN INSERT INTO dbo.writes VALUES (TG_TABLE_NAME, txid_current()); RETURN NULL; END$$",
    );
    for number in 0..tables {
        let table = format!("dbo.t{number}");
        site.source
            .execute(&format!("CREATE VIEW {table} AS SELECT *, {number} AS n FROM dbo.base WHERE (SELECT nap())"));
        site.target.execute(&format!(
            "CREATE TABLE {table} (id int, modified timestamp, n int); \
             CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE OR TRUNCATE ON {table} EXECUTE FUNCTION note()"
        ));
        let incremental = [("ColumnKey", "id"), ("WaterfallColumn", "modified")];
        let (load_type, fields) = if number % 2 == 0 { ("Full", &[][..]) } else { ("Incremental", &incremental[..]) };
        site.control(&table, load_type, fields);
    }
}

/// Of a fifth of the messages, drops some and doubles the others.
fn disturb(azurite: &Azurite, tables: usize) {
    for queue in QUEUES {
        let taken = Vec::from_iter((0..tables.div_ceil(100)).flat_map(|_| azurite.receive(queue, 10)));
        for pair in taken.chunks_exact(2) {
            azurite.delete(&pair[0]);
            azurite.show(&pair[1]);
            azurite.send(queue, &pair[1].text);
        }
    }
}

/// Freezes the worker in the middle of a load, and returns a query for how many of its tables are not done.
fn freeze(worker: &Process, target: &Db) -> String {
    let held = format!(
        "SELECT task_no FROM {{meta.Lakelift_Tasks}} t JOIN {{meta.Lakelift_Leases}} l ON l.claim_id = t.claim_id \
         WHERE t.status = 'Running' AND l.process LIKE '{} %'",
        worker.child.id()
    );
    let numbers = wait_for("a load to interrupt", || {
        target.query(&held).pop()?;
        worker.signal("STOP");
        // What it had already sent takes effect meanwhile.
        std::thread::sleep(Duration::from_millis(300));
        Some(target.query(&held)).filter(|numbers| !numbers.is_empty()).or_else(|| {
            worker.signal("CONT");
            None
        })
    });
    format!(
        "SELECT count(*) FROM {{meta.Lakelift_Tasks}} WHERE status <> 'Succeeded' AND task_no IN ({})",
        numbers.join(", ")
    )
}

fn most_reads(source: &Db, ended: &AtomicBool) -> usize {
    let reads = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";
    let mut most = 0;
    while !ended.load(Ordering::Relaxed) {
        most = most.max(source.query(reads).len());
        std::thread::sleep(Duration::from_millis(40));
    }
    most
}

#[test]
#[ignore = "needs LAKELIFT_TEST_AZURITE and LAKELIFT_TEST_POSTGRES"]
fn each_table_is_applied_once_whatever_befalls_messages_and_workers_on_azurite_on_postgres() {
    static ENDED: AtomicBool = AtomicBool::new(false);
    let tables: usize = std::env::var("LAKELIFT_TEST_TABLES").map_or(100, |count| count.parse().unwrap());
    let (site, azurite) = (Site::new(Engine::Postgres, Engine::Postgres), Azurite::start());
    make_tables(&site, tables);
    let limits = [("LAKELIFT_MAX_PARALLEL", READ_LIMIT.to_string()), ("LAKELIFT_LEASE_SECONDS", "8".to_owned())];
    let server = Server::start(azurite.queued(&mut serve(&site)).env("LAKELIFT_LEASE_SECONDS", "60"));
    let run = server.launch(&daily());
    wait_for("a message a table", || {
        (QUEUES.map(|queue| azurite.length(queue)).iter().sum::<usize>() >= tables).then_some(())
    });
    disturb(&azurite, tables);

    let source = site.source.again();
    let watcher = std::thread::spawn(move || most_reads(&source, &ENDED));
    let worker =
        || Process::start(azurite.queued(&mut site.command(&["worker", "--parallel", "2"])).envs(limits.clone()));
    let [mut killed, frozen] = [worker(), worker()];
    let left_by_frozen = freeze(&frozen, &site.target);
    freeze(&killed, &site.target);
    killed.kill();
    let others = [worker(), worker()];
    wait_for("the frozen worker's tables", || {
        std::thread::sleep(Duration::from_millis(200));
        (site.target.query(&left_by_frozen) == ["0"]).then_some(())
    });
    // A worker that wakes may start a read before it finds that its slot is gone.
    ENDED.store(true, Ordering::Relaxed);
    let most = watcher.join().unwrap();
    assert!((2..=READ_LIMIT).contains(&most), "{most} reads at once");
    frozen.signal("CONT");

    let open = "SELECT count(*) FROM {meta.Lakelift_Tasks} WHERE status IN ('Pending', 'Running')";
    let mut left = site.target.query(open);
    while left != ["0"] {
        std::thread::sleep(Duration::from_secs(1));
        left = wait_for("progress", || Some(site.target.query(open)).filter(|now| *now != left));
    }
    assert_eq!(run.follow().expect(200).json()["tables"].as_array().unwrap().len(), tables);
    let mut log = [server.process.lines(), killed.lines()].concat();
    for mut worker in others.into_iter().chain([frozen]) {
        worker.signal("TERM");
        let status = worker.child.wait().unwrap();
        assert!(status.success(), "{status} after {:?}", worker.lines().last());
        log.extend(worker.lines());
    }

    let written = "SELECT count(DISTINCT name), count(DISTINCT (name, transaction)) FROM dbo.writes";
    assert_eq!(site.target.query(written), [format!("{tables}|{tables}")]);
    for number in 0..tables {
        assert_eq!(
            site.target.rows(&format!("dbo.t{number}"), "count(*), sum(id), max(n)"),
            [format!("20|210|{number}")]
        );
    }
    assert_eq!(site.target.work_tables(), [""; 0]);
    assert_eq!(log.iter().filter(|line| line.contains("run_ended")).count(), 1);
    let spared = site.target.query("SELECT task_no FROM {meta.Lakelift_Tasks} WHERE attempts = 1").len();
    assert!(spared * 4 >= tables * 3, "messages that were only waiting have cost attempts: {spared} had none lost");
    println!(
        "tables by attempts: {:?}",
        site.target.query("SELECT attempts, count(*) FROM {meta.Lakelift_Tasks} GROUP BY 1 ORDER BY 1")
    );
}
