//! The page at `/`. It has no script and loads nothing, and `maud` escapes all that it shows.

mod search;

use std::collections::BTreeSet;
use std::fmt::Display;

use discovery::status::Status;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use model::{Notice, text};
use render::Grouped;
use render::fleet::Service;

use super::notices::{assumptions, distinct};
use super::services;
use super::terminal::count;

pub use self::search::Search;

/// Up to this many services, each is shown unfolded.
const UNFOLDED: usize = 8;

/// The most hosts that a service's summary line shows.
const HOSTS_SHOWN: usize = 2;

pub fn render(status: &Status, search: &Search) -> Markup {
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
                (PreEscaped(text::escape(&body(status, search).into_string())))
            }
        }
    }
}

fn body(status: &Status, search: &Search) -> Markup {
    let all = status.fleet.services().into_iter();
    let mut services =
        Vec::from_iter(all.map(|((cluster, name), it)| (format!("{cluster}/{name}"), it)));
    services.retain(|(title, service)| search.finds(title, service));
    services
        .sort_by_key(|(_, it)| (!it.is_down(), it.deployment.is_none(), it.problems.is_empty()));
    let titles = BTreeSet::from_iter(services.iter().map(|(title, _)| title.as_str()));
    let problems = about(&titles, &status.fleet.notices.problems);
    let warnings = about(&titles, &status.fleet.notices.warnings);
    let urgent_count = services.partition_point(|(_, it)| it.is_down() || it.deployment.is_some());
    let (urgent, others) = services.split_at(urgent_count);
    html! {
        (header(status))
        (search.form())
        @if !urgent.is_empty() {
            h2 { "Down or in a deploy" }
            @for (title, it) in urgent { (service(title, it, urgent.len() <= UNFOLDED)) }
        }
        h2 { "Problems" }
        @if problems.is_empty() {
            p.quiet { "Nothing is held back." }
        } @else {
            (table("problems", "bad", &problems))
        }
        @if !warnings.is_empty() {
            h2 { "Warnings" }
            (table("warnings", "doubtful", &warnings))
        }
        @if !others.is_empty() || urgent.is_empty() {
            h2 { "Services" }
        }
        @if services.is_empty() && search.is_empty() {
            p.quiet { "No running task has a record." }
        } @else if services.is_empty() {
            p.quiet { "The search finds no service." }
        }
        @for (title, it) in others { (service(title, it, services.len() <= UNFOLDED)) }
    }
}

/// The notices of the services with these `titles`, and those of no service.
fn about<'a, R: Copy + Ord>(titles: &BTreeSet<&str>, all: &'a Grouped<R>) -> Vec<&'a Notice<R>> {
    let is_shown = |notice: &&Notice<R>| match (&notice.cluster, &notice.service) {
        (Some(cluster), Some(name)) => titles.contains(format!("{cluster}/{name}").as_str()),
        _ => true,
    };
    all.distinct().filter(is_shown).collect()
}

fn header(status: &Status) -> Markup {
    let Status { counts, catalog, sources, .. } = status;
    html! {
        h1 { "cloudmap-sd " span.quiet { (status.version) } }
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
        @if status.reads.iter().any(|read| read.is_stale) {
            p.bad { "A catalog cannot be read now, so this page and the answers are out of date." }
        }
        @if sources.iter().any(|it| it.error.is_some() && !it.optional) {
            p.bad { "A required source is down, so /prometheus and /traefik answer 503." }
        } @else if !status.ready {
            p.bad { "No sweep has finished yet, so /prometheus and /traefik answer 503." }
        }
    }
}

fn table<R: Display>(id: &str, tone: &str, notices: &[&Notice<R>]) -> Markup {
    html! {
        table id=(id) {
            tr { th { "Service" } th { "Container" } th { "Reason" } th { "What to change" } }
            @for notice in notices {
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
                span.hosts { (hosts(service)) }
                span { (count(service.tasks.len(), "task")) }
                span { (count(service.targets.len(), "target")) }
                span { (count(service.routes.len(), "route")) }
                span.state {
                    @if service.is_down() {
                        span.bad { "down" }
                    } @else if service.deployment.is_some() {
                        span.doubtful { "in a deploy" }
                    } @else if !problems.is_empty() {
                        span.bad { (count(problems.len(), "problem")) }
                    }
                }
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

fn hosts(service: &Service) -> String {
    let all = BTreeSet::from_iter(service.routes.iter().flat_map(|route| &route.hosts));
    let shown = Vec::from_iter(all.iter().take(HOSTS_SHOWN).map(|host| host.as_str())).join(", ");
    match all.len().saturating_sub(HOSTS_SHOWN) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

fn notice_row<R>(tone: &str, kind: &str, notice: &Notice<R>) -> Markup {
    let container = notice.container.as_deref().unwrap_or_default();
    html! { tr { th class=(tone) { (kind) } td { (container) } td { (notice.message) } } }
}
