use fastrand::Rng;

use super::any_ticks;
use crate::model::Value;
use crate::model::time::{self, parse, parse_time};

#[test]
fn iso_spellings_are_read() {
    let cases = [
        ("0001-01-01", "0001-01-01"),
        ("2024-02-29T01:02", "2024-02-29 01:02:00"),
        ("1969-12-31 23:59:59.999999900", "1969-12-31 23:59:59.9999999"),
        ("2024-01-01 00:00:00Z", "2024-01-01 00:00:00+00:00"),
        ("2024-01-01 00:30:00 +05:45", "2024-01-01 00:30:00+05:45"),
        ("2024-01-01T00:00-08", "2024-01-01 00:00:00-08:00"),
        ("2024-01-01 00:00-00:30", "2024-01-01 00:00:00-00:30"),
        ("-infinity", "-infinity"),
    ];
    for (text, wanted) in cases {
        assert_eq!(parse(text).map(|value| value.to_string()).as_deref(), Some(wanted));
    }
    assert_eq!(parse("0001-01-01"), Some(Value::Date(time::FIRST_DAY)));
    assert_eq!(parse("9999-12-31"), Some(Value::Date(time::LAST_DAY)));
}

#[test]
fn reported_moments_sort_as_text() {
    let texts = [-1, 0, 460 * time::MILLISECOND, 466 * time::MILLISECOND].map(time::iso);
    assert_eq!(
        texts,
        [
            "1969-12-31T23:59:59.999Z",
            "1970-01-01T00:00:00.000Z",
            "1970-01-01T00:00:00.460Z",
            "1970-01-01T00:00:00.466Z"
        ]
    );
}

#[test]
fn what_is_no_moment_or_would_be_rounded_is_not_read() {
    for text in ["", "0000-00-00", "2023-02-29", "24-01-01", "01/02/2024", "1704067200", "99999-01-01 00:00"] {
        assert_eq!(parse(text), None, "{text}");
    }
    for clock in
        ["10", "24:01", "10:60", "23:59:60", "10:00.5", "10:00:00.12345678", "10:00Z05:00", "10:00+24:00", "10:00+é"]
    {
        assert_eq!((parse(&format!("2024-01-01 {clock}")), parse_time(clock)), (None, None), "{clock}");
    }
}

#[test]
fn spellings_round_trip_and_sort_as_their_moments() {
    let mut random = Rng::with_seed(7);
    for _ in 0..3000 {
        let ticks = any_ticks(&mut random) / 1000 * 1000;
        let zoned = Value::TimestampTz(random.i64(i64::MIN / 2..i64::MAX / 2), random.i16(-840..=840));
        for value in [Value::Timestamp(ticks), Value::Date(time::day_of(ticks)), zoned] {
            assert_eq!(parse(&value.to_string()), Some(value));
        }
        let later = ticks + 10_i64.pow(random.u32(..12));
        assert!(Value::Timestamp(ticks).to_string() < Value::Timestamp(later).to_string());
    }
}

#[test]
fn damaged_text_is_refused_or_means_what_it_is_read_as() {
    let mut random = Rng::with_seed(8);
    for _ in 0..20_000 {
        let mut letters: Vec<char> = "2024-02-29 23:59:59.1234567+05:45".chars().collect();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..letters.len());
            let noise =
                std::iter::repeat_n(random.choice(['9', '-', '+', ':', '.', 'Z', 'é']).unwrap(), random.usize(..12));
            letters.splice(at..=at, noise);
        }
        if let Some(value) = parse(&String::from_iter(letters)) {
            assert_eq!(parse(&value.to_string()), Some(value));
        }
    }
}
