//! Prometheus's durations: whole numbers with units, largest first, such as `1m30s`.

use std::time::Duration;

const UNITS: [(&str, u64); 7] = [
    ("y", 365 * 86_400_000),
    ("w", 7 * 86_400_000),
    ("d", 86_400_000),
    ("h", 3_600_000),
    ("m", 60_000),
    ("s", 1000),
    ("ms", 1),
];

/// `None` for all that Prometheus refuses as a scrape interval or timeout, zero included.
pub(super) fn parse(mut text: &str) -> Option<Duration> {
    let mut units = UNITS.iter();
    let mut milliseconds = 0_u64;
    while !text.is_empty() {
        let (number, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
        let (unit, rest) =
            rest.split_at(rest.find(|c: char| c.is_ascii_digit()).unwrap_or(rest.len()));
        let (_, factor) = units.find(|(name, _)| *name == unit)?;
        milliseconds =
            milliseconds.checked_add(number.parse::<u64>().ok()?.checked_mul(*factor)?)?;
        text = rest;
    }
    // Go counts nanoseconds in an i64.
    let duration = Duration::from_millis(milliseconds);
    (milliseconds > 0 && i64::try_from(duration.as_nanos()).is_ok()).then_some(duration)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_add_up() {
        assert_eq!(parse("1m30s500ms"), Some(Duration::from_millis(90_500)));
    }

    #[test]
    fn what_prometheus_refuses_is_refused() {
        for text in ["", "30", "0s", "1.5m", "30s1m", "1m1m", "s", "-1s", "1 s", "1S", "300y", "1é"]
        {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
