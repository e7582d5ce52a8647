//! The codec, and the sorting of errors.

use tiberius::ColumnData;
use tiberius::time::{Date, DateTime, DateTime2, SmallDateTime, Time};

use super::column;
use crate::db::sqlserver::codec::{decode, encode, encode_for, parameter};
use crate::db::sqlserver::errors::from_server;
use crate::model::{DataType, Value, fit, time};

fn typed(declared: &str, text: &'static str) -> (Value<'static>, DataType) {
    let data_type = column(declared).data_type;
    (fit(text.into(), data_type).unwrap(), data_type)
}

#[test]
fn extremes_come_back_unchanged() {
    for (declared, text) in [
        ("datetime2(7)", "0001-01-01 00:00:00"),
        ("datetime2(7)", "9999-12-31 23:59:59.9999999"),
        ("datetime2(7)", "1969-12-31 23:59:59.1234567"),
        ("datetime2(0)", "2024-02-29 01:02:03"),
        ("datetimeoffset(7)", "2024-01-01 00:30:00.1234568+05:45"),
        ("datetimeoffset(0)", "2023-12-31 23:00:00-08:00"),
        ("datetime", "1753-01-01 00:00:00.003"),
        ("datetime", "9999-12-31 23:59:59.997"),
        ("smalldatetime", "2079-06-06 23:59:00"),
        ("time(7)", "23:59:59.9999999"),
        ("date", "0001-01-01"),
        ("money", "922337203685477.5807"),
        ("money", "-0.0001"),
        ("decimal(38,0)", "99999999999999999999999999999999999999"),
        ("decimal(38,38)", "0.00000000000000000000000000000000000001"),
        ("uniqueidentifier", "00112233-4455-6677-8899-aabbccddeeff"),
        ("tinyint", "255"),
    ] {
        let (value, data_type) = typed(declared, text);
        assert_eq!(decode(&encode(&value, data_type).unwrap()).to_string(), text);
        assert_eq!(decode(&parameter(&value, data_type).unwrap()).to_string(), text);
        assert_eq!(decode(&encode(&Value::Null, data_type).unwrap()), Value::Null);
    }
}

#[test]
fn the_wire_counts_from_the_servers_epochs() {
    let last = DateTime2::new(Date::new(3_652_058), Time::new(863_999_999_999, 7));
    assert_eq!(decode(&ColumnData::DateTime2(Some(last))).to_string(), "9999-12-31 23:59:59.9999999");
    assert_eq!(decode(&ColumnData::DateTime(Some(DateTime::new(0, 2)))).to_string(), "1900-01-01 00:00:00.007");
    assert_eq!(decode(&ColumnData::SmallDateTime(Some(SmallDateTime::new(1, 61)))).to_string(), "1900-01-02 01:01:00");
}

#[test]
fn every_300th_of_a_second_survives() {
    for fragments in 0..600 {
        let data = ColumnData::DateTime(Some(DateTime::new(-1, fragments)));
        assert_eq!(decode(&encode(&decode(&data), DataType::DateTime).unwrap()), decode(&data));
        assert_eq!(encode_for(&decode(&data), &column("datetime")), Some(data));
    }
}

#[test]
fn what_the_server_cannot_hold_is_refused() {
    let first = i64::from(time::FIRST_DAY) * time::DAY;
    for (declared, value) in [
        ("float", Value::Float(f64::NAN)),
        ("real", Value::Float(f64::NEG_INFINITY)),
        ("date", Value::Date(time::LAST_DAY + 1)),
        ("date", Value::Date(i32::MIN)),
        ("datetime2(6)", Value::Timestamp(i64::MAX)),
        ("datetime2(6)", Value::Timestamp(1)),
        ("datetime2(7)", Value::Timestamp(first - 1)),
        ("datetime", Value::Timestamp(i64::MIN)),
        ("datetimeoffset(7)", Value::TimestampTz(first, -1)),
        ("datetimeoffset(7)", Value::TimestampTz(0, 15 * 60)),
        ("time(7)", Value::Time(time::DAY)),
        ("tinyint", Value::Int(256)),
        ("decimal(9,2)", Value::Decimal(1, 200)),
    ] {
        assert_eq!(encode(&value, column(declared).data_type), None, "{value}");
    }
}

#[test]
fn server_errors_are_sorted() {
    for number in [1205, 4060, 40197, 40501, 40613, 49919] {
        assert!(from_server(number, 16, "").is_transient(), "{number}");
    }
    for number in [219, 2601, 2627, 2714] {
        assert!(from_server(number, 14, "").conflict, "{number}");
    }
    for number in [229, 9002, 18456, 40615] {
        let error = from_server(number, 14, "");
        assert!(!error.is_transient() && error.remedy.is_some(), "{number}");
    }
}
