//! The keys of each convention, and what to say about any other.

use model::{Labels, strip_prefix};

use crate::typo;

pub(super) const ENDPOINTS: &str = "prometheus.endpoints.";
pub(super) const COMMON_LABELS: &str = "prometheus.labels.";
pub(super) const PARAMETER: &str = "prometheus.io/param_";
pub(super) const SUFFIXED_PORT: &str = "ECS_PROMETHEUS_EXPORTER_PORT_";

/// Longer keys get no spelling suggestion. The search is quadratic in a key's length, and would
/// slow down every team's polls.
const LONGEST_COMPARED: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Field {
    Scrape,
    /// Scrape, every five minutes.
    Slow,
    /// Scrape the only port.
    Dynamic,
    Port,
    Path,
    Scheme,
    Job,
    Interval,
    Timeout,
}

pub(super) const ENDPOINT_FIELDS: [(&str, Field); 6] = [
    ("port", Field::Port),
    ("path", Field::Path),
    ("scheme", Field::Scheme),
    ("job", Field::Job),
    ("interval", Field::Interval),
    ("timeout", Field::Timeout),
];

/// The conventions of other tools, by precedence, each with its port first: the Prometheus Helm
/// chart's, prometheus-ecs-discovery's, and that of the CloudWatch agent and ecsobserver.
pub(super) const FLAT: [&[(&str, Field)]; 3] = [
    &[
        ("prometheus.io/port", Field::Port),
        ("prometheus.io/scrape", Field::Scrape),
        ("prometheus.io/scrape-slow", Field::Slow),
        ("prometheus.io/scrape_slow", Field::Slow),
        ("prometheus.io/path", Field::Path),
        ("prometheus.io/scheme", Field::Scheme),
    ],
    &[
        ("PROMETHEUS_EXPORTER_PORT", Field::Port),
        ("PROMETHEUS_EXPORTER_PATH", Field::Path),
        ("PROMETHEUS_EXPORTER_SCHEME", Field::Scheme),
        ("PROMETHEUS_EXPORTER_JOB_NAME", Field::Job),
        ("PROMETHEUS_DYNAMIC_EXPORT", Field::Dynamic),
    ],
    &[
        ("ECS_PROMETHEUS_EXPORTER_PORT", Field::Port),
        ("ECS_PROMETHEUS_METRICS_PATH", Field::Path),
        ("ECS_PROMETHEUS_EXPORTER_METRICS_PATH", Field::Path),
        ("ECS_PROMETHEUS_JOB_NAME", Field::Job),
    ],
];

const PER_PORT: &str = "is not read, since only the agent's own settings say which port it is \
                        for: use prometheus.endpoints.<name>.port with .path and .job";

/// Prefixes of keys that those tools read and we do not, each with the rest of its error message.
const REFUSED: [(&str, &str); 4] = [
    (
        "PROMETHEUS_EXPORTER_SERVER_NAME",
        "is not read, because no label may name another host, and the task's own address is \
         scraped: remove it, and for a certificate's name set the job's tls_config.server_name",
    ),
    (
        "prometheus.io/probe",
        "is not read, because a probe needs a scrape config of its own: remove it, or select the \
         targets there by their meta labels",
    ),
    ("ECS_PROMETHEUS_JOB_NAME_", PER_PORT),
    ("ECS_PROMETHEUS_METRICS_PATH_", PER_PORT),
];

pub(super) fn is_for_prometheus(key: &str) -> bool {
    let prefixes =
        ["prometheus.", "prometheus_exporter_", "prometheus_dynamic_export", "ecs_prometheus_"];
    prefixes.iter().any(|prefix| strip_prefix(key, prefix).is_some())
}

/// Whether the label sets a scrape's parameters, or a path, which may have them too.
pub(crate) fn may_hold_a_secret(key: &str) -> bool {
    let key = key.to_lowercase();
    is_for_prometheus(&key)
        && !key.starts_with(COMMON_LABELS)
        && (key.contains("param") || key.contains("path"))
}

/// The key's convention in [`FLAT`], and its field.
pub(super) fn flat(key: &str) -> Option<(usize, Field)> {
    let find = |(index, keys): (_, &&[(&str, Field)])| {
        keys.iter().find(|(known, _)| *known == key).map(|(_, field)| (index, *field))
    };
    FLAT.iter().enumerate().find_map(find)
}

/// For a key that we do not read: the rest of its error message, and the key that was probably
/// meant.
pub(super) fn explain_unknown(key: &str, labels: &Labels) -> (String, Option<String>) {
    if let Some((_, rest)) = REFUSED.iter().find(|(start, _)| key.starts_with(start)) {
        return ((*rest).to_owned(), None);
    }
    let meant = near_key(key).filter(|it| !labels.contains_key(it));
    let fix = match &meant {
        Some(meant) => format!("the nearest is {}", meant.escape_debug()),
        None => format!(
            "remove it, or use {ENDPOINTS}<name>.<field>, with port, path, scheme, job, interval, \
             timeout, params.<key> or labels.<key>"
        ),
    };
    (format!("is no label that we read: {fix}"), meant)
}

/// The known key that is the fewest edits from `key`, whatever its letter case, if it is near.
fn near_key(key: &str) -> Option<String> {
    if key.len() > LONGEST_COMPARED {
        return None;
    }
    let segments: Vec<_> = key.split('.').collect();
    let (name, last) = (segments.get(2).unwrap_or(&"<name>"), segments.last()?);
    let flat = FLAT.iter().flat_map(|keys| keys.iter()).map(|(key, _)| (*key).to_owned());
    let fields = ENDPOINT_FIELDS.iter().map(|(field, _)| format!("{ENDPOINTS}{name}.{field}"));
    let maps = ["params", "labels"].map(|map| format!("{ENDPOINTS}{name}.{map}.{last}"));
    let candidates = flat.chain(fields).chain(maps).chain([format!("{COMMON_LABELS}{last}")]);
    typo::nearest(key, candidates, String::as_str)
}
