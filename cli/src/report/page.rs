//! The page at `/`. It has no script and loads nothing, and `maud` escapes all that it shows.

use std::fmt::Display;

use discovery::status::Status;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use model::{Notice, text};
use render::Grouped;
use render::fleet::Service;

use super::notices::{assumptions, distinct};
use super::services;
use super::terminal::count;

/// Up to this many services, each is shown unfolded.
const UNFOLDED: usize = 8;

pub fn render(status: &Status) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                link rel="icon" href="data:,";
                title { "cloudmap-sd" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                (PreEscaped(text::escape(&body(status).into_string())))
            }
        }
    }
}

fn body(status: &Status) -> Markup {
    let notices = &status.fleet.notices;
    let mut services = Vec::from_iter(status.fleet.services());
    services.sort_by_key(|(_, service)| service.problems.is_empty());
    html! {
        (header(status))
        h2 { "Problems" }
        @if status.counts.problems == 0 {
            p.quiet { "Nothing is held back." }
        } @else {
            (table("problems", "bad", &notices.problems))
        }
        @if notices.warnings.distinct().next().is_some() {
            h2 { "Warnings" }
            (table("warnings", "doubtful", &notices.warnings))
        }
        h2 { "Services" }
        @if services.is_empty() {
            p.quiet { "No running task has a record." }
        }
        @for ((cluster, name), it) in &services {
            (service(&format!("{cluster}/{name}"), it, services.len() <= UNFOLDED))
        }
    }
}

fn header(status: &Status) -> Markup {
    let Status { counts, catalog, sources, .. } = status;
    html! {
        h1 { "cloudmap-sd" }
        p {
            (count(counts.services, "service")) ", " (count(counts.tasks, "task")) ", "
            (count(counts.targets, "target")) ", " (count(counts.routers, "route"))
        }
        p.quiet {
            "Placement " (status.placement) ". The catalog holds " (catalog.instances) " of "
            (catalog.capacity) " instances. "
            @if let Some(sweep) = &status.last_sweep {
                "The last sweep finished at " (sweep.finished_at.strftime("%F %T UTC")) "."
            }
        }
        @if let Some(sentence) = assumptions(&status.assumed).filter(|_| counts.routers > 0) {
            p.quiet { (sentence) }
        }
        @for source in sources {
            p class=(if source.error.is_none() { "quiet" } else { "bad" }) {
                "Source " (services::describe_source(source))
            }
        }
        @if sources.iter().any(|it| it.error.is_some() && !it.optional) {
            p.bad { "A required source is down, so /prometheus and /traefik answer 503." }
        } @else if !status.ready {
            p.bad { "No sweep has finished yet, so /prometheus and /traefik answer 503." }
        }
    }
}

fn table<R: Copy + Ord + Display>(id: &str, tone: &str, notices: &Grouped<R>) -> Markup {
    html! {
        table id=(id) {
            tr { th { "Service" } th { "Container" } th { "Reason" } th { "What to change" } }
            @for notice in notices.distinct() {
                tr {
                    td {
                        @if let (Some(cluster), Some(name)) = (&notice.cluster, &notice.service) {
                            a href={ "#" (cluster) "/" (name) } { (cluster) "/" (name) }
                        }
                    }
                    td { (notice.container.as_deref().unwrap_or_default()) }
                    td.reason { code class=(tone) { (notice.reason) } }
                    td.wide { (notice.message) }
                }
            }
        }
    }
}

fn service(title: &str, service: &Service, unfolded: bool) -> Markup {
    let problems = distinct(&service.problems);
    html! {
        details open[unfolded] {
            summary {
                span.name { (title) }
                span { (count(service.tasks.len(), "task")) }
                span { (count(service.targets.len(), "target")) }
                span { (count(service.routes.len(), "route")) }
                span.bad { @if !problems.is_empty() { (count(problems.len(), "problem")) } }
            }
            // A link to something inside a folded section unfolds it.
            table id=(title) {
                @for it in &problems { (notice_row("bad", "Problem", it)) }
                @for it in &service.warnings { (notice_row("doubtful", "Warning", it)) }
                @if let Some(deployment) = service.deployment {
                    tr { th { "Deploy" } td {} td { (services::describe_deployment(deployment)) } }
                }
                @for route in &service.routes {
                    tr {
                        th { "Route" }
                        td { (route.router) span.quiet { " " (route.protocol) } }
                        td {
                            code { (route.rule) } " → "
                            code.bad[route.fails_closed] { (services::destination(route)) }
                        }
                    }
                }
                @for target in &service.targets {
                    tr {
                        th { "Target" }
                        td { (target.container) }
                        td {
                            code { (target.url) } " "
                            code.quiet { (services::label_set(target)) }
                        }
                    }
                }
                @for (id, task) in &service.tasks {
                    tr {
                        th { "Task" }
                        td { (task.definition) }
                        td {
                            code { (id) }
                            span.quiet {
                                @if let Some(address) = task.address { " at " (address) }
                                ", health " (task.health)
                            }
                        }
                    }
                }
            }
        }
    }
}

fn notice_row<R>(tone: &str, kind: &str, notice: &Notice<R>) -> Markup {
    let container = notice.container.as_deref().unwrap_or_default();
    html! { tr { th class=(tone) { (kind) } td { (container) } td { (notice.message) } } }
}
