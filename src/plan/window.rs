//! Watermarks, and the window that they and a lookback give.
//!
//! Every kind of stamp is one ordered integer here: ticks, the number itself, or a rowversion.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::batch::BatchReader;
use crate::model::time::{self, DAY, MINUTE};
use crate::model::{Column, DataType, Error, Result, Value, fit, floor_to, number};

/// Covers a clock that goes back by an hour.
const DEFAULT_OVERLAP_MINUTES: u64 = 70;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Scale {
    Time,
    Number,
    RowVersion,
}

/// What the source said before the read. No watermark is stored above it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Ceilings {
    pub local: i64,
    pub utc: i64,
    /// The greatest rowversion below every open transaction's.
    pub rowversion: Option<u64>,
    /// The greatest integer stamp, for a read that does not see one snapshot.
    pub number: Option<i64>,
}

/// A waterfall column.
#[derive(Clone, Debug)]
pub struct Stamp {
    pub column: Column,
    /// Among the columns that are read.
    index: usize,
    scale: Scale,
    overlap: i128,
}

impl Stamp {
    pub(super) fn new(column: &Column, index: usize, overlap: Option<u64>) -> Result<Self> {
        let (scale, overlap) = match column.data_type {
            dated if dated.is_dated() => {
                (Scale::Time, i128::from(overlap.unwrap_or(DEFAULT_OVERLAP_MINUTES)) * i128::from(MINUTE))
            }
            DataType::RowVersion | DataType::Binary { length: Some(8), .. } => {
                (Scale::RowVersion, overlap.unwrap_or(0).into())
            }
            number if number.is_integer() || number == DataType::Numeric => {
                (Scale::Number, overlap.unwrap_or(0).into())
            }
            _ => {
                return Err(Error::permanent(format!("WaterfallColumn {} is {}", column.name, column.declared))
                    .remedy("Name a date, date-and-time, integer or rowversion column, or change LoadType to Sync."));
            }
        };
        Ok(Self { column: column.clone(), index, scale, overlap })
    }

    fn measure(value: &Value<'_>) -> Option<i128> {
        match value {
            Value::Int(v) | Value::Timestamp(v) | Value::TimestampTz(v, _) => Some((*v).into()),
            Value::Date(days) => time::midnight(*days).map(i128::from),
            Value::Decimal(digits, _) => Some(*digits),
            Value::Bytes(bytes) => Some(u64::from_be_bytes(bytes.as_ref().try_into().ok()?).into()),
            Value::Text(text) => {
                let (digits, scale) = number::parse(text)?;
                Some(digits.div_euclid(10_i128.checked_pow(scale.into())?))
            }
            _ => None,
        }
    }

    /// The greatest value of the column's own type that is not above `mark`.
    fn value(&self, mark: i128) -> Value<'static> {
        let data_type = self.column.data_type;
        match self.scale {
            Scale::Time => floor_to(mark.clamp(i64::MIN.into(), i64::MAX.into()) as i64, data_type),
            Scale::RowVersion => Value::Bytes((mark.clamp(0, u64::MAX.into()) as u64).to_be_bytes().to_vec().into()),
            Scale::Number => {
                let mark = data_type.range().map_or(mark, |(least, most, _)| mark.clamp(least, most));
                fit(Value::Decimal(mark, 0), data_type).unwrap_or_else(|value| value)
            }
        }
    }

    /// A watermark's text shows its scale.
    fn parse(text: &str) -> Option<(Scale, i128)> {
        let (scale, value) = match (text.strip_prefix("0x"), time::parse(text)) {
            (Some(bytes), _) => (Scale::RowVersion, Value::Bytes(hex::decode(bytes).ok()?.into())),
            (_, Some(moment)) => (Scale::Time, moment),
            _ => (Scale::Number, text.into()),
        };
        Some((scale, Self::measure(&value)?))
    }

    fn stored(&self, marks: &BTreeMap<String, String>) -> Option<i128> {
        Self::parse(marks.get(&self.column.name)?).filter(|(scale, _)| *scale == self.scale).map(|(_, mark)| mark)
    }

    fn ceiling(&self, ceilings: &Ceilings) -> i128 {
        match (self.scale, self.column.data_type) {
            (Scale::Time, DataType::TimestampTz { .. }) => ceilings.utc.into(),
            (Scale::Time, _) => ceilings.local.into(),
            (_, DataType::RowVersion) => ceilings.rowversion.map_or(i128::MAX, i128::from),
            (Scale::Number, _) => ceilings.number.map_or(i128::MAX, i128::from),
            _ => i128::MAX,
        }
    }

    /// Midnight `days` ago by the source's clock.
    fn lookback(&self, days: Option<u32>, ceilings: &Ceilings) -> Option<i128> {
        let days = days.filter(|_| self.scale == Scale::Time)?;
        let midnight = (i128::from(time::day_of(ceilings.local)) - i128::from(days)) * i128::from(DAY);
        Some(midnight - (i128::from(ceilings.local) - self.ceiling(ceilings)))
    }
}

/// For each stamp, where reading starts (inclusive); nothing means every row that has that stamp.
#[derive(Clone, Debug, PartialEq)]
pub struct Window(pub Vec<Option<Value<'static>>>);

impl Window {
    /// Nothing when there is neither watermark nor lookback. A target that Lakelift has never
    /// loaded has no `marks`.
    pub fn plan(
        stamps: &[Stamp],
        marks: Option<&BTreeMap<String, String>>,
        lookback: Option<u32>,
        ceilings: &Ceilings,
    ) -> Option<Self> {
        let start = |stamp: &Stamp| {
            // No two rows share a rowversion, so the one that was read need not be read again.
            let next = i128::from(stamp.column.data_type == DataType::RowVersion);
            let by_mark = marks
                .and_then(|marks| stamp.stored(marks))
                .map(|mark| mark.min(stamp.ceiling(ceilings)).saturating_add(next - stamp.overlap));
            // After a load in which this stamp had no value, a lookback would skip what came since.
            let by_lookback = stamp.lookback(lookback, ceilings).filter(|_| by_mark.is_some() || marks.is_none());
            by_mark.into_iter().chain(by_lookback).min().map(|start| stamp.value(start))
        };
        let starts: Vec<_> = stamps.iter().map(start).collect();
        starts.iter().any(Option::is_some).then_some(Self(starts))
    }

    pub fn describe(&self, stamps: &[Stamp]) -> String {
        let parts = stamps.iter().zip(&self.0).map(|(stamp, start)| match start {
            Some(start) => format!("{} >= {start}", stamp.column.name),
            None => format!("{} is set", stamp.column.name),
        });
        parts.collect::<Vec<_>>().join(" or ")
    }
}

/// Finds the new watermarks among the rows that are read.
#[derive(Clone, Debug)]
pub struct Marks(Vec<(Stamp, i128, Option<i128>)>);

impl Marks {
    pub fn new(stamps: &[Stamp], ceilings: &Ceilings) -> Self {
        Self(stamps.iter().map(|stamp| (stamp.clone(), stamp.ceiling(ceilings), None)).collect())
    }

    /// Takes from `more` each watermark that is greater.
    pub fn merge(marks: &mut BTreeMap<String, String>, more: &BTreeMap<String, String>) {
        let measure = |text: &String| Stamp::parse(text).map(|(_, mark)| mark);
        for (column, mark) in more {
            if measure(mark) > marks.get(column).and_then(measure) {
                marks.insert(column.clone(), mark.clone());
            }
        }
    }

    /// Keeps the watermarks from falling below earlier ones.
    pub fn raise_to(&mut self, marks: &BTreeMap<String, String>) {
        for (stamp, ceiling, best) in &mut self.0 {
            *best = (*best).max(stamp.stored(marks).map(|mark| mark.min(*ceiling)));
        }
    }

    /// Makes a window's start the least watermark, so that a window with no rows is remembered.
    pub fn raise_to_start(&mut self, window: &Window) {
        for ((_, _, best), start) in self.0.iter_mut().zip(&window.0) {
            *best = best.or(start.as_ref().and_then(Stamp::measure));
        }
    }

    /// For each stamp, the watermark or the window's start, whichever is earlier.
    pub fn followed_by(&self, window: &Window) -> BTreeMap<String, String> {
        let earlier = |((stamp, ceiling, best), start): (&(Stamp, i128, Option<i128>), &Option<Value<'_>>)| {
            (stamp.clone(), *ceiling, (*best).min(start.as_ref().and_then(Stamp::measure)))
        };
        Self(self.0.iter().zip(&window.0).map(earlier).collect()).stored()
    }

    /// Whether one mark lies before another. Log positions have one length, and so compare as text.
    pub fn is_before(mark: &str, other: &str) -> bool {
        Stamp::parse(mark).zip(Stamp::parse(other)).map_or(mark < other, |(mark, other)| mark.1 < other.1)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the row has a stamp above its watermark.
    pub fn precede(&self, rows: &BatchReader, row: usize) -> bool {
        self.0.iter().any(|(stamp, _, best)| Stamp::measure(&rows.value(row, stamp.index)) > *best)
    }

    pub fn see(&mut self, rows: &BatchReader) {
        for (stamp, ceiling, best) in &mut self.0 {
            let values = (0..rows.rows()).filter_map(|row| Stamp::measure(&rows.value(row, stamp.index)));
            *best = (*best).max(values.filter(|value| value <= ceiling).max());
        }
    }

    pub fn stored(&self) -> BTreeMap<String, String> {
        let marks = self
            .0
            .iter()
            .filter_map(|(stamp, _, best)| Some((stamp.column.name.clone(), stamp.value((*best)?).to_string())));
        marks.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::batch::BatchBuilder;

    fn ticks(text: &str) -> i64 {
        Stamp::measure(&time::parse(text).unwrap()).unwrap() as i64
    }

    /// The stored watermark after reading `values`, and the next window's start.
    fn follow(
        data_type: DataType,
        overlap: Option<u64>,
        lookback: Option<u32>,
        values: &[Value<'_>],
    ) -> (String, String) {
        let columns = [Column::new("at", data_type)];
        let stamps = [Stamp::new(&columns[0], 0, overlap).unwrap()];
        let ceilings = Ceilings {
            local: ticks("2024-06-01 14:00"),
            utc: ticks("2024-06-01 12:00"),
            rowversion: Some(9),
            number: Some(100),
        };
        let mut builder = BatchBuilder::new(&columns);
        for value in values {
            builder.push(0, value.clone()).unwrap();
            builder.end_row();
        }
        let mut marks = Marks::new(&stamps, &ceilings);
        marks.see(&BatchReader::new(&columns, &builder.finish().unwrap()).unwrap());
        let stored = marks.stored();
        (stored["at"].clone(), Window::plan(&stamps, Some(&stored), lookback, &ceilings).unwrap().describe(&stamps))
    }

    #[test]
    fn the_bound_has_the_columns_own_type() {
        let seventh = ["2024-01-01 00:00:00.1234567".into(), "2024-01-01 00:00:00.1234568".into()];
        assert_eq!(
            follow(DataType::Timestamp { digits: 7 }, Some(0), None, &seventh).1,
            "at >= 2024-01-01 00:00:00.1234568"
        );
        let third = ["2024-01-01 02:00:00.003".into()];
        assert_eq!(follow(DataType::DateTime, None, None, &third).1, "at >= 2024-01-01 00:50:00.003");
        assert_eq!(follow(DataType::DateTime, None, None, &["1753-01-01".into()]).1, "at >= 1753-01-01 00:00:00");
        assert_eq!(follow(DataType::UInt8, Some(10), Some(3), &[Value::Int(4)]).1, "at >= 0");
    }

    #[test]
    fn the_later_instant_wins_whatever_its_offset() {
        let values = ["2024-01-01 00:30 +05:45".into(), "2023-12-31 23:00 -08:00".into()];
        let zoned = DataType::TimestampTz { digits: 7, offset: true };
        assert_eq!(follow(zoned, Some(0), None, &values).0, "2024-01-01 07:00:00+00:00");
        assert_eq!(follow(zoned, None, Some(365), &values).1, "at >= 2023-06-01 22:00:00+00:00");
    }

    #[test]
    fn nothing_above_the_ceiling_becomes_the_watermark() {
        let values = ["2024-05-01".into(), "2999-01-01".into(), Value::Null];
        assert_eq!(follow(DataType::Date, None, Some(1), &values), ("2024-05-01".into(), "at >= 2024-04-30".into()));
        assert_eq!(follow(DataType::Int32, None, None, &[Value::Int(100), Value::Int(102)]).0, "100");
        let versions = [8_u64, 11].map(|version| Value::Bytes(version.to_be_bytes().to_vec().into()));
        assert_eq!(follow(DataType::RowVersion, None, None, &versions).1, "at >= 0x0000000000000009");
    }
}
