//! A database's catalog as it was at one moment, for a command that only looks.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;

use super::Row;
use crate::lock;
use crate::model::{Table, TableName, same_name};

pub struct KeptCatalog {
    tables: BTreeMap<TableName, Table>,
    /// By their folded spelling. They include what `tables` leaves out, such as partitions and synonyms.
    names: Option<HashMap<String, Vec<TableName>>>,
    /// The results of [`super::Session::server_status`], by the text of the query.
    statuses: Mutex<HashMap<&'static str, Vec<Row>>>,
}

impl KeptCatalog {
    pub fn new(tables: Vec<Table>, names: Option<Vec<TableName>>) -> Self {
        let names = names.map(|names| {
            let mut spellings = HashMap::<String, Vec<TableName>>::new();
            for name in names {
                spellings.entry(name.folded()).or_default().push(name);
            }
            spellings
        });
        let tables = tables.into_iter().map(|table| (table.name.clone(), table)).collect();
        Self { tables, names, statuses: Mutex::default() }
    }

    pub fn tables(&self) -> Vec<Table> {
        self.tables.values().cloned().collect()
    }

    /// What the server would describe for this name. Nothing if only the server can tell.
    pub fn describe(&self, wanted: &TableName) -> Option<Vec<Table>> {
        if let Some(table) = self.tables.get(wanted) {
            return Some(vec![table.clone()]);
        }
        let spellings = self.names.as_ref()?.get(&wanted.folded()).into_iter().flatten();
        spellings
            .filter(|name| same_name(&name.name, &wanted.name))
            .map(|name| self.tables.get(name).cloned())
            .collect()
    }

    pub fn status(&self, query: &str) -> Option<Vec<Row>> {
        lock(&self.statuses).get(query).cloned()
    }

    pub fn keep_status(&self, query: &'static str, rows: &[Row]) {
        lock(&self.statuses).insert(query, rows.to_vec());
    }
}
