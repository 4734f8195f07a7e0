//! `/metrics`: the counts of `/status`, in Prometheus's text format.

use std::fmt::Display;

use render::Grouped;
use strum::IntoEnumIterator;

use super::status::{CatalogUse, Report, Status};

pub(crate) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// All are gauges of Cloud Map's content: a counter would differ between a function's instances.
pub(crate) fn render(Report { status, fleet, .. }: &Report) -> String {
    let mut text = String::new();
    let mut gauge = |name: &str, help: &str, value: f64| {
        text += &format!("{}cloudmap_sd_{name} {value}\n", header(name, help));
    };
    let Status { ready, counts, catalog: CatalogUse { instances, capacity, .. }, .. } = *status;
    gauge("ready", "Whether a sweep has finished, so that polls are answered.", ready.into());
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
    text + &by_reason("warnings", "Warnings in /status, by reason.", &fleet.notices.warnings)
}

fn header(name: &str, help: &str) -> String {
    format!("# HELP cloudmap_sd_{name} {help}\n# TYPE cloudmap_sd_{name} gauge\n")
}

fn by_reason<R>(name: &str, help: &str, notices: &Grouped<R>) -> String
where
    R: Copy + Ord + Display + IntoEnumIterator,
{
    let series = R::iter().map(|reason| {
        let count = notices.count(|it| it == reason);
        format!("cloudmap_sd_{name}{{reason=\"{reason}\"}} {count}\n")
    });
    std::iter::once(header(name, help)).chain(series).collect()
}
