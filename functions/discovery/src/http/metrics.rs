//! `/metrics`: the counts of `/status`, in Prometheus's text format.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Display;

use model::{ClusterArn, text};
use render::Grouped;
use render::fleet::{Fleet, Service};
use strum::IntoEnumIterator;

use super::status::{CatalogUse, SourceStatus, Status};

pub(crate) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The most services that one metric has a series for.
const MAX_SERVICES: usize = 500;
/// ECS's limit on a name.
const MAX_VALUE_CHARS: usize = 255;

/// All are gauges of Cloud Map's content: a counter would differ between a function's instances.
pub(crate) fn render(status: &Status) -> String {
    let Status { sources, fleet, .. } = status;
    let mut text = String::new();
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
        let (finished_at, failed) = (sweep.finished_at.as_second() as f64, sweep.failed.into());
        gauge("last_sweep_timestamp_seconds", "When the last sweep finished.", finished_at);
        gauge("last_sweep_failed_tasks", "Tasks that the last sweep failed to record.", failed);
    }
    text += &by_reason("problems", "Problems in /status, by reason.", &fleet.notices.problems);
    text += &by_reason("warnings", "Warnings in /status, by reason.", &fleet.notices.warnings);
    text + &by_service(fleet) + &by_source(sources)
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

/// A service has a series only while its count is above zero.
fn by_service(fleet: &Fleet) -> String {
    let (services, mut omitted) = (fleet.services(), 0);
    let mut metric = |name: &str, help: &str, count: fn(&Service) -> usize| {
        let mut counts = BTreeMap::<_, usize>::new();
        for ((cluster, service), it) in services.iter().filter(|(_, it)| count(it) > 0) {
            let arn = fleet.home.cluster(cluster);
            let part = |of: fn(&ClusterArn) -> &str| arn.as_ref().map_or("", of);
            let labels = label_set(&[
                ("account", part(ClusterArn::account)),
                ("region", part(ClusterArn::region)),
                ("cluster", arn.as_ref().map_or(cluster, ClusterArn::name)),
                ("service", service),
            ]);
            *counts.entry(labels).or_default() += count(it);
        }
        let mut counts = Vec::from_iter(counts);
        counts.sort_by_key(|(_, count)| Reverse(*count));
        omitted += counts.len().saturating_sub(MAX_SERVICES);
        family(name, help, counts.into_iter().take(MAX_SERVICES))
    };
    let text = [
        metric("service_problems", "A service's distinct problems.", |it| it.problems.len()),
        metric("service_warnings", "A service's distinct warnings.", |it| it.warnings.len()),
        metric("service_closed_routers", "A service's routers that answer 503.", |it| {
            it.routes.iter().filter(|route| route.fails_closed).count()
        }),
    ];
    let help = "Series of services that are left out, for their number.";
    text.concat() + &family("service_series_omitted", help, [(String::new(), omitted)])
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

/// Nothing, if there is no series.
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

/// A task's group is whatever `RunTask` was given.
fn label_set(labels: &[(&str, &str)]) -> String {
    let pairs = labels.iter().map(|(name, value)| {
        let plain = text::escape(&String::from_iter(value.chars().take(MAX_VALUE_CHARS)));
        format!("{name}=\"{}\"", plain.replace('\\', r"\\").replace('"', "\\\""))
    });
    format!("{{{}}}", Vec::from_iter(pairs).join(","))
}
