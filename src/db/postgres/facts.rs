//! What PostgreSQL's catalog says of a table besides its columns' types: unique keys, triggers,
//! how text compares, and what is hidden from this login. The ODBC engine asks the same.

use std::collections::{BTreeSet, HashMap};

use super::dialect::literal;
use crate::db::Row;
use crate::model::{Column, Table, TableName};

/// Holds for a relation `c` unless [`query`] would give only its lineage and facts about its columns.
pub(super) const TABLE_MAY_HAVE_MORE: &str = "
    c.relkind <> 'r' OR c.relhassubclass OR c.relhastriggers OR c.relhasrules OR c.relrowsecurity
    OR EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisunique AND NOT indisprimary OFFSET 0)
    OR EXISTS (SELECT FROM pg_seclabel WHERE objoid = c.oid OFFSET 0)";

/// Holds for a column `a` unless [`query`] would at most say that it is padded. Collation 100 is the default.
pub(super) const COLUMN_MAY_HAVE_MORE: &str = "
    NOT (a.attcollation = 0 OR a.attcollation = 100 AND a.atttypid IN ('text'::regtype, 'varchar'::regtype, 'bpchar'::regtype))";

/// A row for each fact about the relations that meet `condition`: schema, table, kind of fact,
/// subject, the place of a column in its index, and the name of a collation that this login may
/// use. The relation is `c` and its schema is `n`.
pub fn query(condition: &str) -> String {
    let facts =
        [LINEAGE, CHILDREN, UNIQUE_KEYS, TRIGGERS, RULES, HIDDEN_ROWS, MASKS, FOLDING_TYPES, FOLDING_COLLATIONS];
    format!(
        "WITH RECURSIVE {reached}
        SELECT n.nspname::text, c.relname::text, f.kind, f.subject, f.place, (
            SELECT l.collnamespace::regnamespace || '.' || quote_ident(l.collname) FROM pg_collation l
            WHERE f.kind = 'collation' AND l.oid = f.owner AND has_schema_privilege(l.collnamespace, 'USAGE'))
        FROM ({facts}) f (root, kind, subject, owner, place)
        JOIN pg_class c ON c.oid = f.root JOIN pg_namespace n ON n.oid = c.relnamespace
        ORDER BY f.root, f.kind, f.owner, f.place, f.subject",
        facts = facts.join(" UNION "),
        reached = reached(condition),
    )
}

/// Each relation, the relations under it if it is a view, and their partitions and children.
/// `reader` is the role whose policies apply. A child has none, because it obeys its parent's.
pub(super) fn reached(condition: &str) -> String {
    format!(
        "me AS (SELECT oid FROM pg_roles WHERE rolname = current_user),
        reached (root, id, reader) AS (
            SELECT c.oid, c.oid, (SELECT oid FROM me) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
            WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND {condition}
            UNION
            SELECT r.root, under.* FROM reached r, LATERAL (
                SELECT d.refobjid, CASE
                    WHEN (SELECT option_value::boolean FROM pg_options_to_table(v.reloptions)
                        WHERE option_name = 'security_invoker') THEN (SELECT oid FROM me)
                    ELSE v.relowner END
                FROM pg_class v JOIN pg_rewrite w ON w.ev_class = v.oid AND w.ev_type = '1'
                JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = w.oid
                WHERE v.oid = r.id AND v.relkind = 'v' AND d.refclassid = 'pg_class'::regclass AND d.refobjid <> v.oid
                UNION ALL
                SELECT inhrelid, NULL FROM pg_inherits WHERE inhparent = r.id) under)"
    )
}

const LINEAGE: &str = "SELECT root, 'lineage', root::text, 0::oid, 0 FROM reached WHERE id = root";

const CHILDREN: &str = "
    SELECT r.root, 'children', '', 0, 0 FROM reached r JOIN pg_class t ON t.oid = r.id
    WHERE r.id = r.root AND t.relkind <> 'p' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = t.oid)";

/// An index with an expression or a condition counts every column that it depends on.
const UNIQUE_KEYS: &str = "
    SELECT r.root, 'unique', a.attname::text, i.indexrelid,
        row_number() OVER (PARTITION BY r.root, i.indexrelid ORDER BY array_position(i.indkey::int2[], a.attnum), a.attnum)::int
    FROM reached r JOIN pg_index i ON i.indrelid = r.id AND i.indisunique AND NOT i.indisprimary
    JOIN pg_attribute a ON a.attrelid = r.id AND a.attnum > 0
    WHERE r.id = r.root AND (a.attnum = ANY ((i.indkey::int2[])[:i.indnkeyatts - 1])
        OR a.attnum <> ALL (i.indkey::int2[]) AND a.attnum IN (
            SELECT refobjsubid FROM pg_depend
            WHERE classid = 'pg_class'::regclass AND objid = i.indexrelid AND refobjid = r.id))";

/// In `tgtype`, 4 stands for INSERT and 16 for UPDATE.
const TRIGGERS: &str = "
    SELECT r.root, 'trigger', t.tgname::text, 0, 0 FROM reached r JOIN pg_trigger t ON t.tgrelid = r.id
    WHERE NOT t.tgisinternal AND t.tgenabled IN ('O', 'A') AND t.tgtype & 20 <> 0";

/// In `ev_type`, 2 stands for UPDATE and 3 for INSERT.
const RULES: &str = "
    SELECT r.root, 'trigger', w.rulename::text, 0, 0 FROM reached r JOIN pg_rewrite w ON w.ev_class = r.id
    WHERE w.ev_type IN ('2', '3') AND w.ev_enabled IN ('O', 'A')";

/// A role that row-level security binds still sees every row if a permissive policy is `true` and
/// no restrictive policy says otherwise.
const HIDDEN_ROWS: &str = "
    SELECT r.root, 'hidden', 'row-level security on ' || tn.nspname || '.' || t.relname, 0, 0
    FROM reached r JOIN pg_class t ON t.oid = r.id JOIN pg_namespace tn ON tn.oid = t.relnamespace
    JOIN pg_roles u ON u.oid = r.reader
    WHERE t.relrowsecurity AND NOT u.rolsuper AND NOT u.rolbypassrls
        AND (t.relforcerowsecurity OR NOT pg_has_role(u.oid, t.relowner, 'USAGE'))
        AND (SELECT bool_or(permissive AND shows_all) AND bool_and(permissive OR shows_all) FROM (
            SELECT p.polpermissive AS permissive, pg_get_expr(p.polqual, p.polrelid) = 'true' AS shows_all
            FROM pg_policy p
            WHERE p.polrelid = t.oid AND p.polcmd IN ('r', '*') AND p.polqual IS NOT NULL AND EXISTS (
                SELECT FROM unnest(p.polroles) named
                WHERE CASE WHEN named = 0 THEN TRUE ELSE pg_has_role(u.oid, named, 'USAGE') END)) policies) IS NOT TRUE";

/// The extension PostgreSQL Anonymizer keeps its masks, and the roles that get them, as labels.
const MASKS: &str = "
    SELECT r.root, 'masked', a.attname::text, 0, 0 FROM reached r
    JOIN pg_seclabel l ON l.classoid = 'pg_class'::regclass AND l.objoid = r.id
    JOIN pg_attribute a ON a.attrelid = r.id AND a.attnum = l.objsubid
    WHERE l.label ILIKE 'MASKED WITH%' AND EXISTS (
        SELECT FROM pg_shseclabel s
        WHERE s.classoid = 'pg_authid'::regclass AND s.objoid = (SELECT oid FROM me)
            AND s.provider = l.provider AND s.label ILIKE 'MASKED')";

/// A domain has the output function of the type under it.
const FOLDING_TYPES: &str = "
    SELECT r.root, p.proname::text, a.attname::text, 0, 0 FROM reached r
    JOIN pg_attribute a ON a.attrelid = r.id AND a.attcollation <> 0
    JOIN pg_type t ON t.oid = a.atttypid JOIN pg_proc p ON p.oid = t.typoutput
    WHERE r.id = r.root AND p.proname IN ('citextout', 'bpcharout')";

const FOLDING_COLLATIONS: &str = "
    SELECT r.root, 'collation', a.attname::text, l.oid, 0 FROM reached r
    JOIN pg_attribute a ON a.attrelid = r.id JOIN pg_collation l ON l.oid = a.attcollation
    WHERE r.id = r.root AND NOT l.collisdeterministic";

/// A query that tries the collations among the rows of [`query`], if there are any, because their
/// names need not tell what they ignore. Each row has a name, and 1 or 0 for case and for spaces.
pub fn collation_trials(rows: &[Row]) -> Option<String> {
    let names: BTreeSet<String> = rows.iter().filter_map(|row| row.text(5)).collect();
    if names.is_empty() {
        return None;
    }
    let trial = |name: &String| {
        format!("SELECT {}::text, ('a' = 'A' COLLATE {name})::int, ('a' = 'a ' COLLATE {name})::int", literal(name))
    };
    Some(names.iter().map(trial).collect::<Vec<_>>().join(" UNION ALL "))
}

fn record_folding(table: &mut Table, fact: &Row, trials: &[Row]) {
    let name = fact.text(3).unwrap_or_default();
    let Some(Column { folding, .. }) = table.columns.iter_mut().find(|column| column.name == name) else { return };
    match fact.text(2).as_deref() {
        Some("citextout") => folding.any_case = true,
        Some("bpcharout") => folding.trailing_spaces = true,
        _ => {
            let trial = trials.iter().find(|trial| trial.text(0) == fact.text(5));
            folding.any_case |= trial.is_none_or(|trial| trial.flag(1));
            folding.trailing_spaces |= trial.is_some_and(|trial| trial.flag(2));
            folding.other_spellings = true;
        }
    }
}

/// Adds the rows of [`query`] and of [`collation_trials`] to their tables.
pub fn record(tables: &mut [Table], rows: &[Row], trials: &[Row]) {
    let text = |row: &Row, index| row.text(index).unwrap_or_default();
    let table_of = |row: &Row| TableName::new(text(row, 0), text(row, 1));
    let mut tables: HashMap<TableName, &mut Table> =
        tables.iter_mut().map(|table| (table.name.clone(), table)).collect();
    for facts in rows.chunk_by(|a, b| table_of(a) == table_of(b)) {
        let Some(table) = tables.get_mut(&table_of(&facts[0])) else { continue };
        for fact in facts {
            let subject = text(fact, 3);
            match text(fact, 2).as_str() {
                "lineage" => table.lineage = Some(subject),
                "children" => table.has_children = true,
                "trigger" => table.triggers.push(subject),
                "hidden" => table.hidden_rows = Some(subject),
                "masked" => table.masked.push(subject),
                "citextout" | "bpcharout" | "collation" => record_folding(table, fact, trials),
                _ => match table.unique_keys.last_mut() {
                    Some(key) if fact.int(4) != Some(1) => key.push(subject),
                    _ => table.unique_keys.push(vec![subject]),
                },
            }
        }
    }
}
