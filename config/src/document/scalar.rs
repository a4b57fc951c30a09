//! Says what an unquoted scalar means to go-yaml v2, the YAML 1.1 reader inside Kubernetes.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Number, Value};

/// The null, boolean or number that the text stands for, if it is not just text.
pub fn typed(text: &str) -> Option<Value> {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Some(Value::Null),
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => Some(true.into()),
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => Some(false.into()),
        _ if text.starts_with('.') => float(&without_digit_separators(text)?),
        _ if text.starts_with(|first: char| first.is_ascii_digit() || first == '+' || first == '-') => {
            let digits = text.replace('_', "");
            integer(&digits).or_else(|| float(&digits))
        }
        _ => None,
    }
}

/// The bytes of a `!!binary` scalar.
pub fn binary(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text.split_whitespace().collect::<String>()).ok()
}

/// Whether go-yaml quotes this string because, bare, it would read as something else.
pub fn is_ambiguous(text: &str) -> bool {
    let infinite = matches!(text.strip_prefix(['+', '-']).unwrap_or(text), ".inf" | ".Inf" | ".INF");
    infinite || matches!(text, ".nan" | ".NaN" | ".NAN") || typed(text).is_some() || is_base_60(text) || is_time(text)
}

fn without_digit_separators(text: &str) -> Option<String> {
    let is_digit = |character: char| character.is_ascii_digit();
    let between_digits = |(at, _)| text[..at].ends_with(is_digit) && text[at + 1..].starts_with(is_digit);
    if text.match_indices('_').all(between_digits) { Some(text.replace('_', "")) } else { None }
}

fn integer(text: &str) -> Option<Value> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    // Rust would take a second sign here.
    if digits.starts_with('+') {
        return None;
    }
    let magnitude = u64::from_str_radix(digits, radix).ok()?;
    if text.starts_with('-') { 0i64.checked_sub_unsigned(magnitude).map(Value::from) } else { Some(magnitude.into()) }
}

/// Kubernetes passes YAML through JSON, where a whole float loses its point.
fn float(text: &str) -> Option<Value> {
    const LARGEST_EXACT: f64 = (1u64 << 53) as f64;
    let number: f64 = text.parse().ok()?;
    let whole = number.fract() == 0.0 && number.abs() <= LARGEST_EXACT;
    if whole { Some((number as i64).into()) } else { Number::from_f64(number).map(Value::Number) }
}

fn is_base_60(text: &str) -> bool {
    let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit() || byte == b'_');
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    if !unsigned.starts_with(|first: char| first.is_ascii_digit()) {
        return false;
    }
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let Some((first, sixties)) = whole.split_once(':') else { return false };
    let is_below_60 = |part: &str| short_number(part).is_some_and(|number| number < 60);
    is_digits(first) && is_digits(fraction) && sixties.split(':').all(is_below_60)
}

/// Reads a number of one or two digits.
fn short_number(digits: &str) -> Option<u32> {
    if digits.len() > 2 || digits.starts_with('+') {
        return None;
    }
    digits.parse().ok()
}

/// Whether the text is a date, alone or with a time: after a `T` with a zone, or after spaces with none.
fn is_time(text: &str) -> bool {
    if text.as_bytes().get(4) != Some(&b'-') {
        return false;
    }
    if let Some((date, time)) = text.split_once(['T', 't']) {
        let Some(zone_start) = time.find(['Z', '+', '-']) else { return false };
        let (clock, zone) = time.split_at(zone_start);
        return is_date(date) && is_clock(clock) && is_zone(zone);
    }
    match text.split_once(' ') {
        Some((date, clock)) => is_date(date) && is_clock(clock.trim_start_matches(' ')),
        None => is_date(text),
    }
}

fn is_date(text: &str) -> bool {
    let [year, month, day] = text.splitn(3, '-').collect::<Vec<_>>()[..] else { return false };
    if year.starts_with('+') {
        return false;
    }
    let Ok(year) = year.parse::<u32>() else { return false };
    let leap = year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
    let days = match short_number(month) {
        Some(2) => 28 + u32::from(leap),
        Some(4 | 6 | 9 | 11) => 30,
        Some(1..=12) => 31,
        _ => return false,
    };
    short_number(day).is_some_and(|day| (1..=days).contains(&day))
}

fn is_clock(text: &str) -> bool {
    let (whole, fraction) = text.split_once(['.', ',']).unwrap_or((text, "0"));
    let parts: Vec<_> = whole.splitn(3, ':').map(short_number).collect();
    matches!(parts[..], [Some(..24), Some(..60), Some(..60)])
        && !fraction.is_empty()
        && fraction.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_zone(text: &str) -> bool {
    let Some(offset) = text.strip_prefix(['+', '-']) else { return text == "Z" };
    let Some((hours, minutes)) = offset.split_once(':') else { return false };
    offset.len() == 5 && matches!((short_number(hours), short_number(minutes)), (Some(..=24), Some(..=60)))
}
