//! Tables, columns and keys from ODBC's catalog functions.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use arrow_odbc::odbc_api::sys::InfoType;

use super::connection::Reader;
use super::handle::Lookup;
use super::types::Reported;
use super::values;
use crate::db::{Row, Sql};
use crate::model::{Column, Error, Result, Table, TableName, same_name};

const TABLE_KINDS: [&str; 5] =
    ["TABLE", "BASE TABLE", "PARTITIONED TABLE", "FOREIGN TABLE", "MATERIALIZED QUERY TABLE"];
const VIEW_KINDS: [&str; 3] = ["VIEW", "MATERIALIZED VIEW", "MATVIEW"];
const SYSTEM_SCHEMAS: [&str; 8] =
    ["information_schema", "pg_catalog", "sys", "syscat", "sysibm", "sysibmadm", "sysstat", "systools"];
/// Longer than any database's names, and short enough for ODBC's 16-bit lengths.
const MAX_NAME_BYTES: usize = 1024;

/// A pattern for `name`. It may match more, so rows are checked again.
fn exactly(name: &str, escape: &str) -> String {
    let piece = |c: char| match c {
        '_' | '%' => format!("{escape}{c}"),
        // Drivers disagree on what a doubled escape means.
        _ if escape.contains(c) => "_".to_owned(),
        _ => c.to_string(),
    };
    name.chars().map(piece).collect()
}

/// A pattern for `name` in any letter case, and for some other names.
fn in_any_case(name: &str, escape: &str) -> String {
    let piece = |c: char| match c {
        _ if c.is_ascii_alphabetic() => "_".to_owned(),
        // The server may count bytes.
        _ if !c.is_ascii() => "%".to_owned(),
        _ => exactly(c.encode_utf8(&mut [0; 4]), escape),
    };
    name.chars().map(piece).collect()
}

fn text(row: &Row, index: usize) -> String {
    row.text(index).unwrap_or_default()
}

fn table_of(row: &Row) -> TableName {
    TableName::new(text(row, 1), text(row, 2))
}

impl Reader {
    pub fn describe(&mut self, only: Option<&TableName>) -> Result<Vec<Table>> {
        let escape = self.link.info(InfoType::SearchPatternEscape);
        let mut tables = self.tables(only, &escape)?;
        // A partition's rows are also its parent's.
        if only.is_none()
            && let Some(query) = self.product.partitions_query()
        {
            for row in self.query(&query.into())? {
                tables.remove(&TableName::new(text(&row, 0), text(&row, 1)));
            }
        }
        let patterns: BTreeSet<(String, String)> = tables
            .keys()
            .map(|name| (name.schema.clone(), only.map_or("%".to_owned(), |_| exactly(&name.name, &escape))))
            .collect();
        for (schema, pattern) in patterns {
            for (name, column) in self.columns(&schema, &pattern, &escape)? {
                let meant = name.schema == schema && (only.is_none() || exactly(&name.name, &escape) == pattern);
                if meant && let Some(table) = tables.get_mut(&name) {
                    table.columns.push(column);
                }
            }
        }
        tables.retain(|_, table| !table.columns.is_empty());
        let mut all: Option<BTreeMap<TableName, Vec<(i64, String)>>> = None;
        if only.is_none()
            && let Some(query) = self.product.indexes_query()
        {
            let all = all.insert(BTreeMap::new());
            for row in self.query(&query.into())? {
                let name = TableName::new(text(&row, 0), text(&row, 1));
                all.entry(name).or_default().push((row.int(3).unwrap_or(0), text(&row, 2)));
            }
        }
        for table in tables.values_mut().filter(|table| !table.is_view) {
            let mut found = match &mut all {
                Some(all) => all.remove(&table.name).unwrap_or_default(),
                None => self.indexes(&table.name)?,
            };
            found.sort();
            let names = |places: RangeInclusive<i64>| {
                found.iter().filter(move |(place, _)| places.contains(place)).map(|(_, name)| name.clone())
            };
            table.key = names(1..=i64::MAX).collect();
            table.indexed = names(0..=1).collect::<BTreeSet<_>>().into_iter().collect();
        }
        let mut tables: Vec<Table> = tables.into_values().collect();
        self.product.add_facts(self, &mut tables)?;
        Ok(tables)
    }

    /// One table's share of `Product::indexes_query`, from ODBC's own functions.
    fn indexes(&mut self, table: &TableName) -> Result<Vec<(i64, String)>> {
        let (key, indexes) = (self.optional(Lookup::PrimaryKey, table)?, self.optional(Lookup::Indexes, table)?);
        let firsts = indexes.iter().filter(|row| row.int(7) == Some(1)).filter_map(|row| Some((0, row.text(8)?)));
        Ok(key.iter().map(|row| (row.int(4).unwrap_or(1), text(row, 3))).chain(firsts).collect())
    }

    fn look_up(&mut self, lookup: Lookup, schema: &str, table: &str) -> Result<Vec<Row>> {
        values::rows(&mut self.link.look_up(lookup, schema, table)?, self.product, u64::MAX)
    }

    /// Drivers need not have these functions, and say so with one of two states.
    fn optional(&mut self, lookup: Lookup, table: &TableName) -> Result<Vec<Row>> {
        match self.look_up(lookup, &table.schema, &table.name) {
            Err(error) if ["IM001", "HYC00"].iter().any(|state| error.message.contains(state)) => Ok(Vec::new()),
            Ok(rows) => Ok(rows.into_iter().filter(|row| table_of(row) == *table).collect()),
            failed => failed,
        }
    }

    fn tables(&mut self, only: Option<&TableName>, escape: &str) -> Result<BTreeMap<TableName, Table>> {
        let mut system: Vec<String> = SYSTEM_SCHEMAS.map(str::to_owned).into();
        let rows = match only {
            Some(name) if name.to_string().len() > MAX_NAME_BYTES || name.to_string().contains('\0') => Vec::new(),
            Some(name) => {
                let schema = if name.schema.is_empty() { self.any_schema() } else { in_any_case(&name.schema, escape) };
                self.look_up(Lookup::Tables, &schema, &in_any_case(&name.name, escape))?
            }
            None => {
                if let Some(query) = self.product.system_schemas_query() {
                    system.extend(self.query(&query.into())?.iter().map(|row| text(row, 0)));
                }
                self.look_up(Lookup::Tables, &self.any_schema(), "%")?
            }
        };
        let mut tables = BTreeMap::new();
        for row in rows {
            let (name, kind) = (table_of(&row), text(&row, 3));
            let wanted = match only {
                Some(only) => {
                    same_name(&only.name, &name.name)
                        && (only.schema.is_empty() || same_name(&only.schema, &name.schema))
                }
                None => !system.iter().any(|schema| same_name(schema, &name.schema)),
            };
            let is_view = VIEW_KINDS.contains(&kind.as_str());
            if wanted && (is_view || TABLE_KINDS.contains(&kind.as_str())) {
                if tables.contains_key(&name) {
                    return Err(Error::permanent(format!("the ODBC driver lists {name} in more than one database"))
                        .remedy("Limit the driver's catalog to one database in the connection string or the DSN."));
                }
                tables.insert(name.clone(), Table { name, is_view, ..Table::default() });
            }
        }
        Ok(tables)
    }

    /// Some drivers take an unnamed schema for the default one; those without schemas refuse any.
    fn any_schema(&self) -> String {
        if self.link.info(InfoType::SchemaTerm).is_empty() { String::new() } else { "%".to_owned() }
    }

    fn columns(&mut self, schema: &str, pattern: &str, escape: &str) -> Result<Vec<(TableName, Column)>> {
        let (rows, modifier) = match self.product.columns_query() {
            Some(query) => (self.query(&Sql { params: vec![schema.into(), pattern.into()], ..query.into() })?, None),
            None => {
                let mut statement = self.link.look_up(Lookup::Columns, &exactly(schema, escape), pattern)?;
                let modifier = statement.columns()?.iter().position(|(name, _)| name == "TYPMOD");
                (values::rows(&mut statement, self.product, u64::MAX)?, modifier)
            }
        };
        let column = |row: &Row| {
            // psqlODBC makes up a size for a type declared without one, and tells so in this column.
            let made_up = modifier.is_some_and(|index| row.int(index) == Some(-1));
            let (size, digits) = if made_up { (None, None) } else { (row.int(6), row.int(8)) };
            let sql_type = row.int(4).and_then(|code| code.try_into().ok()).unwrap_or(0);
            let reported = Reported { sql_type, name: text(row, 5).to_lowercase(), size, digits };
            let data_type = self.product.data_type(&reported);
            let (declared, nullable) = (reported.declared(data_type), row.int(10) != Some(0));
            (table_of(row), Column { declared, nullable, ..Column::new(text(row, 3), data_type) })
        };
        Ok(rows.iter().map(column).collect())
    }
}

#[test]
fn patterns_keep_wildcards_in_names_literal() {
    assert_eq!(exactly(r"a_b%\", r"\"), r"a\_b\%_");
    assert_eq!(exactly("a_b", ""), "a_b");
    assert_eq!(in_any_case("Ab_1é", r"\"), r"__\_1%");
}
