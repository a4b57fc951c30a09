//! Reads wall-clock time as Unix seconds, and durations as people type them.

use std::time::Duration;

use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};

pub const DAY_SECS: i64 = 24 * 3600;

/// 2026-01-01. This program is younger, so a clock that reads less is wrong.
pub const EARLIEST_PLAUSIBLE: i64 = 1_767_225_600;

const LONGEST: Duration = Duration::from_hours(36_500 * 24);

pub fn now() -> i64 {
    Timestamp::now().as_second()
}

/// Returns the base for expiry dates: a certificate made on a host that woke in 1970 must outlive the clock's repair.
pub fn plausible(now: i64) -> i64 {
    now.max(EARLIEST_PLAUSIBLE)
}

pub fn fault() -> Option<String> {
    let now = now();
    if now >= EARLIEST_PLAUSIBLE {
        return None;
    }
    Some(format!("the clock reads {}, so hosts with tokens that expire must wait; set it", show(now)))
}

pub fn show(seconds: i64) -> String {
    match Timestamp::from_second(seconds) {
        Ok(time) => time.to_string(),
        Err(_) => seconds.to_string(),
    }
}

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = if text == "0" { "0s" } else { text };
    let span: Span = text.parse().map_err(|_| "expected a number with a unit, such as 30s, 15m, 12h or 7d")?;
    let duration: SignedDuration = span
        .to_duration(SpanRelativeTo::days_are_24_hours())
        .map_err(|_| "months and years vary in length: use days, such as 90d")?;
    match Duration::try_from(duration) {
        Ok(duration) if duration <= LONGEST => Ok(duration),
        _ => Err("expected from 0s to 36500d".to_owned()),
    }
}

pub fn after(now: i64, duration: Duration) -> i64 {
    now.saturating_add_unsigned(duration.as_secs())
}
