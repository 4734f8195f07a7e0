//! One owner's change to its labels. Most are mistakes.

use fastrand::Rng;

use super::fleet::{Fleet, Owner, SHARED_GUARD, user};

#[derive(Debug)]
pub struct Mutation {
    /// The owner's index in the fleet.
    pub index: usize,
    /// The owner as it then is. Its `password` is that of the guard that it meant to have.
    pub owner: Owner,
    /// How the new labels come to run.
    pub arrival: Arrival,
    /// Another owner's host that its labels now name.
    pub also_names: Option<String>,
    pub excuse: Option<Excuse>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arrival {
    Deploy,
    /// A migration runs the new revision before the service does.
    Job,
    /// The service's tasks stop, and no others start.
    Outage,
}

/// The changes that give valid labels with another meaning. `docs/reference/traefik-conflicts.md` lists them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Excuse {
    /// The guarded router has no middleware, rule or priority of its own any more, or its chain is
    /// empty.
    RemovedItsGuard,
    /// A router names a service that its owner no longer defines. Another owner may.
    RemovedItsService,
    /// The service no longer has its routers. A standalone task that has them is then no job of it.
    RemovedItsRouters,
    /// A catch-all has lost its low priority, and takes requests to its own tasks.
    RaisedItsCatchAll,
}

impl Mutation {
    pub fn generate(fleet: &Fleet, rng: &mut Rng) -> Self {
        let services = (0..fleet.owners.len()).filter(|it| !fleet.owners[*it].is_standalone);
        let index = rng.choice(Vec::from_iter(services)).unwrap();
        let arrival = match rng.u8(..12) {
            0 => Arrival::Job,
            1 => Arrival::Outage,
            _ => Arrival::Deploy,
        };
        let owner = fleet.owners[index].clone();
        let mut mutation = Self { index, owner, arrival, also_names: None, excuse: None };
        let others = fleet.owners.iter().filter(|it| it.name != mutation.owner.name);
        let other = rng.choice(Vec::from_iter(others.filter(|it| fleet.is_served(it)))).unwrap();
        let is_guarded = mutation.owner.password.is_some();
        match rng.u8(..10) {
            0 | 1 if is_guarded => mutation.break_the_rule(rng),
            2 | 3 if is_guarded => mutation.change_the_guard(rng),
            4 if mutation.owner.name != "platform" => mutation.take_the_guards_name(rng),
            5 => mutation.copy_a_router(other, rng),
            6 => mutation.copy_a_services_name(other),
            _ => mutation.garble(rng),
        }
        mutation
    }

    fn break_the_rule(&mut self, rng: &mut Rng) {
        let key = self.owner.key("admin", "rule");
        let rule = self.owner.labels.get_mut(&key).unwrap();
        let (old, new) = rng
            .choice([
                ("/admin`)", "/admin`"),
                ("PathPrefix", "PathPrefx"),
                ("`/admin`", "`/admin`, `/ops`"),
                ("`/admin`", "`admin`"),
                ("`/admin`", "'/admin'"),
                ("&&", "&"),
                (rule.as_str(), ""),
            ])
            .unwrap();
        *rule = rule.replace(old, new);
    }

    /// To one that Traefik cannot build, or reads as none.
    fn change_the_guard(&mut self, rng: &mut Rng) {
        let key = self.owner.key("admin", "middlewares");
        self.owner.labels.insert(key.clone(), "next".to_owned());
        match rng.u8(..7) {
            0 => drop(self.owner.labels.insert(key, "sso@file".to_owned())),
            1 => self.owner.set("middlewares.next.plugin.sso.realm", "r"),
            2 => self.owner.set("middlewares.next.basicauth.usersfile", "/absent/users"),
            3 => self.owner.set("middlewares.next.chain.middlewares", "sso@file"),
            4 => self.owner.set("middlewares.next.ipallowlist.sourcerange", "10/8"),
            5 => {
                self.owner.labels.remove(&key);
                self.owner.labels.insert("traefik.frontend.auth.basic.users".into(), user("new"));
            }
            _ => {}
        }
    }

    fn take_the_guards_name(&mut self, rng: &mut Rng) {
        if rng.bool() {
            self.owner.set(&format!("middlewares.{SHARED_GUARD}.basicauth.users"), &user("new"));
        } else {
            self.owner.set(&format!("middlewares.{SHARED_GUARD}.headers.framedeny"), "true");
        }
        // Its own routers then mean its own middleware.
        if self.owner.password == Some(self.owner.cluster) {
            self.excuse = Some(Excuse::RemovedItsGuard);
        }
    }

    /// Without its guard, under its own name or another.
    fn copy_a_router(&mut self, other: &Owner, rng: &mut Rng) {
        let router = if other.password.is_some() && rng.bool() { "admin" } else { "site" };
        let keeps_name = rng.bool() && other.prefix != self.owner.prefix;
        for field in ["rule", "priority"] {
            let key = other.key(router, field);
            let Some(value) = other.labels.get(&key) else { continue };
            let key = if keeps_name { key } else { self.owner.key("copy", field) };
            self.owner.labels.insert(key, value.clone());
        }
        self.also_names.clone_from(&other.host);
    }

    fn copy_a_services_name(&mut self, other: &Owner) {
        let (old, new) = (self.owner.service.clone(), other.service.clone());
        let labels = std::mem::take(&mut self.owner.labels).into_iter().map(|(key, value)| {
            let value = if key.ends_with(".service") { new.clone() } else { value };
            (key.replace(&format!(".services.{old}."), &format!(".services.{new}.")), value)
        });
        self.owner.labels = labels.collect();
    }

    fn garble(&mut self, rng: &mut Rng) {
        let key = rng.choice(self.owner.labels.keys()).unwrap().clone();
        let mut value = self.owner.labels.remove(&key).unwrap();
        let mut segments: Vec<_> = key.split('.').map(str::to_owned).collect();
        let (at, last) = (rng.usize(1..segments.len()), segments.len() - 1);
        // The fourth segment is a name, and any other name is as valid.
        let mut is_removed = false;
        let kind = rng.u8(..9);
        match kind {
            0 => is_removed = true,
            1 => drop(segments.remove(at)),
            2 => {
                let position = rng.usize(..segments[at].len());
                segments[at].remove(position);
                is_removed = at == 3;
            }
            3 => segments[last].truncate(4),
            4 => segments[last].push_str("[0]"),
            5 => {
                segments[at] = "other".to_owned();
                is_removed = at == 3;
            }
            6 => value.push(' '),
            7 => {
                value.clear();
                is_removed = key.ends_with(".middlewares");
            }
            _ => value = rng.choice(["yes", "1.5", "("]).unwrap().to_owned(),
        }
        if kind != 0 {
            self.owner.labels.insert(segments.join("."), value);
        }

        let shapes_the_guard = ["middlewares", "rule", "priority"]
            .iter()
            .any(|field| key == self.owner.key("admin", field))
            || key == self.owner.key("site", "priority");
        if is_removed && shapes_the_guard || kind == 7 && key.contains(".chain.") {
            self.excuse = Some(Excuse::RemovedItsGuard);
        } else if is_removed && key.contains(".services.") {
            self.excuse = Some(Excuse::RemovedItsService);
        } else if is_removed && key.starts_with(&self.owner.key("all", "")) {
            self.excuse = Some(Excuse::RaisedItsCatchAll);
        } else if key == "traefik.enable" && !self.owner.labels.contains_key(&key)
            || is_removed && key == self.owner.key("site", "rule")
        {
            self.excuse = Some(Excuse::RemovedItsRouters);
        }
    }
}
