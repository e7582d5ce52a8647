//! Finds relations by name.

use crate::db::{Param, Sql};
use crate::model::TableName;

/// The schema and name of every relation that can be described.
pub const ALL: &str = "SELECT n.nspname, c.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')";

/// The schema, name and id of each relation that has this name in any letter case, and perhaps of others.
pub fn in_any_case(name: &TableName) -> Sql {
    let (schema, table) = (pattern(&name.schema), &name.name);
    let (condition, params) = if table.is_ascii() {
        (ANY_SPELLING, vec![schema, table.to_ascii_lowercase(), table.to_ascii_uppercase()])
    } else {
        ("lower(c.relname) LIKE $2", vec![schema, pattern(table)])
    };
    let text = format!(
        "SELECT n.nspname, c.relname, c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE lower(n.nspname) LIKE $1 AND {condition}"
    );
    Sql { text, params: params.iter().map(Param::from).collect(), ignores_settings: true }
}

/// The index of names knows letter case, and a scan for each table costs the square of their number.
/// So this walks the index, and adds the next letter of `$2` or `$3` for as long as some name starts so.
const ANY_SPELLING: &str = r#"c.relname = ANY (ARRAY(
    WITH RECURSIVE spelling (prefix) AS (
        SELECT ''::text COLLATE "C"
        UNION ALL
        SELECT longer FROM spelling, LATERAL (
            SELECT prefix || substr($2, length(prefix) + 1, 1) UNION SELECT prefix || substr($3, length(prefix) + 1, 1)) l (longer)
        WHERE length(prefix) < length($2)
            AND (SELECT starts_with(relname::text, longer) FROM pg_class WHERE relname >= longer::name ORDER BY relname LIMIT 1))
    SELECT prefix::name FROM spelling WHERE length(prefix) = length($2)))"#;

/// Matches the name in any case, and perhaps others: the catalog's collation folds only ASCII.
fn pattern(name: &str) -> String {
    let mut pattern = String::new();
    for letter in name.chars() {
        match letter {
            '%' | '_' | '\\' => pattern.extend(['\\', letter]),
            '\x01'..='\x7f' => pattern.push(letter.to_ascii_lowercase()),
            _ if pattern.ends_with('%') && !pattern.ends_with("\\%") => {}
            _ => pattern.push('%'),
        }
    }
    pattern
}
