//! The target database.

use crate::control::ControlTable;
use crate::db::{Database, Right, Role, Trial, control_table};
use crate::destination::sql::{log_rights, refusals};
use crate::model::Result;
use crate::model::control::RawRow;
use crate::model::diagnosis::Checklist;
use crate::pipeline::Settings;
use crate::state::State;

/// A target whose control table could be read.
pub struct Found {
    pub database: Database,
    pub rows: Vec<RawRow>,
}

async fn sign_in(settings: &Settings) -> Result<(Database, String)> {
    let database = Database::open_as(settings.target_connector()?, Role::Existing, settings.stall).await?;
    let version = database.pool.session().await?.version().await?;
    Ok((database, version))
}

pub async fn check(list: &mut Checklist, settings: &Settings, scratch: &str) -> Option<Found> {
    let (database, version) = sign_in(settings).await.map_err(|error| list.fail("sign-in", error)).ok()?;
    list.pass("sign-in", format!("{}, {version}", database.identity()));

    // A catalog can hide a table from a login that may not read it.
    let rows = ControlTable(&database).rows().await.map_err(|error| {
        let remedy = error.remedy.clone().unwrap_or_default();
        error.remedy(format!("{remedy} The user needs SELECT on {}.", control_table()).trim_start())
    });
    let counted = rows.as_ref().map(|rows| format!("{} can be read; rows: {}", control_table(), rows.len()));
    list.note("control table", counted.map_err(Clone::clone));
    check_run_log(list, &database).await;
    for question in database.dialect.checkup().of_target {
        match async { database.pool.session().await?.ask(question).await }.await {
            Ok(()) => list.pass(question.name, question.holds),
            Err(error) => list.warn(question.name, error),
        }
    }
    try_tables(list, &database, scratch).await;
    Some(Found { rows: rows.ok()?, database })
}

async fn check_run_log(list: &mut Checklist, database: &Database) {
    let checking = async {
        let exists = State::open_existing(database).await?.is_some();
        if let Some(refusal) = refusals(database, &log_rights(exists)).await.into_iter().next() {
            return Err(refusal);
        }
        Ok(if exists { "the state tables can be written" } else { "the first run can create the state tables" })
    };
    list.note("run log", checking.await);
}

/// A login that may not create schemas can still load into those that exist, so the trials then
/// take place beside the control table.
async fn try_tables(list: &mut Checklist, database: &Database, scratch: &str) {
    let created = match refusals(database, &[Right::Create("TABLE", scratch.to_owned())]).await.pop() {
        Some(refusal) => Err(refusal),
        None => database.ensure_schema(scratch).await,
    };
    let has_own_schema = created.is_ok();
    let schema = if has_own_schema { scratch.to_owned() } else { control_table().schema };
    if let Err(error) = created {
        let cause = error.context("each TargetSchema and StagingSchema must exist already");
        let remedy =
            "Grant CREATE SCHEMA and CREATE TABLE (on PostgreSQL, CREATE on the database), or create the schemas.";
        list.warn("new schemas", cause.remedy(remedy));
        if let Some(refusal) = refusals(database, &[Right::Create("TABLE", schema.clone())]).await.pop() {
            return list.skip("trials", format!("there is no schema for scratch tables: {}", refusal.message));
        }
    } else {
        list.pass("new schemas", "a schema can be created");
    }

    let trial = Trial { database, schema, prefix: scratch.to_owned() };
    list.note("types", trial.round_trip().await.map(|count| format!("values of {count} types came back unchanged")));
    list.note("fence", trial.fence().await.map(|()| "transactions roll back, and keep a second worker out"));
    let removing = async {
        trial.drop_tables().await?;
        if has_own_schema { trial.drop_schema().await } else { Ok(()) }
    };
    let removed = removing.await.map_err(|error| error.remedy(format!("Drop all whose name starts with {scratch}.")));
    list.note("clean-up", removed.map(|()| "the scratch tables are gone"));
}
