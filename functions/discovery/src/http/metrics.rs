//! `/metrics`: the counts of `/status`, in Prometheus's text format.

use std::fmt::Display;

use render::Grouped;
use strum::IntoEnumIterator;

use super::status::{Report, Status};

pub(crate) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// All are gauges of Cloud Map's content: a counter would differ between a function's instances.
pub(crate) fn render(Report { status, fleet, .. }: &Report) -> String {
    let Status { counts, catalog, last_sweep, .. } = status;
    let mut gauges = vec![
        (
            "ready",
            "Whether a sweep has finished, so that polls are answered.",
            f64::from(status.ready),
        ),
        ("services", "Services and task groups with a record.", counts.services as f64),
        ("tasks", "Tasks with a record.", counts.tasks as f64),
        ("targets", "Prometheus targets.", counts.targets as f64),
        ("routers", "Traefik routers.", counts.routers as f64),
        ("catalog_instances", "Instances in the stack's namespace.", catalog.instances.into()),
        (
            "catalog_capacity",
            "Instances that the stack's namespace can hold.",
            catalog.capacity.into(),
        ),
    ];
    if let Some(sweep) = last_sweep {
        gauges.extend([
            (
                "last_sweep_timestamp_seconds",
                "When the last sweep finished.",
                sweep.finished_at.as_second() as f64,
            ),
            (
                "last_sweep_failed_tasks",
                "Tasks that the last sweep failed to record.",
                sweep.failed.into(),
            ),
        ]);
    }
    let gauges = gauges
        .iter()
        .map(|(name, help, value)| format!("{}cloudmap_sd_{name} {value}\n", header(name, help)));
    let problems =
        by_reason("problems", "Problems in /status, by reason.", &fleet.notices.problems);
    let warnings =
        by_reason("warnings", "Warnings in /status, by reason.", &fleet.notices.warnings);
    gauges.chain([problems, warnings]).collect()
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
