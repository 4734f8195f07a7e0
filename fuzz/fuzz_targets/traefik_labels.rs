//! Any labels and URL parameters give a sound document, and leave a healthy neighbour routed.
//!
//! An input is lines of text. `#abc` starts a task, whose owner, revision and state are taken from
//! those three bytes; `?name=value` sets a parameter; any other line is a label without `traefik.`.

#![no_main]

use std::sync::Arc;

use model::{
    ClusterArn, Container, Home, Labels, NetworkMode, Port, PortMapping, Protocol, Reason, Records,
    TaskRecord,
};
use render::traefik::{self, Exposure, Options};
use render::{Filter, Notices};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|input: &str| {
    let (records, options) = read(input);
    let all = Records::from_iter(records.clone());
    let (selection, mut notices) = (Filter::default().apply(&all), Notices::default());
    let configuration = traefik::build(&selection, &options, &Home::default(), Some(&mut notices));
    let document: Value = serde_json::from_slice(&configuration.to_bytes()).unwrap();

    let routes = configuration.routes();
    for route in &routes {
        let objects = &document[route.protocol.to_string()];
        let router = &objects["routers"][&route.router];
        let middlewares = router["middlewares"].as_array().into_iter().flatten();
        let references = middlewares.map(|name| ("middlewares", name.as_str().unwrap()));
        for (section, name) in references.chain([("services", route.service.as_str())]) {
            assert!(name.contains('@') || objects[section][name].is_object(), "{name} is absent");
        }
    }
    let is_refused =
        notices.problems.of_task(&records[0].id).any(|it| it.reason == Reason::HostNotAllowed);
    let exposure = traefik::exposure(&records[0], &records[0].containers[0], &options);
    if exposure == Exposure::Routed && !is_refused {
        assert!(routes.iter().any(|route| route.router == "neighbour" && !route.fails_closed));
    }
});

fn read(input: &str) -> (Vec<TaskRecord>, Options) {
    let mut neighbour = task(0, b"");
    neighbour.group = "service:neighbour".to_owned();
    neighbour.deployed_at = Some(jiff::Timestamp::MIN);
    let rule = ("traefik.http.routers.neighbour.rule".to_owned(), "Host(`neighbour`)".to_owned());
    Arc::make_mut(&mut neighbour.containers[0].labels).extend([rule]);

    let (mut records, mut options) = (vec![neighbour, task(1, b"")], Options::default());
    for line in input.split('\n') {
        let (key, value) = line.split_once('=').unwrap_or((line, ""));
        if let Some(traits) = line.strip_prefix('#') {
            records.push(task(records.len(), traits.as_bytes()));
        } else if let Some(name) = key.strip_prefix('?') {
            // A refusal is as good an outcome as any.
            let _ = options.set(name, value);
        } else {
            let labels = &mut records.last_mut().unwrap().containers[0].labels;
            Arc::make_mut(labels).insert(format!("traefik.{key}"), value.to_owned());
        }
    }
    (records, options)
}

fn task(number: usize, traits: &[u8]) -> TaskRecord {
    let [owner, revision, state] = [0, 1, 2].map(|at| traits.get(at).copied().unwrap_or(0));
    let mapping = |port, protocol| PortMapping {
        name: Some(format!("p{port}")),
        container_port: Port::new(port).unwrap(),
        range_end: None,
        host_port: Port::new(32000 + port),
        protocol,
    };
    let container = Container {
        name: format!("c{}", state >> 3 & 1),
        running: state & 1 == 0,
        has_health_check: state & 2 != 0,
        ports: vec![
            mapping(80, Protocol::Tcp),
            mapping(81, Protocol::Tcp),
            mapping(53, Protocol::Udp),
        ],
        labels: Labels::from([("traefik.enable".to_owned(), "true".to_owned())]).into(),
        ..Container::default()
    };
    TaskRecord {
        cluster: ClusterArn::example(if owner & 4 == 0 { "one" } else { "two" }),
        revision: (revision & 3).into(),
        deployed_at: jiff::Timestamp::from_second(revision.into()).ok(),
        network_mode: if state & 4 == 0 { NetworkMode::Awsvpc } else { NetworkMode::Bridge },
        containers: vec![container],
        ..TaskRecord::example(&format!("s{}", owner & 3), number.to_string().parse().unwrap())
    }
}
