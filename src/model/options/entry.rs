//! Reads the JSON value of one option as the type that the option has.

use serde_json::Value as Json;

use super::{Condition, choice};
use crate::model::shaping::{Constant, MAX_CONSTANT_LENGTH, Mask};
use crate::model::{Error, Result, list, shorten};

const MAX_FILTER_VALUES: usize = 500;
const MAX_CONSTANTS: usize = 4;
const OPERATORS: [&str; 12] =
    ["=", "<>", "<", "<=", ">", ">=", "IN", "NOT IN", "LIKE", "NOT LIKE", "IS NULL", "IS NOT NULL"];

/// One option's value, with readers whose errors name the key.
pub struct Entry<'a> {
    pub key: &'a str,
    pub value: &'a Json,
}

impl Entry<'_> {
    pub fn wrong(&self, wanted: &str) -> Error {
        Error::permanent(format!("the option {} is {}", self.key, shorten(&self.value.to_string(), 60)))
            .remedy(format!("Give {} {wanted}.", self.key))
    }

    pub fn flag(&self) -> Result<bool> {
        let typed = || self.value.as_str()?.to_lowercase().parse().ok();
        self.value.as_bool().or_else(typed).ok_or_else(|| self.wrong("true or false"))
    }

    pub fn number(&self) -> Option<f64> {
        self.value.as_f64().or_else(|| self.value.as_str()?.trim().parse().ok())
    }

    pub fn whole(&self, least: u64, most: u64) -> Result<u64> {
        let number = self.number().filter(|n| n.fract() == 0.0 && (least as f64..=most as f64).contains(n));
        number.map(|n| n as u64).ok_or_else(|| self.wrong(&format!("a whole number from {least} to {most}")))
    }

    pub fn name(&self) -> Result<String> {
        self.value
            .as_str()
            .map(list::name)
            .filter(|name| !name.is_empty())
            .ok_or_else(|| self.wrong("a name in quotes"))
    }

    pub fn word<T: Copy>(&self, known: &[(&str, T)]) -> Result<T> {
        let typed = self.value.as_str().map_or_else(|| self.value.to_string(), str::to_owned);
        choice(&format!("the {} value", self.key), &typed, known)
    }

    pub fn names(&self) -> Result<Vec<String>> {
        match self.value {
            Json::String(text) => list::names(self.key, text),
            Json::Array(items) => items.iter().map(|value| Entry { key: self.key, value }.name()).collect(),
            _ => Err(self.wrong("a list of column names")),
        }
    }

    /// Table names stay as they are typed, because their brackets say where the schema ends.
    pub fn tables(&self) -> Result<Vec<String>> {
        let items = self.value.as_array().map_or(std::slice::from_ref(self.value), Vec::as_slice);
        let table = |item: &Json| match item.as_str().map(list::trim) {
            None | Some("") => Err(self.wrong(r#"a list of tables such as ["Sales.Store"]"#)),
            Some(name) => Ok(name.to_owned()),
        };
        items.iter().map(table).collect()
    }

    pub fn sql(&self) -> Result<String> {
        match self.value.as_str().map(list::trim) {
            Some(text) if !text.is_empty() && !text.contains('\0') => Ok(text.to_owned()),
            _ => Err(self.wrong("SQL in quotes")),
        }
    }

    pub fn masks(&self) -> Result<Vec<(String, Mask)>> {
        let object = self.value.as_object().ok_or_else(|| self.wrong(r#"an object such as {"Email": "hash"}"#))?;
        let mask = |(name, value): (&String, &Json)| {
            Ok((list::name(name), Entry { key: self.key, value }.word(&[("hash", Mask::Hash), ("null", Mask::Null)])?))
        };
        object.iter().map(mask).collect()
    }

    pub fn constants(&self) -> Result<Vec<Constant>> {
        let wrong = || {
            self.wrong(&format!(
                r#"an object such as {{"Tenant": "north"}}, with up to {MAX_CONSTANTS} columns. A value is a whole number, or a text of 1 to {MAX_CONSTANT_LENGTH} characters without a backslash"#
            ))
        };
        let is_plain = |text: &str| {
            (1..=MAX_CONSTANT_LENGTH as usize).contains(&text.encode_utf16().count())
                && !text.contains(|letter: char| letter.is_control() || letter == '\\')
        };
        let mut constants = Vec::new();
        for (name, value) in self.value.as_object().ok_or_else(wrong)? {
            let text = value.as_i64().map(|number| number.to_string());
            let text = text.or_else(|| value.as_str().map(|text| list::trim(text).to_owned())).unwrap_or_default();
            let constant = Constant { name: list::name(name), value: text, is_number: value.is_i64() };
            if constants.len() == MAX_CONSTANTS || !is_plain(&constant.name) || !is_plain(&constant.value) {
                return Err(wrong());
            }
            constants.push(constant);
        }
        Ok(constants)
    }

    pub fn conditions(&self) -> Result<Vec<Condition>> {
        let items = self.value.as_array().map_or(std::slice::from_ref(self.value), Vec::as_slice);
        let conditions: Vec<Condition> =
            items.iter().map(|value| Entry { key: self.key, value }.condition()).collect::<Result<_>>()?;
        if conditions.iter().map(|condition| condition.values.len().max(1)).sum::<usize>() > MAX_FILTER_VALUES {
            return Err(self.wrong(&format!("at most {MAX_FILTER_VALUES} values, or load from a view")));
        }
        Ok(conditions)
    }

    fn condition(&self) -> Result<Condition> {
        let form = || self.wrong(r#"a list such as [{"column": "Region", "op": "=", "value": "EU"}]"#);
        let mut fields = [&Json::Null; 3];
        for (key, value) in self.value.as_object().ok_or_else(form)? {
            fields[choice("the filter key", key, &[("column", 0), ("op", 1), ("value", 2)])?] = value;
        }
        let [column, op, value] = fields;
        let typed = op.as_str().ok_or_else(form)?.split_whitespace().collect::<Vec<_>>().join(" ");
        let typed = typed.replace("!=", "<>").replace("==", "=");
        let operator = choice("the filter op", &typed, &OPERATORS.map(|operator| (operator, operator)))?;
        let plain = |value: &Json| value.is_string() || value.is_number() || value.is_boolean();
        let (operator, values) = match (operator, value) {
            ("=" | "IS NULL", Json::Null) if operator != "=" || self.value.get("value").is_some() => {
                ("IS NULL", vec![])
            }
            ("<>" | "IS NOT NULL", Json::Null) => ("IS NOT NULL", vec![]),
            ("IN" | "NOT IN", Json::Array(values)) if !values.is_empty() && values.iter().all(plain) => {
                (operator, values.clone())
            }
            (_, value) if plain(value) && !operator.starts_with("IS") => (operator, vec![value.clone()]),
            _ => return Err(self.wrong("one value for a comparison, a list of values for in, and none for is null")),
        };
        Ok(Condition { column: column.as_str().map(list::name).ok_or_else(form)?, operator, values })
    }
}

/// Reads the value of the option `constants`.
pub fn constants(value: &Json) -> Result<Vec<Constant>> {
    Entry { key: "constants", value }.constants()
}
