//! Seeded clusters of teams that share guards and overlap in their rules, and one team's mistakes.

use fastrand::Rng;
use model::Labels;

pub const TEAMS: usize = 5;
const SHARED_HOST: &str = "shared.test";

/// A router, as far as the test needs to know whose request is whose.
#[derive(Clone, Debug)]
pub struct Router {
    pub team: usize,
    name: String,
    /// None stands for every host.
    pub host: Option<String>,
    prefix: &'static str,
    priority: Option<usize>,
    /// On an entry point that the test's requests do not use.
    is_internal: bool,
    middlewares: &'static str,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub host: String,
    pub path: &'static str,
}

#[derive(Debug)]
pub struct Cluster {
    /// Each team's labels. A lower number is an older service.
    pub labels: Vec<Labels>,
    pub routers: Vec<Router>,
    /// The team that supplies the guard `secure` and the harmless `stamp`.
    pub platform: usize,
}

/// A change to one team's labels.
#[derive(Debug)]
pub struct Mutation {
    pub team: usize,
    pub labels: Labels,
    /// The router that it adds.
    pub router: Option<Router>,
    pub is_of_a_middleware: bool,
    /// Whether it adds a guard that cannot be read, under the name of a shared harmless middleware.
    pub is_unreadable_guard: bool,
}

impl Router {
    fn new(team: usize, name: &str, host: Option<&str>, prefix: &'static str) -> Self {
        let (name, host) = (format!("{name}{team}"), host.map(str::to_owned));
        Self { team, name, host, prefix, priority: None, is_internal: false, middlewares: "" }
    }

    fn rule(&self) -> String {
        match (&self.host, self.prefix) {
            (Some(host), "/") => format!("Host(`{host}`)"),
            (Some(host), prefix) => format!("Host(`{host}`) && PathPrefix(`{prefix}`)"),
            (None, "/") => r"HostRegexp(`^.+\.test$`)".to_owned(),
            (None, prefix) => format!("PathPrefix(`{prefix}`)"),
        }
    }

    pub fn priority(&self) -> usize {
        self.priority.unwrap_or(self.rule().len())
    }

    pub fn matches(&self, request: &Request) -> bool {
        !self.is_internal
            && self.host.as_ref().is_none_or(|host| *host == request.host)
            && request.path.starts_with(self.prefix)
    }

    fn labels(&self) -> impl Iterator<Item = (String, String)> {
        let fields = [
            ("rule", Some(self.rule())),
            ("priority", self.priority.map(|it| it.to_string())),
            ("entrypoints", self.is_internal.then(|| "internal".to_owned())),
            ("middlewares", Some(self.middlewares.to_owned()).filter(|it| !it.is_empty())),
        ];
        let key = |field| format!("traefik.http.routers.{}.{field}", self.name);
        fields.into_iter().filter_map(move |(field, value)| Some((key(field), value?)))
    }
}

fn middleware(name: &str, line: &str) -> (String, String) {
    let (key, value) = line.split_once('=').unwrap();
    (format!("traefik.http.middlewares.{name}.{key}"), value.to_owned())
}

const GUARDS: [&str; 3] = [
    "basicauth.users=ann:x",
    "digestauth.users=ann:traefik:x",
    "ipallowlist.sourcerange=127.0.0.9",
];
const HARMLESS: [&str; 3] =
    ["headers.customresponseheaders.X-Stamp=other", "compress=true", "retry.attempts=2"];
/// Traefik decodes these, and cannot build them.
const UNBUILDABLE: [&str; 3] =
    ["addprefix.prefix=", "redirectregex.regex=(", "chain.middlewares=absent"];

pub fn requests() -> Vec<Request> {
    let own = (0..TEAMS).flat_map(|team| ["/", "/admin", "/static"].map(|it| (host_of(team), it)));
    let shared = ["/", "/a", "/b"].map(|path| (SHARED_HOST.to_owned(), path));
    let stray = ["/", "/static"].map(|path| ("stray.test".to_owned(), path));
    own.chain(shared).chain(stray).map(|(host, path)| Request { host, path }).collect()
}

fn host_of(team: usize) -> String {
    format!("team{team}.test")
}

impl Cluster {
    /// `ports` are those of the teams' apps.
    pub fn generate(rng: &mut Rng, ports: &[u16]) -> Self {
        let mut routers = Vec::new();
        for team in 0..TEAMS {
            let host = host_of(team);
            let middlewares = rng.choice(["", "", "stamp", "secure"]).unwrap();
            routers.push(Router { middlewares, ..Router::new(team, "site", Some(&host), "/") });
            let middlewares = rng.choice(["secure", "stamp,secure@ecs"]).unwrap();
            let admin = Router { middlewares, ..Router::new(team, "admin", Some(&host), "/admin") };
            routers.extend(rng.bool().then_some(admin));
        }
        let mut team = || rng.usize(..TEAMS);
        let overlapping = [
            Router { priority: Some(1), ..Router::new(team(), "fallback", None, "/") },
            Router { priority: Some(2), ..Router::new(team(), "static", None, "/static") },
            Router {
                priority: Some(1000),
                is_internal: true,
                ..Router::new(team(), "ops", None, "/a")
            },
            Router::new(team(), "portal", Some(SHARED_HOST), "/"),
            Router { middlewares: "secure", ..Router::new(team(), "a", Some(SHARED_HOST), "/a") },
            Router { middlewares: "stamp", ..Router::new(team(), "b", Some(SHARED_HOST), "/b") },
        ];
        routers.extend(overlapping.into_iter().filter(|_| rng.u8(..4) > 0));

        let mut labels = vec![Labels::from([("traefik.enable".into(), "true".into())]); TEAMS];
        for (team, labels) in labels.iter_mut().enumerate() {
            let key = format!("traefik.http.services.app{team}.loadbalancer.server.port");
            labels.insert(key, ports[team].to_string());
            labels.extend(routers.iter().filter(|it| it.team == team).flat_map(Router::labels));
        }
        let (platform, guard) = (rng.usize(..TEAMS), rng.choice(GUARDS).unwrap());
        labels[platform]
            .extend([middleware("stamp", "headers.customresponseheaders.X-Stamp=ours")]);
        labels[platform].extend(match rng.bool() {
            true => vec![middleware("secure", guard)],
            false => {
                vec![middleware("secure", "chain.middlewares=auth"), middleware("auth", guard)]
            }
        });
        Self { labels, routers, platform }
    }

    /// The router that gets `request` before any mutation.
    pub fn router_of(&self, request: &Request) -> Option<&Router> {
        self.routers.iter().filter(|it| it.matches(request)).max_by_key(|it| it.priority())
    }

    pub fn mutate(&self, rng: &mut Rng) -> Mutation {
        let team = rng.usize(..TEAMS);
        let mut mutation = Mutation {
            team,
            labels: self.labels[team].clone(),
            router: None,
            is_of_a_middleware: false,
            is_unreadable_guard: false,
        };
        let others = Vec::from_iter(self.routers.iter().filter(|it| it.team != team));
        let theirs = rng.choice(others).unwrap();
        match rng.u8(..10) {
            0..3 if team != self.platform => mutation.take_a_middlewares_name(rng),
            3 => mutation.imitate(theirs, rng),
            4 => {
                let key =
                    format!("traefik.http.services.app{}.loadbalancer.passhostheader", theirs.team);
                mutation.labels.insert(key, rng.choice(["false", "no"]).unwrap().to_owned());
            }
            _ => {
                // Priorities and entry points are few, and matter most.
                let part = rng
                    .choice(["priority", "entrypoints", "enable", ".middlewares.", "", ""])
                    .unwrap();
                let keys = Vec::from_iter(mutation.labels.keys().filter(|it| it.contains(part)));
                let key = rng.choice(keys).or(rng.choice(mutation.labels.keys())).unwrap().clone();
                mutation.garble(key, rng);
            }
        }
        mutation
    }
}

impl Mutation {
    fn take_a_middlewares_name(&mut self, rng: &mut Rng) {
        let name = rng.choice(["secure", "auth", "stamp"]).unwrap();
        let pool = rng.choice([GUARDS, HARMLESS, HARMLESS, UNBUILDABLE]).unwrap();
        let (mut key, value) = middleware(name, rng.choice(pool).unwrap());
        if rng.u8(..3) == 0 {
            key.pop();
            self.is_unreadable_guard = name == "stamp" && (pool == GUARDS || key.contains("chain"));
        }
        self.labels.insert(key, value);
        self.is_of_a_middleware = true;
    }

    /// Adds a router with another team's name, rule or both.
    fn imitate(&mut self, theirs: &Router, rng: &mut Rng) {
        let middlewares = rng.choice(["", "absent"]).unwrap();
        let copy = Router { team: self.team, middlewares, ..theirs.clone() };
        let router = match rng.u8(..3) {
            0 => Router { host: Some("new.test".to_owned()), ..copy },
            1 => Router { name: "copy".to_owned(), ..copy },
            _ => copy,
        };
        self.labels.extend(router.labels());
        self.router = Some(router);
    }

    fn garble(&mut self, key: String, rng: &mut Rng) {
        let mut value = self.labels.remove(&key).unwrap();
        let mut segments: Vec<_> = key.split('.').map(str::to_owned).collect();
        let (at, last) = (rng.usize(1..segments.len()), segments.len() - 1);
        // Another port would be another address to dial.
        let kinds = if key.ends_with(".port") { 0..6 } else { 0..9 };
        match rng.u8(kinds) {
            0 => return,
            1 => drop(segments.remove(at)),
            2 => {
                let position = rng.usize(..segments[at].len());
                segments[at].remove(position);
            }
            3 => segments[last].truncate(4),
            4 => segments[last].push_str("[0]"),
            5 => segments[at] = "other".to_owned(),
            6 => value.push(' '),
            7 => value.clear(),
            _ => value = rng.choice(["yes", "1.5", "("]).unwrap().to_owned(),
        }
        self.labels.insert(segments.join("."), value);
    }
}
