//! Records in, documents and problems out. What real Traefik makes of the documents is tested in
//! the workspace's `tests/traefik`.

mod bad_labels;
mod deploys;
mod guards;
mod hosts;
mod labels;
mod options;
mod owners;
mod ports;
mod safeguards;
mod shifts;

use std::net::Ipv4Addr;
use std::sync::Arc;

use jiff::Timestamp;
use model::{
    ClusterArn, Container, Port, PortMapping, Problem, Protocol, Reason, Records, TaskRecord,
    Warning, WarningReason,
};
use serde_json::{Value, json};

use super::Route;
use super::options::Options;
use crate::filter::Filter;
use crate::notices::Notices;

/// Task `n` of `service`, at 127.0.0.`n` and deployed at second `n`. Its container `app` maps port
/// 80 and is enabled. `labels` are lines of `key=value`, without `traefik.`.
fn task(service: &str, n: u8, labels: &str) -> TaskRecord {
    let lines = ["enable=true"].into_iter().chain(labels.lines().map(str::trim));
    let labels = lines.filter_map(|line| line.split_once('='));
    let labels = labels.map(|(key, value)| (format!("traefik.{key}"), value.to_owned()));
    let container = Container {
        name: "app".to_owned(),
        running: true,
        ports: vec![mapping(80, 80, Protocol::Tcp)],
        labels: Arc::new(labels.collect()),
        ..Container::default()
    };
    TaskRecord {
        revision: n.into(),
        ipv4: Some(Ipv4Addr::new(127, 0, 0, n)),
        deployed_at: Timestamp::from_second(n.into()).ok(),
        containers: vec![container],
        ..TaskRecord::example(service, format!("{n:03}").parse().unwrap())
    }
}

fn mapping(container: u16, host: u16, protocol: Protocol) -> PortMapping {
    let container_port = Port::new(container).unwrap();
    PortMapping {
        name: None,
        container_port,
        range_end: None,
        host_port: Port::new(host),
        protocol,
    }
}

fn unready(mut record: TaskRecord) -> TaskRecord {
    record.containers[0].has_health_check = true;
    record
}

fn options(parameters: &[(&str, &str)]) -> Options {
    let mut options = Options::default();
    for (name, value) in parameters {
        options.set(name, value).unwrap();
    }
    options
}

struct Answer {
    document: Value,
    routes: Vec<Route>,
    problems: Vec<Problem>,
    warnings: Vec<Warning>,
}

fn render(records: &[TaskRecord]) -> Answer {
    render_with(records, &Filter::default(), &[("version", "3.7")])
}

fn render_with(records: &[TaskRecord], filter: &Filter, parameters: &[(&str, &str)]) -> Answer {
    render_records(&records.iter().cloned().collect(), filter, parameters)
}

fn render_records(records: &Records, filter: &Filter, parameters: &[(&str, &str)]) -> Answer {
    let (selection, options) = (filter.apply(records), options(parameters));
    let (home, mut notices) =
        (model::Home::new(ClusterArn::example("any").arn_prefix()), Notices::default());
    let build = |notices| super::build(&selection, &options, &home, notices);
    let document = build(Some(&mut notices));
    assert_eq!(document, build(None), "reporting changes nothing");
    Answer {
        document: serde_json::from_slice(&document.to_bytes()).unwrap(),
        routes: document.routes(),
        problems: notices.problems.expand(),
        warnings: notices.warnings.expand(),
    }
}

fn text_of(records: &[TaskRecord], options: &Options) -> String {
    let records = records.iter().cloned().collect();
    let selection = Filter::default().apply(&records);
    let document = super::build(&selection, options, &model::Home::default(), None);
    String::from_utf8(document.to_bytes()).unwrap()
}

impl Answer {
    /// One line for each router: its name, its rule, and its servers or `503`.
    fn summary(&self) -> Vec<String> {
        let line = |route: &Route| {
            let to = if route.fails_closed { "503".to_owned() } else { route.servers.join(" ") };
            let name = route.router.rsplit_once('-').filter(|_| route.router.contains('.'));
            format!(
                "{} {} -> {to}",
                name.map_or(&*route.router, |(name, _checksum)| name),
                route.rule
            )
        };
        self.routes.iter().map(line).collect()
    }

    fn reasons(&self) -> Vec<Reason> {
        self.problems.iter().map(|problem| problem.reason).collect()
    }

    /// Each warning's service and reason.
    fn warned(&self) -> Vec<(&str, WarningReason)> {
        self.warnings
            .iter()
            .map(|it| (it.service.as_deref().unwrap_or_default(), it.reason))
            .collect()
    }

    fn http(&self, section: &str, name: &str) -> &Value {
        &self.document["http"][section][name]
    }
}

#[test]
fn no_routes_is_an_empty_object_and_no_section_is_empty() {
    assert_eq!(render(&[]).document, json!({}));
    assert_eq!(
        render(&[task("api", 1, "http.routers.web.rule=Host(`a`)")]).document,
        json!({"http": {
            "routers": {"web": {"rule": "Host(`a`)", "service": "service-api-app"}},
            "services": {"service-api-app": {"loadBalancer": {"servers": [{"url": "http://127.0.0.1:80"}]}}},
        }})
    );
}

#[test]
fn characters_that_yaml_misreads_are_escaped_and_the_rest_stays_raw() {
    let record =
        task("api", 1, "http.middlewares.m.addprefix.prefix=/\u{7f}\u{85}\u{2028}\u{feff}é😀\0.");
    let text = text_of(&[record], &Options::default());
    assert!(text.contains(r#""/\u007f\u0085\u2028\ufeffé😀\u0000.""#), "{text}");
}
