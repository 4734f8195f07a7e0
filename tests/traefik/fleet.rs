//! One simulated fleet behind two real Traefiks: one with its ECS provider, one that polls us.

use std::cell::Cell;
use std::net::Ipv4Addr;
use std::time::Duration;

use cloudmap_sd_tests::{
    Answer, App, Server, Stack, TOKEN, Traefik, command_json, eventually, free_port,
};
use serde_json::{Value, json};
use shared::settings::PlacementKind;
use simulator::{Endpoint, ServiceSpec, Simulator, TaskSpec};

pub struct Fleet {
    pub stack: Stack,
    markers: Cell<u32>,
}

/// Both Traefiks. Every pair of results has the ECS provider's first, and then ours.
pub struct Pair<'a> {
    fleet: &'a Fleet,
    pub proxies: [Traefik; 2],
    /// The flags of `diff` that stand for the options.
    flags: Vec<String>,
    aws: Endpoint,
    _discovery: Server,
}

/// Labels from lines of `key=value` without `traefik.`, and `traefik.enable=true`.
pub fn labels(lines: &str) -> Value {
    let lines = ["enable=true"].into_iter().chain(lines.lines().map(str::trim));
    let pairs = lines.filter_map(|line| line.split_once('='));
    pairs.map(|(key, value)| (format!("traefik.{key}"), Value::from(value))).collect()
}

/// A task in bridge mode whose container port 8080 is `app`.
pub fn behind(app: &App) -> TaskSpec {
    let host_ports = [(8080, app.port())].into();
    TaskSpec { ipv4: Some(Ipv4Addr::LOCALHOST), host_ports, ..TaskSpec::default() }
}

pub fn bridge(service: &str, lines: &str) -> Value {
    cloudmap_sd_tests::definition(service, "bridge", &labels(lines))
}

/// The name of the app that gave `answer`, or else the status.
pub fn app_name(answer: &Answer) -> String {
    answer.text().split('"').nth(1).map_or_else(|| answer.status.to_string(), str::to_owned)
}

impl Fleet {
    pub async fn new() -> Self {
        // To `diff`, its tasks have not only just started.
        let aws = Simulator::started_ago(Duration::from_secs(24 * 3600));
        let stack = Stack::deploy(aws, PlacementKind::Catalog, &[]);
        stack.sweep().await;
        Self { stack, markers: Cell::new(0) }
    }

    /// Deploys `definition` as the service of its family's name, and starts one task of it.
    pub fn run_in(&self, cluster: &str, definition: Value, task: TaskSpec) -> String {
        let name = definition["family"].as_str().unwrap().to_owned();
        let arn = self.stack.aws.register_definition(definition);
        self.stack.aws.deploy(&ServiceSpec::new(cluster, &name, &arn));
        self.stack.aws.start_task(cluster, &name, task)
    }

    pub fn run(&self, definition: Value, task: TaskSpec) -> String {
        self.run_in("shop", definition, task)
    }

    /// Deploys a router that answers 418, and returns its name, which is also its host.
    pub fn deploy_marker(&self) -> String {
        let name = format!("marker{}", self.markers.replace(self.markers.get() + 1));
        let lines = format!(
            "tags=marker
             http.routers.{name}.rule=Host(`{name}`)
             http.routers.{name}.service=noop@internal"
        );
        self.run(bridge(&name, &lines), TaskSpec::default());
        name
    }

    /// Starts a Traefik with further `arguments`, and the discovery that it polls.
    pub async fn start_traefik(&self, version: &str, arguments: &[String]) -> (Traefik, Server) {
        let discovery = self.stack.serve().await;
        let url = format!("http://traefik:{TOKEN}@{}/traefik?version={version}", discovery.address);
        let arguments = [&Traefik::polling(&url), arguments].concat();
        (Traefik::start(version, &arguments, &[]).await, discovery)
    }

    /// Waits until `traefik` serves a router that was deployed after all that has happened.
    pub async fn await_traefik(&self, traefik: &Traefik) {
        self.stack.settle().await;
        let name = self.deploy_marker();
        eventually("Traefik is current", async || {
            self.stack.settle().await;
            Some(traefik.request(&name, "/").await.status).filter(|it| *it == 418).ok_or(())
        })
        .await;
    }

    /// Starts both Traefiks, each with `options` in its own way, and waits until they are current.
    pub async fn compare(&self, options: &[(&str, &str)]) -> Pair<'_> {
        self.stack.settle().await;
        let (aws, discovery) = (self.stack.aws.listen().await.unwrap(), self.stack.serve().await);
        let common = || {
            let other = format!("--entrypoints.other.address=127.0.0.1:{}/udp", free_port());
            [other, "--log.level=DEBUG".to_owned(), "--log.format=json".to_owned()]
        };
        let ecs_options = [("autoDiscoverClusters", "true"), ("refreshSeconds", "1")];
        let ecs_options = ecs_options.iter().chain(options);
        let theirs = ecs_options.map(|(name, value)| format!("--providers.ecs.{name}={value}"));
        let throttle = "--providers.providersthrottleduration=10ms".to_owned();
        let theirs: Vec<_> = theirs.chain(common()).chain([throttle]).collect();

        let mut query = form_urlencoded::Serializer::new("version=3.7.1".to_owned());
        let query = query.extend_pairs(options).finish();
        let endpoint = format!("http://traefik:{TOKEN}@{}/traefik?{query}", discovery.address);
        let ours: Vec<_> = Traefik::polling(&endpoint).into_iter().chain(common()).collect();

        let environment = aws.environment("traefik");
        let proxies = tokio::join!(
            Traefik::start("3.7.1", &theirs, &environment),
            Traefik::start("3.7.1", &ours, &[])
        );
        let flags = options.iter().map(|(name, value)| match *name {
            "exposedByDefault" => "--exposed-by-default".to_owned(),
            "defaultRule" => format!("--default-rule={value}"),
            _ => format!("--{name}={value}"),
        });
        let (proxies, flags) = (proxies.into(), flags.collect());
        let pair = Pair { fleet: self, proxies, flags, aws, _discovery: discovery };
        pair.catch_up().await;
        pair
    }
}

impl Pair<'_> {
    /// Waits until both have all that has happened: they show a router that was deployed after it.
    pub async fn catch_up(&self) {
        self.fleet.stack.run_for(Duration::from_secs(1)).await;
        let name = self.fleet.deploy_marker();
        eventually("both Traefiks are current", async || {
            self.fleet.stack.settle().await;
            let loaded = self.loaded().await.map(|it| it["routers"][&name].is_object());
            // Traefik switches its entry points one by one, and the API is on another.
            let state = (loaded, self.answers(&name).await);
            if state.0 == [true; 2] && state.1 == ["418"; 2] { Ok(()) } else { Err(state) }
        })
        .await;
    }

    /// `/api/rawdata`, without the providers' names and what differs from run to run.
    pub async fn loaded(&self) -> [Value; 2] {
        let [theirs, ours] = &self.proxies;
        [(theirs.rawdata().await, "@ecs"), (ours.rawdata().await, "@http")].map(
            |(raw, provider)| {
                let mut value = raw.to_string().replace(provider, "").parse().unwrap();
                settle_order(&mut value);
                value
            },
        )
    }

    /// What each has at a JSON pointer into `/api/rawdata`.
    pub async fn at(&self, pointer: &str) -> [Value; 2] {
        self.loaded().await.map(|it| it.pointer(pointer).cloned().unwrap_or_default())
    }

    /// For each, the name of the app that answers a request to `host`, or else the status.
    pub async fn answers(&self, host: &str) -> [String; 2] {
        let [theirs, ours] = &self.proxies;
        [theirs.request(host, "/").await, ours.request(host, "/").await].each_ref().map(app_name)
    }

    /// What `cloudmap-sd diff` says of the ECS provider's Traefik, a line for each difference. It
    /// says the same with the stack and without.
    pub async fn diff(&self) -> Vec<String> {
        let url = self.proxies[0].api_url();
        let mut arguments = vec!["diff", "--traefik-version=3.7.1", "--traefik", &url];
        arguments.extend(self.flags.iter().map(String::as_str));
        let with_stack = self.fleet.stack.environment(&self.aws, "command");
        let (status, report) = command_json(&arguments, self.aws.environment("command")).await;
        assert_eq!(
            report["comparison"],
            command_json(&arguments, with_stack).await.1["comparison"]
        );

        let differences = report["comparison"]["differences"].as_array().unwrap();
        assert_eq!(status, i32::from(differences.iter().any(|it| it["kind"] != "added")));
        let line = |it: &Value| {
            ["kind", "object", "difference", "cause", "reason"]
                .map(|field| it[field].as_str().unwrap_or_default())
                .join(": ")
        };
        differences.iter().map(line).collect()
    }

    /// Asserts that one of the differences starts with `start`, and has `cause`.
    pub async fn assert_diff(&self, start: &str, cause: &str) {
        let lines = self.diff().await;
        assert!(lines.iter().any(|it| it.starts_with(start) && it.contains(cause)), "{lines:#?}");
    }

    /// Asserts that both have the same objects, also to `diff`, and returns them. Those that we add
    /// for safety do not count.
    pub async fn assert_agreement(&self) -> Value {
        assert_eq!(self.diff().await, [""; 0]);
        let [theirs, mut ours] = self.loaded().await;
        remove_safeguards(&mut ours);
        let objects = |loaded: &Value| -> Vec<(String, String)> {
            let sections = loaded.as_object().unwrap().iter();
            let names = sections.flat_map(|(section, objects)| {
                objects.as_object().unwrap().keys().map(|name| (section.clone(), name.clone()))
            });
            names.collect()
        };
        let unequal =
            objects(&theirs).into_iter().chain(objects(&ours)).filter_map(|(section, name)| {
                let (theirs, ours) = (&theirs[&section][&name], &ours[&section][&name]);
                (theirs != ours)
                    .then(|| format!("{section} {name}\n  ecs:  {theirs}\n  http: {ours}\n"))
            });
        let unequal = String::from_iter(std::collections::BTreeSet::from_iter(unequal));
        assert!(unequal.is_empty(), "{unequal}");
        ours
    }

    /// The TLS stores that each provider last gave. The API has none, but the debug log does.
    pub fn tls_stores(&self) -> [Value; 2] {
        self.proxies.each_ref().map(|proxy| {
            let log = proxy.process.output();
            let entries = log.lines().rev().filter_map(|line| line.parse::<Value>().ok());
            let mut received =
                entries.filter(|it| it["config"].is_object() && it["providerName"] != "internal");
            received.next().map_or(json!(null), |entry| entry["config"]["tls"]["stores"].clone())
        })
    }
}

/// Removes each object, and each name in a list, that is one of our safeguards.
fn remove_safeguards(value: &mut Value) {
    let is_one = |name: &str| name.contains(".cloudmap-sd.");
    let Value::Object(fields) = value else { return };
    fields.retain(|name, inner| {
        if let Value::Array(names) = inner {
            return names.extract_if(.., |it| it.as_str().is_some_and(is_one)).count() == 0
                || !names.is_empty();
        }
        remove_safeguards(inner);
        let is_unused = name == "cloudmap-sd.unavailable" && inner["usedBy"].is_null();
        !is_one(name) && !is_unused
    });
}

fn settle_order(value: &mut Value) {
    let Value::Object(fields) = value else { return };
    fields.remove("serverStatus");
    for (key, inner) in fields {
        match (key.as_str(), inner) {
            ("servers" | "usedBy" | "using" | "error", Value::Array(items)) => {
                items.sort_by_key(Value::to_string);
            }
            (_, inner) => settle_order(inner),
        }
    }
}
