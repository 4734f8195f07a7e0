//! Compares the routers one by one, and then the services and middlewares that each refers to.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;
use model::Owner;
use render::secrets::mask;
use render::traefik::Route;
use serde_json::Value;

use super::fields::{Labelled, differing};
use super::table::{Name, Table, items, texts};
use crate::commands::diff::consumer::{ApiAnswer, Consumer};
use crate::commands::diff::findings::{Cause, Findings, Kind};
use crate::commands::diff::ours::{Behind, Ours, is_settled};

const REFERENCES: [(&str, &str); 4] = [
    ("/service", "services"),
    ("/errors/service", "services"),
    ("/middlewares", "middlewares"),
    ("/chain/middlewares", "middlewares"),
];

const OTHER_REVISION: &str =
    "We take it from another revision or service: see `cloudmap-sd explain`.";
const OTHER_SERVER: &str = "We reach its task at another port, or keep it in a service of its own: \
                            services merge only if their routers do too, and across clusters only if \
                            --cluster names both.";
const CLOSED: &str = "It fails closed: see `cloudmap-sd explain`.";
const NOT_IN_PROVIDER: &str = "The ECS provider drops what two revisions or services disagree about, \
                               and labels that it cannot read. If it is not meant, name the \
                               provider's clusters with --cluster, or remove its labels.";
const OTHER_VALUE: &str = "See \"Differences from the ECS provider\" in docs/reference/traefik-labels.md. For a \
                           rule that no label sets, pass the provider's as --default-rule.";

pub fn compare(answer: &ApiAnswer, ours: &Ours, findings: &mut Findings) -> anyhow::Result<()> {
    let theirs = Table::of_rawdata(&answer.document);
    ensure!(!theirs.0.is_empty(), answer.is_not_of(Consumer::Traefik));
    ensure!(
        theirs.routers().next().is_some(),
        "{} has no router of the ECS provider, so there is nothing to compare: name a Traefik that \
         uses it, and has read ECS.",
        answer.origin
    );
    let services = theirs.0.keys().filter(|it| it.is_from_labels());
    ours.ensure_same_fleet(answer, services.flat_map(|it| theirs.servers(it)))?;

    let document =
        Table::of_document(&serde_json::from_slice(&ours.fleet.configuration.to_bytes())?);
    let served = ours.running.tasks.iter().filter(|it| ours.fleet.tasks.contains_key(&it.id));
    let labels = Labelled::of(served.flat_map(|it| &it.containers));
    let seen = BTreeSet::new();
    let mut comparison =
        Comparison { answer, ours, theirs: &theirs, document: &document, labels, seen, findings };
    comparison.routers();
    for (from, target) in theirs.foreign_references() {
        comparison.rename(from, &target);
    }
    // Report routers of another HTTP provider. Skip those that we serve too, since during a trial
    // that provider may already be cloudmap-sd.
    for name in theirs.0.keys().filter(|it| it.section == "routers") {
        let bare = name.name.strip_suffix("@http").map(|it| name.reference("routers", it));
        if bare.is_some_and(|it| !document.0.contains_key(&it)) {
            let cause = "Traefik has one HTTP provider, and it is taken: merge the two documents in \
                         front of it, or move this router to another provider.";
            findings.add(Kind::Lost, name, "would be gone", Cause::new(cause));
        }
    }
    Ok(())
}

struct Comparison<'a> {
    answer: &'a ApiAnswer,
    ours: &'a Ours<'a>,
    theirs: &'a Table,
    document: &'a Table,
    labels: Labelled,
    /// The pairs of services and middlewares that have been compared.
    seen: BTreeSet<(Name, Name)>,
    findings: &'a mut Findings,
}

impl<'a> Comparison<'a> {
    fn routers(&mut self) {
        let mut copies = BTreeMap::<_, Vec<_>>::new();
        for (name, router) in self.theirs.routers() {
            copies.entry(self.original_name(name, router)).or_default().push(router);
        }
        self.findings.compared += copies.len();
        let routes = self.ours.fleet.configuration.routes().into_iter().map(|it| {
            (Name { protocol: it.protocol.into(), section: "routers", name: it.router.clone() }, it)
        });
        let routes: BTreeMap<_, _> = routes.collect();
        for name in BTreeSet::from_iter(copies.keys().chain(routes.keys())) {
            self.router(name, copies.get(name).map_or(&[], Vec::as_slice), routes.get(name));
        }
    }

    /// Traefik copies a router for each entry point that has TLS or middlewares, under a longer
    /// name.
    fn original_name(&self, name: &Name, router: &Value) -> Name {
        let is_own = self.document.0.contains_key(name)
            || !self.ours.running.declaring(&name.name).is_empty();
        let rest = match texts(&router["entryPoints"])[..] {
            [entry_point] if !is_own => name.name.strip_prefix(&format!("{entry_point}-")),
            _ => None,
        };
        name.reference("routers", rest.unwrap_or(&name.name))
    }

    fn router(&mut self, name: &Name, copies: &[&'a Value], route: Option<&Route>) {
        let enabled = copies.iter().find(|it| it["status"] != "disabled");
        let mut containers = self.ours.running.declaring(name.as_labelled());
        if let Some(route) = route {
            containers.retain(|(task, _)| route.belongs_to(&task.owner, &self.ours.fleet.home));
        }
        let (kind, difference, otherwise) = match (enabled, route) {
            (None, None) => return,
            (Some(router), None) => {
                let servers = self.theirs.servers(&name.service_of(router)).into_iter();
                let behind =
                    Vec::from_iter(servers.filter_map(|it| self.ours.behind(it)).flatten());
                // Another cluster's container may have a router of this name too.
                containers = if behind.is_empty() { containers } else { behind };
                (Kind::Lost, "would be gone", OTHER_REVISION)
            }
            (Some(_), Some(route)) if route.fails_closed => {
                (Kind::Lost, "would answer 503", CLOSED)
            }
            (None, Some(route)) if route.fails_closed => {
                (Kind::Changed, "gets no request now, and would answer 503", CLOSED)
            }
            (None, Some(route)) if copies.iter().all(|it| self.leads_nowhere(name, it)) => {
                return self.added_router(name, route, &containers);
            }
            (_, Some(_)) => return self.same_router(name, copies, &containers),
        };
        match self.cause(&containers, otherwise) {
            Some(cause) => {
                self.findings.add(kind, name, difference, cause);
            }
            None => {
                self.findings.left_aside.insert(name.to_string());
            }
        }
    }

    fn leads_nowhere(&self, name: &Name, router: &Value) -> bool {
        let service = name.service_of(router);
        service.is_from_labels() && self.theirs.servers(&service).is_empty()
    }

    fn cause(&self, containers: &[Behind], otherwise: &str) -> Option<Cause> {
        self.ours.cause((Consumer::Traefik, self.answer), containers, otherwise)
    }

    fn added_router(&mut self, name: &Name, route: &Route, containers: &[Behind]) {
        if containers.iter().any(|(task, _)| is_settled(self.answer, task)) {
            let owner = format!("{}/{}", route.cluster, Owner::name_in(&route.group));
            let difference = format!("would be served, for {}", route.rule);
            self.findings.add(Kind::Added, name, difference, Cause::new(NOT_IN_PROVIDER).of(owner));
        } else {
            self.findings.left_aside.insert(name.to_string());
        }
    }

    fn same_router(&mut self, name: &Name, copies: &[&'a Value], containers: &[Behind]) {
        let mut ours = self.document.0[name].clone();
        let as_set = |all: Vec<&str>| Value::from_iter(BTreeSet::from_iter(all));
        let entry_points = as_set(copies.iter().flat_map(|it| texts(&it["entryPoints"])).collect());
        ours["entryPoints"] = as_set(texts(&ours["entryPoints"]));
        let is_labelled = |middleware: &str| {
            let labels = containers.iter().flat_map(|(_, container)| container.labels.iter());
            let own = format!(".routers.{}.middlewares", name.name).to_lowercase();
            let lists = labels.filter(|(key, _)| key.to_lowercase().ends_with(&own));
            let bare = |it: &str| name.reference("middlewares", it.trim());
            lists.flat_map(|(_, list)| list.split(',')).any(|it| bare(it) == bare(middleware))
        };
        for copy in copies {
            let mut theirs = (*copy).clone();
            // An entry point's own middlewares come first.
            let all = texts(&copy["middlewares"]);
            let surplus = all.len().saturating_sub(items(&ours["middlewares"]).count());
            let is_ours_too = |it: &str| {
                texts(&ours["middlewares"]).iter().any(|own| {
                    name.reference("middlewares", own).as_labelled()
                        == name.reference("middlewares", it).name
                })
            };
            let of_entry_point =
                all[..surplus].iter().take_while(|it| !is_labelled(it) || is_ours_too(it)).count();
            for middleware in all[..of_entry_point].iter().filter(|it| it.ends_with("@ecs")) {
                let from = format!("entry point {}", texts(&copy["entryPoints"]).join(", "));
                self.rename(from, &name.reference("middlewares", middleware));
            }
            theirs["middlewares"] = all[of_entry_point..].into();
            theirs["entryPoints"] = entry_points.clone();
            self.objects(
                name,
                theirs,
                ours.clone(),
                containers.first().map(|(task, _)| &task.owner),
            );
        }
    }

    fn rename(&mut self, from: impl ToString, target: &Name) {
        let fix = if self.document.0.contains_key(target) {
            format!("Change it to {}@http at the switch.", target.name)
        } else {
            "We would serve nothing of that name: see `cloudmap-sd status`.".to_owned()
        };
        self.findings.add(Kind::Rename, from, format!("names the {target}@ecs"), Cause::new(fix));
        if target.section != "routers" && self.document.0.contains_key(target) {
            self.follow(target.clone(), target.clone());
        }
    }

    /// Compares the objects that two references name.
    fn follow(&mut self, theirs: Name, ours: Name) {
        if !ours.is_from_labels() || !self.seen.insert((theirs.clone(), ours.clone())) {
            return;
        }
        let Some(mut own) = self.document.0.get(&ours).cloned() else { return };
        let Some(mut other) = self.theirs.0.get(&theirs).cloned() else {
            let difference = "is missing now, and would make its routers work";
            self.findings.add(Kind::Added, ours, difference, Cause::new(NOT_IN_PROVIDER));
            return;
        };
        let owner = self.servers(&theirs, &ours);
        if own.get("weighted").is_some() {
            let fix = "A deployment is open: to give each task an equal part, pass --traffic all.";
            let cause = Cause { service: owner.map(ToString::to_string), ..Cause::new(fix) };
            self.findings.add(
                Kind::Changed,
                theirs,
                "would follow ECS's weights for the traffic",
                cause,
            );
            return;
        }
        for object in [&mut other, &mut own] {
            object.pointer_mut("/loadBalancer/servers").map(Value::take);
        }
        self.objects(&theirs, other, own, owner);
    }

    /// Compares the servers of two services, and returns the owner of one of ours.
    fn servers(&mut self, theirs: &Name, ours: &Name) -> Option<&'a Owner> {
        let before = BTreeSet::from_iter(self.theirs.servers(theirs));
        let after = BTreeSet::from_iter(self.document.servers(ours));
        let owner_of = |server: &str| Some(&self.ours.behind(server)?.first()?.0.owner);
        for server in before.symmetric_difference(&after) {
            let finding = if before.contains(server) {
                let cause = match self.ours.behind(server) {
                    Some(containers) => self.cause(&containers, OTHER_SERVER),
                    None => Some(Cause::new(OTHER_REVISION)),
                };
                cause.map(|it| (Kind::Changed, "would lose servers", it))
            } else {
                let fix = "The ECS provider does not use this address: see `cloudmap-sd explain`.";
                let finding = self.ours.only_ours(self.answer, server, fix);
                finding.map(|(kind, cause)| (kind, "would gain servers", cause))
            };
            match finding {
                Some((kind, difference, cause)) => {
                    self.findings.add(kind, theirs, difference, cause).insert(mask(server))
                }
                None => self.findings.left_aside.insert(format!("server {}", mask(server))),
            };
        }
        after.iter().find_map(|it| owner_of(it))
    }

    fn objects(&mut self, name: &Name, mut theirs: Value, mut ours: Value, owner: Option<&Owner>) {
        let mut paths = Vec::new();
        for (pointer, section) in REFERENCES {
            let [before, after] = [&mut theirs, &mut ours].map(|object| {
                let names = object.pointer_mut(pointer).map(Value::take).unwrap_or_default();
                Vec::from_iter(texts(&names).into_iter().map(|it| name.reference(section, it)))
            });
            if before.iter().map(Name::as_labelled).eq(after.iter().map(Name::as_labelled)) {
                before.into_iter().zip(after).for_each(|(theirs, ours)| self.follow(theirs, ours));
            } else {
                paths.push(pointer[1..].replace('/', "."));
            }
        }
        paths.extend(differing(&theirs, &ours, &|path| self.labels.sets(name, path)));
        for path in paths {
            // Other values may be secrets.
            let difference = match path.as_str() {
                "rule" if name.section == "routers" => {
                    let [theirs, ours] = [&theirs, &ours].map(|it| it["rule"].as_str().map(mask));
                    format!("its rule {} would be {}", Value::from(theirs), Value::from(ours))
                }
                "priority" | "entryPoints" if name.section == "routers" => {
                    format!("its {path} {} would be {}", theirs[&path], ours[&path])
                }
                _ => format!("its {path} would differ"),
            };
            let cause =
                Cause { service: owner.map(ToString::to_string), ..Cause::new(OTHER_VALUE) };
            self.findings.add(Kind::Changed, name, difference, cause);
        }
    }
}
