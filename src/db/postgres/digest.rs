//! Digests on PostgreSQL.

use super::dialect::Postgres;
use super::types::native;
use crate::db::hashing::marks_in_hex;
use crate::db::{HashDialect, ReadDialect};
use crate::model::buckets::TEXT_PREFIX;
use crate::model::{Column, DataType};

/// The type's own hash, where that sees every difference. Most do not: they fold 64 bits into 32,
/// or ignore a number's sign, or whatever the type's equality ignores.
fn exact_hash(column: &Column, value: &str, seed: usize) -> Option<String> {
    Some(match native(&column.declared)? {
        DataType::Bool | DataType::Int16 | DataType::Int32 => {
            format!("hashint4extended(CAST({value} AS integer), {seed})")
        }
        DataType::Int64 => format!("hashint8extended({value}, hashint8extended(({value}) >> 32, {seed}))"),
        DataType::Uuid => format!("uuid_hash_extended({value}, {seed})"),
        // Both hashes below drop the trailing spaces of `bpchar`, which count unless it has a length.
        DataType::Text { fixed: true, .. } => format!("hashbpcharextended({value} COLLATE \"C\", {seed})"),
        DataType::Text { .. } if column.declared != "bpchar" => {
            format!("hashtextextended(CAST({value} AS text) COLLATE \"C\", {seed})")
        }
        _ => return None,
    })
}

/// The function that gives a common type's binary form. Calling it by name is faster than `record_send`.
fn send_function(column: &Column) -> Option<&'static str> {
    Some(match native(&column.declared)? {
        DataType::Decimal { .. } | DataType::Numeric => "numeric_send",
        DataType::Float64 => "float8send",
        DataType::Date => "date_send",
        DataType::Timestamp { .. } => "timestamp_send",
        DataType::TimestampTz { .. } => "timestamptz_send",
        _ => return None,
    })
}

impl HashDialect for Postgres {
    /// The quick hashes seed the hash of the other values' binary forms.
    fn row_hash(&self, values: &[(&Column, String)]) -> String {
        let (mut hashes, mut binary_forms, mut others) = (vec!["0".to_owned()], Vec::new(), Vec::new());
        for (place, (column, value)) in values.iter().enumerate() {
            if let Some(hash) = exact_hash(column, value, place + 1) {
                hashes.push(format!("COALESCE({hash}, 0)"));
            } else if let Some(function) = send_function(column) {
                binary_forms.push(format!("{function}({value})"));
            } else {
                others.push(self.readable(column, value));
            }
        }
        // An array of NULLs alone would ignore its seed.
        binary_forms.push(if others.is_empty() {
            "CAST('' AS bytea)".to_owned()
        } else {
            format!("record_send(ROW({}))", others.join(", "))
        });
        format!("hash_array_extended(ARRAY[{}], {})", binary_forms.join(", "), hashes.join(" # "))
    }

    fn text_term(&self, value: &str) -> String {
        let text = format!("CAST({value} AS text) COLLATE \"C\"");
        let hash = format!("md5(lower(rtrim(left({text}, {TEXT_PREFIX}))))");
        format!("CASE WHEN {text} ~ '[^ -~]' THEN 0 ELSE CAST(CAST('x' || left({hash}, 6) AS bit(24)) AS integer) END")
    }

    fn is_marked(&self, bucket: &str, marked: &[bool]) -> String {
        format!("get_byte(decode('{}', 'hex'), CAST({bucket} AS integer)) <> 0", marks_in_hex(marked))
    }

    /// The planner cannot tell how few the buckets are, and would sort all rows on disk. Parallel
    /// workers would each keep all buckets, which costs the server a fifth more CPU.
    fn prepare_grouping(&self) -> Option<&'static str> {
        Some(
            "SELECT set_config('enable_sort', 'off', true), set_config('jit', 'off', true), \
             set_config('work_mem', '64MB', true), set_config('max_parallel_workers_per_gather', '0', true)",
        )
    }
}
