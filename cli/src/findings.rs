//! Both answers and their problems, sorted by service. The terminal and the page show the same.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;

use discovery::notices::Notices;
use discovery::prometheus::{self, TargetGroup};
use discovery::traefik::{self, Route};
use discovery::{Filter, Query};
use serde::Serialize;
use shared::record::{Health, TaskId, TaskRecord};
use shared::{Contents, Notice, Problem, Warning};

use crate::terminal::{Text, Tone, count};

/// One ECS service, or the tasks of one family or group that have none.
#[derive(Default, Serialize)]
pub struct Service {
    #[serde(skip)]
    pub cluster: String,
    #[serde(rename = "service")]
    pub name: String,
    #[serde(skip)]
    pub tasks: Vec<Task>,
    pub targets: Vec<Target>,
    pub routes: Vec<Route>,
    pub problems: Vec<Problem>,
    pub warnings: Vec<Warning>,
    /// Why something is in no answer, where that is no problem.
    pub notes: Vec<String>,
}

/// A task that has a record.
pub struct Task {
    pub id: TaskId,
    /// `family:revision`.
    pub definition: String,
    pub address: Option<IpAddr>,
    pub health: Health,
}

/// What Prometheus scrapes.
#[derive(Serialize)]
pub struct Target {
    pub container: String,
    pub url: String,
    pub interval: Option<String>,
    /// The target's own labels, without the meta labels.
    pub labels: BTreeMap<String, String>,
}

/// Every service that has a record or a problem, by cluster and name. A notice that belongs to no
/// service is left out.
pub fn by_service(contents: &Contents, query: &Query, notices: &Notices) -> Vec<Service> {
    let snapshot = contents.snapshot();
    let records: Vec<_> = snapshot.tasks().filter(|it| query.filter.keeps_record(it)).collect();
    let mut services = Services::default();
    for record in &records {
        let service = services.entry(record.cluster.name(), name_of(&record.group));
        service.tasks.push(Task {
            id: record.id.clone(),
            definition: format!("{}:{}", record.family, record.revision),
            address: record.address(),
            health: record.health,
        });
        service.targets.extend(targets(record, &query.filter));
    }
    for route in traefik::review(contents, &query.filter, &query.traefik).0.routes() {
        services.entry(&route.cluster, name_of(&route.group)).routes.push(route.clone());
    }
    for problem in notices.problems.examples() {
        if let (Some(cluster), Some(name)) = (&problem.cluster, &problem.service) {
            services.entry(cluster, name).problems.push(problem.clone());
        }
    }
    for warning in notices.warnings.examples() {
        if let (Some(cluster), Some(name)) = (&warning.cluster, &warning.service) {
            services.entry(cluster, name).warnings.push(warning.clone());
        }
    }
    services.0.into_values().collect()
}

#[derive(Default)]
struct Services(BTreeMap<(String, String), Service>);

impl Services {
    fn entry(&mut self, cluster: &str, name: &str) -> &mut Service {
        let key = (cluster.to_owned(), name.to_owned());
        self.0.entry(key).or_insert_with(|| Service::new(cluster, name))
    }
}

/// A task group's name, as a [`Problem`] has it.
pub fn name_of(group: &str) -> &str {
    group.strip_prefix("service:").or_else(|| group.strip_prefix("family:")).unwrap_or(group)
}

/// The task's part of `/prometheus`.
pub fn targets(record: &TaskRecord, filter: &Filter) -> Vec<Target> {
    prometheus::target_groups(&[record], filter).document.iter().map(Target::of).collect()
}

impl Target {
    pub fn of(TargetGroup { targets: [address], labels }: &TargetGroup) -> Self {
        let label = |name: &str, default| labels.get(name).map_or(default, String::as_str);
        let parameters =
            labels.iter().filter_map(|(name, value)| Some((name.strip_prefix("__param_")?, value)));
        let query =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish();
        let (scheme, path) = (label("__scheme__", "http"), label("__metrics_path__", "/metrics"));
        let mark = if query.is_empty() { "" } else { "?" };
        let own = labels.iter().filter(|(name, _)| !name.starts_with("__"));
        Self {
            container: label("__meta_ecs_container_name", "").to_owned(),
            url: format!("{scheme}://{address}{path}{mark}{query}"),
            interval: labels.get("__scrape_interval__").cloned(),
            labels: own.map(|(name, value)| (name.to_string(), value.clone())).collect(),
        }
    }

    /// `{job="api", team="shop"}`, or nothing.
    pub fn label_set(&self) -> String {
        let pairs: Vec<_> =
            self.labels.iter().map(|(name, value)| format!("{name}={value:?}")).collect();
        if pairs.is_empty() { String::new() } else { format!("{{{}}}", pairs.join(", ")) }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.container, self.url)?;
        if !self.labels.is_empty() {
            write!(f, " {}", self.label_set())?;
        }
        self.interval.iter().try_for_each(|interval| write!(f, " every {interval}"))
    }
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

/// Each problem once, however many tasks have it.
pub fn distinct(problems: &[Problem]) -> BTreeSet<Problem> {
    problems.iter().map(|problem| Problem { task: None, ..problem.clone() }).collect()
}

/// A problem's sentence, for a reader who knows its service.
pub fn within_service<R: Clone>(notice: &Notice<R>) -> String {
    Notice { service: None, ..notice.clone() }.to_string()
}

impl Service {
    pub fn new(cluster: &str, name: &str) -> Self {
        Self { cluster: cluster.to_owned(), name: name.to_owned(), ..Self::default() }
    }

    /// `<cluster>/<name>`.
    pub fn title(&self) -> String {
        format!("{}/{}", self.cluster, self.name)
    }

    /// Its rows, under a heading of the caller's.
    pub fn write(&self, text: &mut Text) {
        self.targets.iter().for_each(|target| text.row(Tone::Good, "target", &target.to_string()));
        for route in &self.routes {
            let tone = if route.fails_closed { Tone::Bad } else { Tone::Good };
            text.row(tone, "route", &describe_route(route));
        }
        for problem in distinct(&self.problems) {
            let row = format!("{} [{}]", within_service(&problem), problem.reason);
            text.row(Tone::Bad, "problem", &row);
        }
        for warning in &self.warnings {
            let row = format!("{} [{}]", within_service(warning), warning.reason);
            text.row(Tone::Doubtful, "warning", &row);
        }
        self.notes.iter().for_each(|note| text.row(Tone::Plain, "note", note));
    }
}

/// `5 targets, 2 routes, 1 problem`.
pub fn totals<'a>(services: impl Iterator<Item = &'a Service> + Clone) -> String {
    let total = |noun, of: fn(&Service) -> usize| count(services.clone().map(of).sum(), noun);
    let totals = [
        total("target", |it| it.targets.len()),
        total("route", |it| it.routes.len()),
        total("problem", |it| distinct(&it.problems).len()),
    ];
    let has_warnings = services.clone().any(|it| !it.warnings.is_empty());
    let warnings = has_warnings.then(|| total("warning", |it| it.warnings.len()));
    Vec::from_iter(totals.into_iter().chain(warnings)).join(", ")
}
