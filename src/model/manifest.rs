//! What describes a landed file. All of it is stored, so fields are only ever added, with defaults.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Column, DataType, Error, Result, TableName, Value, position, shorten};

pub const MANIFEST_FORMAT: u32 = 1;

/// Enough to create and load a table from a file alone; it is also in the file's metadata.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub source: TableName,
    /// The source's engine, whose spelling each column's `declared` is in.
    pub engine: String,
    pub columns: Vec<Column>,
    pub key: Vec<String>,
    /// The source's primary key keeps `key` from repeating there.
    #[serde(default)]
    pub unique: bool,
    /// The source's name of each column that `TableColumns` renames, by its new name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub renamed: BTreeMap<String, String>,
}

impl Shape {
    pub fn source_name<'a>(&'a self, column: &'a str) -> &'a str {
        self.renamed.get(column).map_or(column, String::as_str)
    }

    /// The column that `typed` means, by the source's name or else by the new one.
    pub fn find(&self, typed: &str) -> Option<usize> {
        let by_source =
            |same: fn(&str, &str) -> bool| self.columns.iter().position(|c| same(self.source_name(&c.name), typed));
        by_source(|a, b| a == b).or_else(|| by_source(super::same_name)).or_else(|| position(&self.columns, typed))
    }

    /// For [`Position::written`]: the names of the columns at these places.
    pub fn names(&self, places: impl Iterator<Item = usize>) -> BTreeMap<String, String> {
        let columns = places.filter_map(|at| self.columns.get(at));
        columns.map(|column| (column.name.to_lowercase(), self.source_name(&column.name).to_lowercase())).collect()
    }

    /// The error for a key that two rows have.
    pub fn repeated(&self, values: &[Value<'_>]) -> Error {
        let pairs = self.key.iter().zip(values).map(|(name, value)| format!("{name} = {}", value.shown()));
        Error::permanent(format!("the key {} repeats in {}", pairs.collect::<Vec<_>>().join(", "), self.source))
            .remedy("Correct those rows, or name columns that identify one row in ColumnKey.")
    }

    pub fn key_columns(&self) -> Vec<Column> {
        self.key.iter().filter_map(|name| position(&self.columns, name)).map(|at| self.columns[at].clone()).collect()
    }
}

/// How much of the source table a load read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Extent {
    #[default]
    Whole,
    Window,
    /// Rows end in the two [`change_columns`]; a deleted row need only have its key.
    Changes,
}

/// The order of a change, and whether it is a delete.
pub fn change_columns() -> [Column; 2] {
    [Column::new("lakelift_order", DataType::Int64), Column::new("lakelift_deleted", DataType::Bool)]
}

/// How far a target has been loaded. It commits with the rows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Position {
    /// Covers the source's server, database and table, the key and the filter.
    pub fingerprint: String,
    /// The source's name of each column that was written, by the target's name in lower case.
    pub written: BTreeMap<String, String>,
    /// The watermark of each waterfall column; for a change feed, its position.
    pub marks: BTreeMap<String, String>,
    /// The columns whose changes the source's capture did not record.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub uncaptured: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LandedFile {
    /// Within the container.
    pub path: String,
    pub rows: u64,
    pub bytes: u64,
    /// BLAKE3, in hex.
    pub hash: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    pub format: u32,
    /// Starts the names of the attempt's files, and sorts in the order of claims.
    pub id: String,
    pub run: String,
    pub task: u64,
    pub epoch: i64,
    /// The `dw_run_id` of the versions that this load adds.
    pub version: i64,
    /// UTC, in ISO form.
    pub landed_at: String,
    /// The source's server and database.
    pub system: String,
    pub shape: Shape,
    pub extent: Extent,
    /// The window's start, for people.
    #[serde(default)]
    pub window: Option<String>,
    /// The marks that a target must have reached for this window or these changes to leave no gap.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub follows: BTreeMap<String, String>,
    /// Whether all rows come from one snapshot of the source.
    pub snapshot: bool,
    pub position: Position,
    pub files: Vec<LandedFile>,
    /// Every key of the source, if a window's load also looks for deletes.
    #[serde(default)]
    pub keys: Vec<LandedFile>,
    #[serde(default)]
    pub warnings: Vec<String>,
}

impl Manifest {
    pub fn rows(&self) -> u64 {
        self.files.iter().fold(0, |sum, file| sum.saturating_add(file.rows))
    }

    pub fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            format: u32,
        }
        let format = from_json::<Head>("the manifest", text)?.format;
        if format > MANIFEST_FORMAT {
            return Err(Error::permanent(format!(
                "the manifest has format {format}; this Lakelift reads up to {MANIFEST_FORMAT}"
            ))
            .remedy("Upgrade Lakelift."));
        }
        from_json("the manifest", text)
    }
}

pub fn from_json<T: DeserializeOwned>(what: &str, text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| {
        Error::permanent(format!("{what} is damaged: {}", shorten(&error.to_string(), 120)))
            .remedy("Load the table again with --reload.")
    })
}

/// Lakelift's own types have only text keys, so writing them cannot fail.
pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manifest_round_trips_and_no_damage_to_it_panics() {
        let columns =
            [DataType::Decimal { precision: 9, scale: 2 }, DataType::text(5), DataType::Timestamp { digits: 7 }];
        let shape = Shape {
            columns: columns.map(|data_type| Column::new("a", data_type)).to_vec(),
            key: vec!["a".into()],
            ..Shape::default()
        };
        let manifest =
            Manifest { format: MANIFEST_FORMAT, shape, files: vec![LandedFile::default(); 2], ..Manifest::default() };
        let text = to_json(&manifest);
        assert_eq!(Manifest::parse(&text).unwrap(), manifest);
        assert!(Manifest::parse(r#"{"format": 2}"#).unwrap_err().to_string().contains("Upgrade"));

        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..20_000 {
            let mut damaged = text.clone();
            for _ in 0..random.u8(1..4) {
                let at = random.usize(..damaged.len());
                let piece = random.choice(["", "9", "255", "18446744073709551615", "-", "\"", "[", "null"]).unwrap();
                damaged.replace_range(at..(at + random.usize(..2)), piece);
            }
            let Ok(read) = Manifest::parse(&damaged) else { continue };
            let _ = (
                read.rows(),
                read.shape.key_columns(),
                crate::model::batch::BatchBuilder::new(&read.shape.columns).finish(),
            );
        }
    }
}
