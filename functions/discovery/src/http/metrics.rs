//! `/metrics`: the counts of `/status`, in Prometheus's text format.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Display;

use model::{ClusterArn, text};
use render::Grouped;
use render::fleet::{Fleet, Service};
use render::prometheus::Shape;
use strum::IntoEnumIterator;

use super::status::{CatalogUse, ReadAge, SourceStatus, Status};

pub(crate) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The labels of the metrics that name a service. No tag may take one of these names.
pub(super) const OWN_LABELS: [&str; 7] =
    ["account", "region", "cluster", "service", "definition", "deployment", "traefik_service"];

/// The most services that one metric has a series for.
const MAX_SERVICES: usize = 500;
/// Allows two revisions for each of `MAX_SERVICES`.
const MAX_WEIGHTS: usize = 2 * MAX_SERVICES;
/// ECS's limit on a name.
const MAX_VALUE_CHARS: usize = 255;

/// Every metric is a gauge of Cloud Map's content, because a counter would differ between a
/// function's instances. `shape` has the tags that become labels of the per-service metrics.
pub(crate) fn render(status: &Status, shape: &Shape) -> String {
    let Status { sources, fleet, reads, .. } = status;
    let version = label_set(&[("version", status.version)]);
    let mut text = family("build_info", "The release that answers.", [(version, 1)]);
    let mut gauge = |name: &str, help: &str, value: f64| {
        text += &family(name, help, [(String::new(), value)]);
    };
    let Status { ready, counts, catalog: CatalogUse { instances, capacity, .. }, .. } = *status;
    gauge("ready", "Whether a sweep has finished, and each required source is up.", ready.into());
    gauge("services", "Services and task groups with a record.", counts.services as f64);
    gauge("tasks", "Tasks with a record.", counts.tasks as f64);
    gauge("targets", "Prometheus targets.", counts.targets as f64);
    gauge("routers", "Traefik routers.", counts.routers as f64);
    gauge("catalog_instances", "Instances in the stack's namespace.", instances.into());
    gauge("catalog_capacity", "Instances that the stack's namespace can hold.", capacity.into());
    if let Some(sweep) = status.last_sweep {
        let finished_at = sweep.finished_at.as_second() as f64;
        let failed = sweep.failed.into();
        gauge("last_sweep_timestamp_seconds", "When the last sweep finished.", finished_at);
        gauge("last_sweep_failed_tasks", "Tasks that the last sweep failed to record.", failed);
    }
    text += &by_reason("problems", "Problems in /status, by reason.", &fleet.notices.problems);
    text += &by_reason("warnings", "Warnings in /status, by reason.", &fleet.notices.warnings);
    text + &by_service(fleet, shape) + &by_source(sources) + &by_catalog(reads)
}

fn by_reason<R>(name: &str, help: &str, notices: &Grouped<R>) -> String
where
    R: Copy + Ord + Display + IntoEnumIterator,
{
    let series = R::iter().map(|reason| {
        (label_set(&[("reason", &reason.to_string())]), notices.count(|it| it == reason))
    });
    family(name, help, series)
}

/// A service has a series only while its count is above zero, or its deployment is open.
fn by_service(fleet: &Fleet, shape: &Shape) -> String {
    let services = fleet.services();
    let labels_of =
        |(cluster, name): &(String, String), service: &Service, more: &[(&str, &str)]| {
            let arn = fleet.home.cluster(cluster);
            let part = |of: fn(&ClusterArn) -> &str| arn.as_ref().map_or("", of);
            let mut labels = vec![
                ("account", part(ClusterArn::account)),
                ("region", part(ClusterArn::region)),
                ("cluster", arn.as_ref().map_or(cluster, ClusterArn::name)),
                ("service", name),
            ];
            labels.extend(more);
            for (label, key) in shape.names() {
                let value = service.newest.zip(key).and_then(|(record, key)| record.tag(key));
                if let Some(value) = value {
                    labels.push((label, value));
                }
            }
            label_set(&labels)
        };

    let mut weights = BTreeMap::new();
    for (key, service) in &services {
        for revision in service.deployment.iter().flat_map(|it| &it.revisions) {
            let Some(percent) = revision.percent else { continue };
            // A revision that gets no traffic has no Traefik service, but still gets a series.
            let mut names =
                Vec::from_iter(revision.traefik_services.iter().map(|it| format!("{it}@http")));
            if names.is_empty() {
                names.push(String::new());
            }
            for name in &names {
                let more = [
                    ("definition", revision.definition.as_str()),
                    ("deployment", revision.deployment.as_deref().unwrap_or_default()),
                    ("traefik_service", name),
                ];
                weights.insert(labels_of(key, service, &more), percent / 100.0);
            }
        }
    }
    let mut omitted = weights.len().saturating_sub(MAX_WEIGHTS);
    let help = "A revision's part of the traffic in an open deployment, from 0 to 1.";
    let mut text = family("deployment_weight", help, weights.into_iter().take(MAX_WEIGHTS));

    let mut add_counts = |name: &str, help: &str, count: fn(&Service) -> usize| {
        let mut counts = BTreeMap::<_, usize>::new();
        for (key, service) in services.iter().filter(|(_, service)| count(service) > 0) {
            *counts.entry(labels_of(key, service, &[])).or_default() += count(service);
        }
        let mut counts = Vec::from_iter(counts);
        counts.sort_by_key(|(_, count)| Reverse(*count));
        omitted += counts.len().saturating_sub(MAX_SERVICES);
        text += &family(name, help, counts.into_iter().take(MAX_SERVICES));
    };
    add_counts("service_problems", "A service's distinct problems.", |it| it.problems.len());
    add_counts("service_warnings", "A service's distinct warnings.", |it| it.warnings.len());
    add_counts("service_closed_routers", "A service's routers that answer 503.", |it| {
        it.routes.iter().filter(|route| route.fails_closed).count()
    });
    let help = "Per-service series that are left out because there are too many.";
    text + &family("service_series_omitted", help, [(String::new(), omitted)])
}

fn by_catalog(reads: &[ReadAge]) -> String {
    let series = reads.iter().map(|ReadAge { account, region, catalog, age, .. }| {
        (
            label_set(&[("account", account), ("region", region), ("catalog", catalog)]),
            age.as_secs(),
        )
    });
    family("read_age_seconds", "The age of the read that a catalog is served from.", series)
}

fn by_source(sources: &[SourceStatus]) -> String {
    let labels = |it: &SourceStatus| {
        let optional = if it.optional { "true" } else { "false" };
        label_set(&[
            ("account", &it.account),
            ("region", &it.region),
            ("catalog", &it.catalog),
            ("optional", optional),
        ])
    };
    let up = sources.iter().map(|it| (labels(it), u8::from(it.error.is_none())));
    let swept = sources.iter().filter_map(|it| Some((labels(it), it.last_sweep?.as_second())));
    family("source_up", "Whether a source is served.", up)
        + &family("source_last_sweep_timestamp_seconds", "When its last sweep finished.", swept)
}

/// One metric family in text format. Empty if there are no series.
fn family(
    name: &str,
    help: &str,
    series: impl IntoIterator<Item = (String, impl Display)>,
) -> String {
    let lines = series.into_iter().map(|(labels, it)| format!("cloudmap_sd_{name}{labels} {it}\n"));
    let lines = String::from_iter(lines);
    if lines.is_empty() {
        return lines;
    }
    format!("# HELP cloudmap_sd_{name} {help}\n# TYPE cloudmap_sd_{name} gauge\n{lines}")
}

/// Truncates and escapes the values, since a task's group can be any text that `RunTask` was given.
fn label_set(labels: &[(&str, &str)]) -> String {
    let pairs = labels.iter().map(|(name, value)| {
        let plain = text::escape(&String::from_iter(value.chars().take(MAX_VALUE_CHARS)));
        format!("{name}=\"{}\"", plain.replace('\\', r"\\").replace('"', "\\\""))
    });
    format!("{{{}}}", Vec::from_iter(pairs).join(","))
}
