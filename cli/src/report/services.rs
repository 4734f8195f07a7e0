//! A service's targets and routes in words. The terminal and the page show the same.

use discovery::status::SourceStatus;
use render::fleet::{Deployment, Service};
use render::prometheus::Target;
use render::traefik::{self, Route};

use super::notices::{distinct, within_service};
use super::terminal::{Text, Tone, count};

/// `{job="api", team="shop"}`, or nothing.
pub fn label_set(target: &Target) -> String {
    let pairs: Vec<_> = target.labels.iter().map(|(name, it)| format!("{name}={it:?}")).collect();
    if pairs.is_empty() { String::new() } else { format!("{{{}}}", pairs.join(", ")) }
}

/// `app: <url> <labels> every <interval>`.
pub fn describe_target(target: &Target) -> String {
    let head = format!("{}: {} {}", target.container, target.url, label_set(target));
    let interval = target.interval.as_ref().map(|it| format!(" every {it}"));
    format!("{}{}", head.trim_end(), interval.unwrap_or_default())
}

/// Where a router's requests go.
pub fn destination(route: &Route) -> String {
    match (route.fails_closed, route.protocol, &route.servers[..]) {
        (true, traefik::Protocol::Http, _) => "503 (it fails closed)".to_owned(),
        (true, ..) => "nowhere (it fails closed)".to_owned(),
        (false, _, []) => route.service.clone(),
        (false, _, [first, second, rest @ ..]) if rest.len() > 1 => {
            format!("{first}, {second} and {} more", rest.len())
        }
        (false, _, servers) => servers.join(", "),
    }
}

/// `http api: <rule> on <entry points> -> <servers>`.
pub fn describe_route(route: &Route) -> String {
    let mut head = format!("{} {}: {}", route.protocol, route.router, route.rule);
    if !route.entry_points.is_empty() {
        head = format!("{} on {}", head.trim_end(), route.entry_points.join(", "));
    }
    format!("{} -> {}", head.trim_end(), destination(route))
}

/// `BAKE_TIME: api:1 has 0% (2 tasks), api:2 has 100% (2 tasks)`.
pub fn describe_deployment(deployment: &Deployment) -> String {
    let revisions = deployment.revisions.iter().map(|it| {
        let weight = it.percent.map_or("no set share".to_owned(), |percent| format!("{percent}%"));
        format!("{} has {weight} ({})", it.definition, count(it.tasks, "task"))
    });
    let stage = deployment.stage.as_deref().unwrap_or("stage unknown");
    format!("{stage}: {}", Vec::from_iter(revisions).join(", "))
}

/// `222222222222/eu-west-1 (optional): 12 tasks`.
pub fn describe_source(source: &SourceStatus) -> String {
    let optional = if source.optional { " (optional)" } else { "" };
    let state =
        if source.error.is_none() { count(source.tasks, "task") } else { "down".to_owned() };
    format!("{}/{}{optional}: {state}", source.account, source.region)
}

/// Writes a service's rows. The caller writes the heading.
pub fn write(service: &Service, text: &mut Text) {
    if let Some(deployment) = service.deployment {
        text.row(Tone::Plain, "deploy", &describe_deployment(deployment));
    }
    for target in &service.targets {
        text.row(Tone::Good, "target", &describe_target(target));
    }
    for route in &service.routes {
        let tone = if route.fails_closed { Tone::Bad } else { Tone::Good };
        text.row(tone, "route", &describe_route(route));
    }
    for it in distinct(&service.problems) {
        text.row(Tone::Bad, "problem", &format!("{} [{}]", within_service(&it), it.reason));
    }
    for it in &service.warnings {
        text.row(Tone::Doubtful, "warning", &format!("{} [{}]", within_service(it), it.reason));
    }
}

/// `5 targets, 2 routes, 1 problem`.
pub fn totals<'a>(services: impl Iterator<Item = &'a Service<'a>> + Clone) -> String {
    let total = |noun, of: fn(&Service) -> usize| count(services.clone().map(of).sum(), noun);
    let totals = [
        total("target", |it| it.targets.len()),
        total("route", |it| it.routes.len()),
        total("problem", |it| it.problems.len()),
    ];
    let has_warnings = services.clone().any(|it| !it.warnings.is_empty());
    let warnings = has_warnings.then(|| total("warning", |it| it.warnings.len()));
    Vec::from_iter(totals.into_iter().chain(warnings)).join(", ")
}
