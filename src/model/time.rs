//! Dates and times as ticks of 100 ns, and their ISO text.

use std::fmt;

use chrono::{DateTime, Datelike, NaiveDate, SecondsFormat};

use super::Value;

pub const MILLISECOND: i64 = 10_000;
pub const SECOND: i64 = 10_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const DAY: i64 = 1440 * MINUTE;
/// 0001-01-01 and 9999-12-31, in days since 1970.
pub const FIRST_DAY: i32 = -719_162;
pub const LAST_DAY: i32 = 2_932_896;

/// This machine's clock, in UTC.
pub fn now() -> i64 {
    chrono::Utc::now().timestamp_micros() * 10
}

/// The ticks between two neighbouring values of a type with this many digits of a second.
pub fn step(digits: u8) -> i64 {
    10_i64.pow(7_u32.saturating_sub(digits.into()))
}

pub fn is_infinite(ticks: i64) -> bool {
    ticks == i64::MAX || ticks == i64::MIN
}

pub fn midnight(days: i32) -> Option<i64> {
    match days {
        i32::MAX => Some(i64::MAX),
        i32::MIN => Some(i64::MIN),
        _ => i64::from(days).checked_mul(DAY),
    }
}

/// The day that contains this moment.
pub fn day_of(ticks: i64) -> i32 {
    match ticks {
        i64::MAX => i32::MAX,
        i64::MIN => i32::MIN,
        _ => ticks.div_euclid(DAY) as i32,
    }
}

/// Days since 1970, if the calendar has that date.
pub fn days(year: i32, month: u32, day: u32) -> Option<i32> {
    NaiveDate::from_ymd_opt(year, month, day).map(|date| date.to_epoch_days())
}

pub fn write_date(out: &mut impl fmt::Write, days: i32) -> fmt::Result {
    match NaiveDate::from_epoch_days(days) {
        Some(date) => write!(out, "{:04}-{:02}-{:02}", date.year(), date.month(), date.day()),
        None => out.write_str(if days > 0 { "infinity" } else { "-infinity" }),
    }
}

pub fn write_time(out: &mut impl fmt::Write, ticks: i64) -> fmt::Result {
    let seconds = ticks / SECOND;
    write!(out, "{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)?;
    let (mut fraction, mut width) = (ticks % SECOND, 7);
    if fraction == 0 {
        return Ok(());
    }
    while fraction % 10 == 0 {
        (fraction, width) = (fraction / 10, width - 1);
    }
    write!(out, ".{fraction:0width$}")
}

/// With an offset, `ticks` is in UTC and the text shows the local time.
pub fn write_timestamp(out: &mut impl fmt::Write, ticks: i64, offset: Option<i16>) -> fmt::Result {
    if is_infinite(ticks) {
        return write_date(out, day_of(ticks));
    }
    let local = ticks.saturating_add(i64::from(offset.unwrap_or(0)) * MINUTE);
    write_date(out, day_of(local))?;
    out.write_char(' ')?;
    write_time(out, local.rem_euclid(DAY))?;
    offset.map_or(Ok(()), |minutes| {
        let (sign, minutes) = (if minutes < 0 { '-' } else { '+' }, minutes.unsigned_abs());
        write!(out, "{sign}{:02}:{:02}", minutes / 60, minutes % 60)
    })
}

/// A UTC moment as JSON and logs show it: `2024-02-29T01:02:03.990Z`. The fraction always has three
/// digits, so that moments sort as text.
pub fn iso(ticks: i64) -> String {
    let moment = DateTime::from_timestamp_millis(ticks.div_euclid(MILLISECOND)).unwrap_or_default();
    moment.to_rfc3339_opts(SecondsFormat::Millis, true)
}

fn digits(text: &str) -> Option<u32> {
    let plain = (1..=9).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit());
    plain.then(|| text.bytes().fold(0, |sum, byte| sum * 10 + u32::from(byte - b'0')))
}

/// Reads `HH:MM`, `HH:MM:SS` or `HH:MM:SS.fffffff`, up to `24:00`.
pub fn parse_time(text: &str) -> Option<i64> {
    let (clock, fraction) = text.split_once('.').unwrap_or((text, ""));
    let mut parts = clock.split(':');
    let (hours, minutes) = (digits(parts.next()?)?, digits(parts.next()?)?);
    // Without seconds, a fraction would be one of a minute.
    let seconds = parts.next().map_or(fraction.is_empty().then_some(0), digits)?;
    let fraction = fraction.trim_end_matches('0');
    if parts.next().is_some() || hours > 24 || minutes > 59 || seconds > 59 || fraction.len() > 7 {
        return None;
    }
    let part = if fraction.is_empty() { 0 } else { i64::from(digits(fraction)?) * step(fraction.len() as u8) };
    Some(i64::from(hours * 3600 + minutes * 60 + seconds) * SECOND + part).filter(|ticks| *ticks <= DAY)
}

fn parse_offset(text: &str) -> Option<i16> {
    if text.eq_ignore_ascii_case("z") {
        return Some(0);
    }
    let rest = text.strip_prefix(['+', '-'])?;
    let (hours, minutes) = rest.split_once(':').or(rest.split_at_checked(2))?;
    let minutes = if minutes.is_empty() { 0 } else { digits(minutes).filter(|m| *m < 60)? };
    let total = (digits(hours).filter(|h| *h < 24)? * 60 + minutes) as i16;
    Some(if text.starts_with('-') { -total } else { total })
}

/// Reads an ISO date, with or without a time and an offset, as the kind of value that it spells.
pub fn parse(text: &str) -> Option<Value<'static>> {
    match text {
        "infinity" => return Some(Value::Date(i32::MAX)),
        "-infinity" => return Some(Value::Date(i32::MIN)),
        _ => {}
    }
    let (date, clock) = text.split_once([' ', 'T']).unwrap_or((text, ""));
    let mut parts = date.rsplitn(3, '-');
    let (day, month, year) = (digits(parts.next()?)?, digits(parts.next()?)?, parts.next()?);
    if year.len() < 4 {
        return None;
    }
    let date = days(year.parse().ok()?, month, day)?;
    if clock.is_empty() {
        return Some(Value::Date(date));
    }
    let (clock, zone) = clock.split_at(clock.find(['+', '-', 'Z', 'z']).unwrap_or(clock.len()));
    let local = midnight(date)?.checked_add(parse_time(clock.trim_end())?)?;
    if zone.is_empty() {
        return Some(Value::Timestamp(local));
    }
    let offset = parse_offset(zone)?;
    Some(Value::TimestampTz(local.checked_sub(i64::from(offset) * MINUTE)?, offset))
}
