//! A statement with its bound values, and a row of a small result.

use crate::db::ReadDialect;
use crate::model::{DataType, TableName, Value, fit};

/// Well below SQL Server's 2,100, because long lists of values are slow to compile.
const MAX_PARAMS: usize = 700;

/// A bound value. It is NULL, or of the kind that `data_type` holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Param {
    pub value: Value<'static>,
    pub data_type: DataType,
}

impl Param {
    /// A moment in a state table.
    pub fn time(ticks: i64) -> Self {
        Self { value: Value::Timestamp(ticks - ticks.rem_euclid(10)), data_type: DataType::Timestamp { digits: 6 } }
    }
}

impl From<i64> for Param {
    fn from(value: i64) -> Self {
        Self { value: Value::Int(value), data_type: DataType::Int64 }
    }
}

impl From<u64> for Param {
    fn from(value: u64) -> Self {
        i64::try_from(value).unwrap_or(i64::MAX).into()
    }
}

impl From<&str> for Param {
    fn from(value: &str) -> Self {
        Some(value).into()
    }
}

impl From<&String> for Param {
    fn from(value: &String) -> Self {
        value.as_str().into()
    }
}

impl From<Option<&str>> for Param {
    fn from(value: Option<&str>) -> Self {
        Self { value: value.map_or(Value::Null, |text| text.to_owned().into()), data_type: DataType::TEXT }
    }
}

/// Each parameter stands once in the text, in the order of its number.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sql {
    pub text: String,
    pub params: Vec<Param>,
    /// It is quick, and turns no value into text or back. So a session need not be set up for it.
    pub ignores_settings: bool,
}

impl Sql {
    /// Binds `params` at the `?` marks. The text must hold no name that a user chose.
    pub fn template(dialect: &dyn ReadDialect, text: &str, params: impl IntoIterator<Item = Param>) -> Self {
        let mut pieces = text.split('?');
        let mut sql = Self::from(pieces.next().unwrap_or_default());
        for (param, piece) in params.into_iter().zip(pieces) {
            let mark = sql.bind(dialect, param);
            sql.text.extend([mark.as_str(), piece]);
        }
        sql
    }

    pub fn ignoring_settings(self) -> Self {
        Self { ignores_settings: true, ..self }
    }

    /// As few `INSERT`s as the engine allows for these rows. `columns` is a comma list of quoted names.
    pub fn inserts(dialect: &dyn ReadDialect, table: &TableName, columns: &str, rows: Vec<Vec<Param>>) -> Vec<Self> {
        let width = rows.first().map_or(1, Vec::len).max(1);
        let statement = |rows: &[Vec<Param>]| {
            let mut sql = Self::default();
            let rows = rows.iter().map(|row| super::list(row, |param| sql.bind(dialect, param.clone())));
            let values = dialect.rows(&rows.collect::<Vec<_>>());
            Self { text: format!("INSERT INTO {} ({columns}) {values}", dialect.table(table)), ..sql }
        };
        rows.chunks((MAX_PARAMS / width).max(1)).map(statement).collect()
    }

    /// Adds a parameter, and returns the text that stands for it.
    pub fn bind(&mut self, dialect: &dyn ReadDialect, param: Param) -> String {
        if let Some(null) = param.value.is_null().then(|| dialect.null(param.data_type)).flatten() {
            return null;
        }
        let mark = dialect.placeholder(self.params.len() + 1, param.data_type);
        self.params.push(param);
        mark
    }
}

impl<T: Into<String>> From<T> for Sql {
    fn from(text: T) -> Self {
        Self { text: text.into(), ..Self::default() }
    }
}

/// The readers convert what each engine sends for a type, and give nothing for NULL.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row(pub Vec<Value<'static>>);

impl Row {
    pub fn value(&self, index: usize, data_type: DataType) -> Option<Value<'static>> {
        fit(self.0.get(index)?.clone(), data_type).ok().filter(|value| !value.is_null())
    }

    pub fn text(&self, index: usize) -> Option<String> {
        self.0.get(index).filter(|value| !value.is_null()).map(Value::to_string)
    }

    pub fn int(&self, index: usize) -> Option<i64> {
        match self.value(index, DataType::Int64)? {
            Value::Int(value) => Some(value),
            _ => None,
        }
    }

    /// A count, with NULL as zero.
    pub fn count(&self, index: usize) -> u64 {
        self.int(index).and_then(|count| count.try_into().ok()).unwrap_or(0)
    }

    pub fn flag(&self, index: usize) -> bool {
        self.value(index, DataType::Bool) == Some(Value::Bool(true))
    }

    /// A moment, in ticks.
    pub fn time(&self, index: usize) -> Option<i64> {
        match self.value(index, DataType::Timestamp { digits: 7 })? {
            Value::Timestamp(ticks) => Some(ticks),
            _ => None,
        }
    }
}
