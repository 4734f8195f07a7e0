//! A label's value, read as Go would read it.

use std::net::IpAddr;

use serde_json::Value;

/// What a field holds. The head of `schema.txt` explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Type {
    Object,
    Switch,
    Named,
    Indexed,
    Server,
    Text,
    Bool,
    Int,
    Duration,
    List,
    TextMap,
    IntMap,
    Plugins,
    Middlewares,
    Service,
    Transport,
    Forbidden,
}

/// Traefik's decoder joins a document's lists with this character and splits them again. In an
/// item it adds items, and at the start of a plugin option it fails the whole document.
pub(crate) const LIST_SEPARATOR: char = '║';

const UNITS: [(&str, u64); 8] = [
    ("h", 3_600_000_000_000),
    ("m", 60_000_000_000),
    ("s", 1_000_000_000),
    ("ms", 1_000_000),
    ("us", 1_000),
    ("\u{b5}s", 1_000),
    ("\u{3bc}s", 1_000),
    ("ns", 1),
];

/// The value for a document, or else what the label should have held.
pub(crate) fn read(ty: Type, text: &str) -> Result<Value, &'static str> {
    match ty {
        Type::Text | Type::Service | Type::Transport | Type::TextMap => Ok(text.into()),
        Type::Bool => boolean(text).map(Value::from).ok_or("true or false"),
        Type::Switch => Ok((text.is_empty() || text.eq_ignore_ascii_case("true")).into()),
        Type::Int | Type::IntMap => {
            text.parse::<i64>().map(Value::from).map_err(|_| "a whole number")
        }
        Type::Duration => nanoseconds(text)
            .map(|count| duration(count).into())
            .ok_or("a duration such as 500ms, 10s or 1h30m"),
        Type::List | Type::Middlewares if text.contains(LIST_SEPARATOR) => {
            Err("a list without the character U+2551, which Traefik's decoder reserves")
        }
        Type::List | Type::Middlewares if text.is_empty() => Ok(Value::Array(Vec::new())),
        Type::List | Type::Middlewares => Ok(text.split(',').map(str::trim).collect()),
        Type::Object
        | Type::Named
        | Type::Indexed
        | Type::Server
        | Type::Plugins
        | Type::Forbidden => Err("fields"),
    }
}

/// The spellings that Go's `ParseBool` takes.
pub(crate) fn boolean(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

/// Whether a value was clearly meant as false, even if Go would not read it as a boolean.
pub(crate) fn means_off(text: &str) -> bool {
    ["false", "f", "0", "no", "off"].contains(&text.trim().to_lowercase().as_str())
}

/// Whether it is an IP address, or a range in CIDR form.
pub(crate) fn is_range(text: &str) -> bool {
    let (address, prefix) = text.split_once('/').unwrap_or((text, "0"));
    address.parse::<IpAddr>().is_ok_and(|address| {
        let bits = if address.is_ipv4() { 32 } else { 128 };
        !prefix.starts_with('+') && prefix.parse::<u8>().is_ok_and(|prefix| prefix <= bits)
    })
}

/// A bare integer is seconds; anything else is a run of decimal numbers with units.
fn nanoseconds(text: &str) -> Option<i64> {
    if let Ok(seconds) = text.parse::<i64>() {
        return seconds.checked_mul(1_000_000_000);
    }
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    let mut total = 0_i64;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let (_, unit) = UNITS.into_iter().find(|(name, _)| *name == unit)?;
        total = total.checked_add(scale(number, unit)?)?;
        rest = tail;
        if rest.is_empty() {
            return Some(if text.starts_with('-') { -total } else { total });
        }
    }
}

fn scale(number: &str, unit: u64) -> Option<i64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') {
        return None;
    }
    let fraction = &fraction[..fraction.len().min(18)];
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let divisor = 10_u128.pow(fraction.len().try_into().ok()?);
    (digits.checked_mul(unit.into())? / divisor).try_into().ok()
}

/// One spelling for each duration, which every release reads.
fn duration(nanoseconds: i64) -> String {
    match nanoseconds {
        n if n % 1_000_000_000 == 0 => format!("{}s", n / 1_000_000_000),
        n if n % 1_000_000 == 0 => format!("{}ms", n / 1_000_000),
        n => format!("{n}ns"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_follow_go() {
        for (text, read_as) in [
            ("10", "10s"),
            ("-0", "0s"),
            ("1h30m", "5400s"),
            ("1.5m", "90s"),
            (".25s", "250ms"),
            ("+5.s", "5s"),
            ("-3µs", "-3000ns"),
            ("0.3333333333333333333333h", "1199999999999ns"),
        ] {
            assert_eq!(read(Type::Duration, text), Ok(read_as.into()), "{text}");
        }
        for text in ["", "-", "s", ".s", "1d", "1.5", "1 s", "1S", "1s5", "1..2s", "2562048h"] {
            assert!(read(Type::Duration, text).is_err(), "{text}");
        }
    }
}
