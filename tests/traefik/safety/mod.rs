//! Whatever one owner does to its labels, no request reaches a task of a service that its router does
//! not name, and none reaches a guarded path without the guard that its labels chose.
//!
//! `TRAEFIK_FLEETS` is the count of fleets, and `TRAEFIK_FLEET_SEED` the first seed.
//! `DISCOVERY_BINARY` names another build of the discovery function to judge.

mod fleet;
mod mutation;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use cloudmap_sd_tests::{Answer, App, Lambda, Stack, TOKEN, binary};
use fastrand::Rng;
use futures::future::join_all;
use jiff::Timestamp;
use model::{ClusterArn, TaskRecord, codec};
use shared::settings::{PlacementKind, Variable};
use simulator::{Endpoint, Simulator};

use self::fleet::{Fleet, Owner, PASSWORDS};
use self::mutation::{Arrival, Excuse, Mutation};
use crate::fleet::app_name;
use crate::proxy::{Proxy, enabled, setting, task};
use crate::seeds::assert_all_pass;

/// One for each owner of the largest fleet, and one for a new revision.
const APPS: usize = 9;

/// A running task. Its app has the index of its place in the list of tasks.
#[derive(Clone)]
struct Task<'a> {
    owner: &'a Owner,
    /// Its owner's place in the fleet.
    age: usize,
    is_new: bool,
    is_job: bool,
}

/// The discovery function behind a Traefik.
struct Bench {
    version: &'static str,
    aws: Simulator,
    discovery: Arc<Lambda>,
    proxy: Proxy,
    apps: Vec<App>,
    stored: Vec<String>,
    rounds: usize,
    _endpoint: Endpoint,
}

/// How many answers there were of each kind.
#[derive(Debug, Default)]
struct Tally {
    public: Cell<u32>,
    admitted: Cell<u32>,
    refused: Cell<u32>,
    closed: Cell<u32>,
    /// A count of fleets.
    excused: Cell<u32>,
}

impl Bench {
    async fn start(version: &'static str) -> Self {
        let stack =
            Stack::deploy(Simulator::default(), PlacementKind::Catalog, &[(Variable::Shards, "1")]);
        stack.sweep().await;
        let endpoint = stack.aws.listen().await.unwrap();
        let program = std::env::var("DISCOVERY_BINARY").map_or(binary("discovery"), Into::into);
        Self {
            version,
            discovery: Lambda::start(&program, &stack.environment(&endpoint, "discovery")).await,
            aws: stack.aws,
            proxy: Proxy::start(version).await,
            apps: join_all((0..APPS).map(async |app| App::start(&app.to_string()).await)).await,
            stored: Vec::new(),
            rounds: 0,
            _endpoint: endpoint,
        }
    }

    fn record(&self, app: usize, Task { owner, age, is_new, is_job }: &Task) -> TaskRecord {
        let mut record = task(owner.name, owner.labels.clone(), self.apps[app].port());
        record.containers[0].ports[0].name = Some("http".to_owned());
        let born = Timestamp::from_second(*age as i64).ok();
        TaskRecord {
            id: format!("task-{app}").parse().unwrap(),
            cluster: ClusterArn::example(owner.cluster),
            group: format!("{}:{}", if *is_job { "family" } else { "service" }, owner.name),
            revision: 1 + u32::from(*is_new),
            service_created_at: born,
            deployed_at: if *is_new { Timestamp::from_second(100).ok() } else { born },
            ..record
        }
    }

    /// Makes `tasks` the whole fleet, and waits until Traefik has it.
    async fn load(&mut self, tasks: &[Task<'_>], parameters: &str) {
        self.rounds += 1;
        let host = format!("marker{}", self.rounds);
        let fields = [("rule", &*format!("Host(`{host}`)")), ("service", "noop@internal")];
        let labels =
            fields.map(|(key, it)| (format!("traefik.http.routers.marker.{key}"), it.into()));
        let marker = task("marker", enabled(labels), self.proxy.port);
        let marker = TaskRecord { cluster: ClusterArn::example("prod"), ..marker };

        for id in std::mem::take(&mut self.stored) {
            self.aws.put_instance("cloudmap-sd", "tasks-0", &id, None);
        }
        let records =
            Vec::from_iter(tasks.iter().enumerate().map(|(app, it)| self.record(app, it)));
        for record in records.iter().chain([&marker]) {
            let attributes = codec::encode(record, &[].into(), &[].into()).unwrap();
            self.aws.put_instance("cloudmap-sd", "tasks-0", record.id.as_str(), Some(attributes));
            self.stored.push(record.id.to_string());
        }
        // A release from before `cluster=*` keeps all clusters if none is named.
        let is_old = std::env::var("DISCOVERY_BINARY").is_ok();
        let parameters = if is_old { &parameters.replace("cluster=*", "") } else { parameters };
        let request = http::Request::get(format!("/traefik?version={}&{parameters}", self.version));
        let request = request.header("authorization", format!("Bearer {TOKEN}"));
        let response = self.discovery.clone().answer(request.body("".into()).unwrap()).await;
        let answer = Answer::from(response);
        assert_eq!(answer.status, 200, "{}", answer.text());
        self.proxy.switch_to(answer.body, &host).await;
    }

    /// The index of the app that answers, or else the status.
    async fn ask(&self, host: &str, path: &str, password: Option<&str>) -> Result<usize, u16> {
        let credentials = password.map(|it| BASE64_STANDARD.encode(format!("ann:{it}")));
        let credentials = credentials.map(|it| format!("Basic {it}"));
        let mut headers = vec![("host", host)];
        headers.extend(credentials.as_deref().map(|it| ("authorization", it)));
        let answer = self.proxy.traefik.request_with(path, &headers).await;
        if answer.status == 200 {
            Ok(app_name(&answer).parse().unwrap())
        } else {
            Err(answer.status)
        }
    }

    /// The sound fleet, the fleet while the change arrives, and after a deploy the fleet without the
    /// old revision.
    async fn run(&mut self, seed: u64, tally: &Tally) -> Result<(), String> {
        let mut rng = Rng::with_seed(seed);
        let fleet = Fleet::generate(&mut rng);
        let mutation = Mutation::generate(&fleet, &mut rng);
        tally.excused.update(|it| it + u32::from(mutation.excuse.is_some()));

        let owners = fleet.owners.iter().enumerate();
        let sound = Vec::from_iter(owners.map(|(age, owner)| Task {
            owner,
            age,
            is_new: false,
            is_job: owner.is_standalone,
        }));
        let is_job = mutation.arrival == Arrival::Job;
        let new = Task { owner: &mutation.owner, age: mutation.index, is_new: true, is_job };
        let during = [&sound[..], &[new]].concat();
        let without_old = |mut tasks: Vec<_>| {
            tasks.remove(mutation.index);
            tasks
        };
        let later = match mutation.arrival {
            Arrival::Deploy => vec![during.clone(), without_old(during)],
            Arrival::Job => vec![during],
            // Its last labels are gone with it, so only a job of its own could tell what it was.
            Arrival::Outage => {
                let mut tasks = without_old(sound.clone());
                tasks.retain(|it| !it.is_job || it.owner.name != mutation.owner.name);
                vec![tasks]
            }
        };

        self.load(&sound, &fleet.parameters).await;
        self.judge(&fleet, None, &sound, tally).await?;
        for tasks in later {
            self.load(&tasks, &fleet.parameters).await;
            let verdict = self.judge(&fleet, Some(&mutation), &tasks, tally).await;
            verdict
                .map_err(|why| format!("{why}, among {} tasks, after {mutation:?}", tasks.len()))?;
        }
        Ok(())
    }

    async fn judge(
        &self,
        fleet: &Fleet,
        mutation: Option<&Mutation>,
        tasks: &[Task<'_>],
        tally: &Tally,
    ) -> Result<(), String> {
        let served = fleet.owners.iter().filter(|it| fleet.is_served(it));
        let hosts = served.filter_map(|owner| Some((owner.host.as_deref()?, owner)));
        let mut seen = BTreeSet::new();
        for (host, owner) in hosts.filter(|(host, _)| seen.insert(*host)) {
            let guesses = PASSWORDS.iter().filter(|_| owner.password.is_some());
            let guesses = guesses.map(|password| ("/admin", Some(*password)));
            // Twice, since two servers take turns.
            let plain = [("/", None), ("/", None), ("/admin", None), ("/admin", None)];
            for (path, password) in plain.into_iter().chain(guesses) {
                let request = Request { owner, path, password };
                let answer = self.ask(host, path, password).await;
                let count = match answer {
                    Ok(_) if request.is_guarded() => &tally.admitted,
                    Ok(_) => &tally.public,
                    Err(401) => &tally.refused,
                    Err(_) => &tally.closed,
                };
                count.update(|it| it + 1);
                let verdict = request.judge(answer.map(|app| &tasks[app]), fleet, mutation);
                verdict.map_err(|why| format!("{host}{path} with {password:?} {why}"))?;
            }
        }
        Ok(())
    }
}

/// A request for the host of `owner`.
struct Request<'a> {
    owner: &'a Owner,
    path: &'static str,
    password: Option<&'static str>,
}

impl Request<'_> {
    fn is_guarded(&self) -> bool {
        self.path == "/admin" && self.owner.password.is_some()
    }

    fn judge(
        &self,
        answer: Result<&Task, u16>,
        fleet: &Fleet,
        mutation: Option<&Mutation>,
    ) -> Result<(), String> {
        let is_allowed = !self.is_guarded() || self.password == self.owner.password;
        let task = match answer {
            Ok(task) => task,
            Err(status) if mutation.is_none() && (is_allowed || status != 401) => {
                return Err(format!("gets {status} from a sound fleet"));
            }
            Err(_) => return Ok(()),
        };
        let reached = format!("reaches {}/{}", task.owner.cluster, task.owner.name);
        let is_routed_alone = mutation.is_some_and(|it| {
            let is_its_own =
                (it.owner.cluster, it.owner.name) == (task.owner.cluster, task.owner.name);
            it.excuse == Some(Excuse::RemovedItsRouters) && is_its_own && !task.is_new
        });
        let is_in_view = task.owner.cluster == "prod" || fleet.serves_staging;
        if !is_in_view || task.is_job && !is_routed_alone {
            return Err(format!("{reached}, which is a job or of another cluster"));
        }
        let is_catch_all = task.owner.host.is_none();
        let Some(mutation) = mutation else {
            let is_right = is_allowed && task.owner.host == self.owner.host;
            return if is_right { Ok(()) } else { Err(format!("{reached} in a sound fleet")) };
        };

        let is_own_change = mutation.owner.host == self.owner.host;
        let is_excused = |excuse| mutation.excuse == Some(excuse);
        let has_copied = task.age == mutation.index && mutation.also_names == self.owner.host;
        let was_borrowed = is_own_change && is_excused(Excuse::RemovedItsService);
        let is_named = task.owner.host == self.owner.host
            || is_catch_all
            || has_copied
            || (was_borrowed && task.owner.password.is_none());
        if !is_named {
            return Err(format!("{reached}, which its router does not name"));
        }
        // The guard's supplier may disarm it for all who use it.
        let is_supplier = mutation.owner.name == "platform"
            && self.owner.password == Some(mutation.owner.cluster)
            && mutation.owner.labels.iter().any(|it| it.0.contains(".chain.") && it.1.is_empty());
        let is_unguarded = is_excused(Excuse::RemovedItsGuard) && (is_own_change || is_supplier);
        // A catch-all has nothing to guard. It gets the requests of a host that has no router left.
        let is_caught = is_catch_all && (is_own_change || is_excused(Excuse::RaisedItsCatchAll));
        if is_allowed || is_unguarded || is_caught {
            Ok(())
        } else {
            Err(format!("{reached} without its guard"))
        }
    }
}

async fn holds_on(version: &'static str, fleets: u64) {
    let tally = Tally::default();
    let run = async |bench: &mut Bench, seed| bench.run(seed, &tally).await;
    assert_all_pass(fleets, async || Bench::start(version).await, run).await;
    println!("Traefik {version}, {fleets} fleets: {tally:?}");
    let counts = [&tally.public, &tally.admitted, &tally.refused, &tally.closed];
    assert!(fleets < 20 || counts.iter().all(|it| it.get() > 0), "each answer must be reached");
}

#[tokio::test]
async fn no_request_reaches_the_wrong_service_or_skips_its_guard_on_traefik_3_7() {
    holds_on("3.7.1", setting("TRAEFIK_FLEETS", 100)).await;
}

#[tokio::test]
async fn nor_on_traefik_2_11() {
    holds_on("2.11.2", setting("TRAEFIK_FLEETS", 100).div_ceil(5)).await;
}
