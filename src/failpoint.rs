//! Named failure points at the edge of each step. Without the `failpoints` feature they are empty.
//!
//! `LAKELIFT_FAILPOINTS` is a comma list of `name=action`. Each entry acts once, the first time its
//! point is reached; `name@3=action` acts the third time. The actions are `transient`, `permanent`,
//! `abort` (the process dies), `wait` (until standard input ends) and a number of milliseconds to pause.

use crate::model::Result;

#[cfg(not(feature = "failpoints"))]
pub async fn reach(_name: &'static str) -> Result<()> {
    Ok(())
}

#[cfg(feature = "failpoints")]
pub async fn reach(name: &'static str) -> Result<()> {
    use std::collections::BTreeMap;
    use std::sync::Mutex;

    use crate::model::Error;

    static VISITS: Mutex<BTreeMap<&str, u32>> = Mutex::new(BTreeMap::new());
    let visit = *crate::lock(&VISITS).entry(name).and_modify(|visits| *visits += 1).or_insert(1);
    let setting = std::env::var("LAKELIFT_FAILPOINTS").unwrap_or_default();
    let mut entries = setting.split(',').filter_map(|entry| entry.split_once('='));
    let Some((_, action)) =
        entries.find(|(point, _)| *point == format!("{name}@{visit}") || visit == 1 && *point == name)
    else {
        return Ok(());
    };
    eprintln!("failpoint {name}: {action}");
    match (action, action.parse()) {
        ("abort", _) => std::process::exit(137),
        ("transient", _) => Err(Error::transient(format!("injected fault at {name}"))),
        ("wait", _) => {
            let _ = tokio::task::spawn_blocking(|| std::io::read_to_string(std::io::stdin())).await;
            Ok(())
        }
        (_, Ok(pause)) => {
            tokio::time::sleep(std::time::Duration::from_millis(pause)).await;
            Ok(())
        }
        _ => Err(Error::permanent(format!("injected fault at {name}"))),
    }
}

#[cfg(not(feature = "failpoints"))]
pub fn shrink(rows: u64) -> u64 {
    rows
}

/// Divides a count of rows by `LAKELIFT_SHRINK`, so that a small table is treated as a large one.
#[cfg(feature = "failpoints")]
pub fn shrink(rows: u64) -> u64 {
    rows / std::env::var("LAKELIFT_SHRINK").ok().and_then(|divisor| divisor.parse().ok()).unwrap_or(1)
}
