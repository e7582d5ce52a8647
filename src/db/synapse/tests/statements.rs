//! What a pool is sent, and what is refused before anything is.

use std::sync::Arc;

use async_trait::async_trait;

use super::stand_in::{STORAGE, StandIn, assert_allowed};
use crate::control::ControlTable;
use crate::db::contract::{batches, rows_of};
use crate::db::sql::tests::{Script, control_row, loads, plan, shape, shown, two_loads, whole};
use crate::db::sqlserver::{Size, described};
use crate::db::synapse::copy::url;
use crate::db::synapse::dialect::SYNAPSE;
use crate::db::{Batches, Connector, CopySource, Role, WriteDialect};
use crate::destination::sql::SqlDestination;
use crate::destination::{Delivery, Destination, Feed};
use crate::model::manifest::{Manifest, Shape};
use crate::model::placement::Index;
use crate::model::report::Status;
use crate::model::{Column, DataType, Error, Result, Value};
use crate::state::{Commit, Completion, Fence, Lease, NewTask, Part, Run, State, Task};

#[test]
fn each_way_to_apply_rows() {
    insta::assert_snapshot!(shown(&loads(&SYNAPSE), assert_allowed));
}

#[test]
fn new_tables_are_placed_as_the_options_say() {
    let by_name = Shape { key: vec!["Name".into()], ..shape() };
    let mut long = shape();
    long.columns[1] = Column::new("Name", DataType::TEXT);
    let cases = [
        ("Full", r#"{"distribution": "REPLICATE", "index": "heap"}"#, shape()),
        ("Full", r#"{"distribution": "round_robin", "index": "clustered"}"#, shape()),
        ("Full", r#"{"distribution": "hash(id)"}"#, long),
        ("Incremental", r#"{"distribution": "HASH ( [Name] )", "index": "columnstore"}"#, by_name),
    ];
    let script = cases.map(|(load_type, options, shape)| {
        (options.to_owned(), two_loads(&SYNAPSE, &control_row("Item", load_type, options), &shape, &whole()))
    });
    insta::assert_snapshot!(shown(&script.into(), assert_allowed));
}

#[test]
fn what_a_pool_cannot_do_is_refused() {
    let with = |at: usize, data_type| {
        let mut shape = shape();
        shape.columns[at] = Column::new(&shape.columns[at].name, data_type);
        shape
    };
    let mut wide = shape();
    wide.columns.extend((0..1022).map(|at| Column::new(format!("c{at}"), DataType::Bool)));
    let hashed = control_row("Item", "Full", r#"{"distribution": "hash(Id)"}"#);
    let mut existing = plan(&SYNAPSE, &hashed, &shape(), None).unwrap().table;
    existing.placement.index = Some(Index::Columnstore);
    for (options, shape, exists, wanted) in [
        (r#"{"schemaDrift": "recreate"}"#, shape(), false, "schemaDrift: recreate needs"),
        (r#"{"index": "columnstore"}"#, with(1, DataType::Xml), false, "column Name is nvarchar(max)"),
        (r#"{"index": "clustered"}"#, Shape { key: Vec::new(), ..shape() }, false, "Fill in ColumnKey"),
        (r#"{"distribution": "hash(Nam)"}"#, shape(), false, "Did you mean Name?"),
        (r#"{"distribution": "hash(Name)"}"#, with(1, DataType::BINARY), false, "which is varbinary(max)"),
        ("", wide, false, "would have 1025 columns"),
        ("", with(0, DataType::Int64), true, "a distribution column cannot be altered"),
        ("", with(1, DataType::TEXT), true, "the columnstore index of shop.Item cannot hold"),
    ] {
        let row = control_row("Item", "Full", options);
        let error = plan(&SYNAPSE, &row, &shape, exists.then(|| existing.clone())).unwrap_err();
        assert!(error.to_string().contains(wanted), "{error}");
    }
}

#[test]
fn types_that_a_pool_lacks_become_text_or_bytes() {
    for (base, expected) in [
        ("xml text ntext json sql_variant", "varchar(max)"),
        ("image geography geometry", "varbinary(max)"),
        ("hierarchyid", "nvarchar(4000)"),
        ("rowversion", "binary(8)"),
        ("numeric", "numeric(9,2)"),
    ] {
        for base in base.split(' ') {
            let (data_type, declared) = described(base, Size { precision: 9, scale: 2, ..Size::default() });
            let stored = SYNAPSE.stored(&Column { declared, ..Column::new("c", data_type) }, "sqlserver", false);
            let national = if expected == "varchar(max)" && base != "text" { "n" } else { "" };
            assert_eq!(stored.unwrap().declared, format!("{national}{expected}"), "{base}");
        }
    }
    let (data_type, _) = described("varchar", Size { length: Some(5), ..Size::default() });
    let ebcdic = Column { collation: Some("SQL_EBCDIC1141_CP1_CS_AS".into()), ..Column::new("c", data_type) };
    assert_eq!(SYNAPSE.definition(&SYNAPSE.stored(&ebcdic, "sqlserver", false).unwrap()), "\"c\" nvarchar(5) NULL");
}

#[test]
fn the_pool_is_sent_only_to_plain_paths_in_azure_storage() {
    for address in
        ["abfss://raw@lake.dfs.core.windows.net/a/b.parquet", "https://lake.blob.core.windows.net/raw/a/b.parquet"]
    {
        assert_eq!(url(address), Some(format!("{STORAGE}/raw/a/b.parquet")));
    }
    let elsewhere = ["/data/a.parquet", "http://127.0.0.1:10000/lake/a", "https://lake.dfs.core.windows.net.invalid/a"];
    let unplain = ["it's", "a*", "a b", "a?b", "a%20b", "a\\b", "ä"].map(|name| format!("{STORAGE}/raw/{name}"));
    for address in elsewhere.into_iter().chain(unplain.iter().map(String::as_str)) {
        assert_eq!(url(address), None, "{address}");
    }
}

#[tokio::test]
async fn a_pool_that_reads_uncommitted_rows_is_refused() {
    let mut pool = StandIn::new(&SYNAPSE, None);
    pool.answers[0].1[1] = Value::Bool(false);
    let error = pool.connect(Role::Target).await.err().unwrap();
    assert!(error.to_string().ends_with("ALTER DATABASE \"pool\" SET READ_COMMITTED_SNAPSHOT ON"), "{error}");
}

struct Files(&'static str);

#[async_trait]
impl CopySource for Files {
    fn addresses(&self) -> Vec<String> {
        vec![format!("{STORAGE}/raw/{}", self.0)]
    }

    fn spare_address(&self) -> String {
        format!("{STORAGE}/raw/spare.parquet")
    }

    async fn put_spare(&self, _: &[Column], mut batches: Batches) -> Result<()> {
        while batches.recv().await.transpose()?.is_some() {}
        Ok(())
    }

    async fn remove_spare(&self) -> Result<()> {
        Ok(())
    }
}

/// Stages the row (7, 'abc', `last`), and gives what the pool was sent.
async fn copied(file: &'static str, data_type: DataType, last: &str) -> Result<Vec<crate::db::Sql>> {
    let (mut pool, mut shape) = (StandIn::new(&SYNAPSE, None), shape());
    shape.columns[2] = Column::new("Last", data_type);
    let text_bytes = if data_type.is_dated() { 2 * last.len() as i64 } else { 0 };
    pool.answers.push(("#lakelift_copy", [1, 1, 0, 1, 6, 1, text_bytes].map(Value::Int).into()));
    let load = plan(&SYNAPSE, &control_row("Item", "Full", ""), &shape, None)?;
    let rows = batches(&shape.columns, &rows_of(&shape.columns, &[["7", "abc", last]]));
    let feed = Feed { copy_source: Some(Arc::new(Files(file))), ..Feed::from_batches(shape.columns, rows) };
    let target = pool.target().await;
    pool.sent();
    SqlDestination::new(target).stage_part(&Delivery::new(load, feed), "").await.map(|_| pool.sent())
}

#[tokio::test]
async fn staging_by_copy() {
    let mut script = Script::new();
    for (title, file, data_type, last) in [
        ("the landed file as it is", "Item.parquet", DataType::Money, "1.5"),
        ("a file whose name COPY passes over", "_keys.parquet", DataType::UInt8, "200"),
        ("a file with times", "Item.parquet", DataType::DateTime, "2024-02-29 01:02:03.997"),
    ] {
        script.push((title.to_owned(), copied(file, data_type, last).await.unwrap()));
    }
    insta::assert_snapshot!(shown(&script, assert_allowed));
    let error = copied("Item.parquet", DataType::Float64, "NaN").await.unwrap_err();
    assert!(error.message.contains("Last") && error.message.contains("cannot hold NaN"), "{error}");
}

#[tokio::test]
async fn the_state_store() -> Result<()> {
    let mut pool = StandIn::new(&SYNAPSE, None);
    pool.answers.push(("dm_pdw_exec_sessions", vec!["SID7".into()]));
    let (target, mut script) = (pool.target().await, Script::new());
    let mut note = |title: &str| script.push((title.to_owned(), pool.sent()));
    ControlTable(&target).init().await?;
    note("connecting, and the control table");

    let state = State::open(&target).await?;
    // The others have been checked too, but would only repeat this one.
    crate::lock(&pool.log).retain(|sql| sql.text.contains("Lakelift_Epochs") || sql.text.starts_with("INSERT"));
    note("a state table");

    let (id, row, error) = (String::from("r"), control_row("Item", "Full", ""), Error::permanent("no"));
    let (token, caller, request, status) = (id.clone(), id.clone(), Default::default(), Status::Running);
    let run = Run {
        id: id.clone(),
        token,
        caller,
        request,
        queued: true,
        status,
        started: 0,
        ended: None,
        disabled: Vec::new(),
    };
    let new = |error| NewTask { unit: 0, target_key: id.clone(), row: row.clone(), after: Vec::new(), error };
    state.runs.add_run(&run, &[new(None), new(Some(error.clone()))]).await?;
    state.runs.latest(5).await?;
    state.reports.report(&run).await?;
    state.runs.stop_tasks(&id, Status::Cancelled, &error).await?;
    state.runs.end_run_if_done(&id).await?;
    note("runs");

    state.leases.take(&id, &id, &id, 0).await?;
    state.leases.renew(&id, &id, 0).await?;
    state
        .leases
        .evict(&Lease { name: id.clone(), claim: id.clone(), session: id.clone(), process: id.clone(), expires: 0 })
        .await?;
    state.leases.release(&id, &id).await?;
    state.checkpoints.raise_epoch(&id).await?;
    state.checkpoints.note_tidied(&id, 1).await?;
    note("leases and epochs");

    let part = Part { load: id.clone(), number: 0, attempts: 0, bounds: id.clone(), result: None };
    state.checkpoints.add_parts(&id, &id, &[id.clone(), id.clone()]).await?;
    state.checkpoints.claim_part(&id, &part).await?;
    state.checkpoints.finish_part(&id, &part, &id).await?;
    state.checkpoints.remove_parts(&id, &id).await?;
    note("parts");

    let (task, manifest) = (&Task::default(), &Manifest::default());
    state.runs.claim_task(task, &id).await?;
    state.runs.note_landed(task, &id, manifest).await?;
    state.runs.put_back(task, &id, None).await?;
    state.runs.fail_task(task, &id, &error, 0).await?;
    let completion = Completion {
        task,
        claim: &id,
        epoch: 1,
        manifest,
        version: 0,
        file: "",
        ddl: &[],
        warnings: &[],
        proofs: None,
        awaits_events: false,
        started: 0,
    };
    let mut transaction =
        Fence { checkpoints: state.checkpoints.clone(), target_key: id.clone(), epoch: 1 }.begin().await?;
    state.checkpoints.commit(&mut transaction, &Commit::Task(completion, None), Default::default()).await?;
    transaction.commit().await?;
    note("tasks, and the fence");
    insta::assert_snapshot!(shown(&script, assert_allowed));
    Ok(())
}
