//! What one container's labels ask for, with the names, rule and service that Traefik's ECS
//! provider would add. It is the same for every task of a revision.

use model::{Container, Home, Labels, Problem, Reason, TaskRecord, Warning, WarningReason};
use serde_json::{Map, Value};

use super::error::LabelError;
use super::hold_back::{self, UncertainRouter};
use super::object::{Kind, Object, Section};
use super::server::Server;
use super::{decode, incomplete, middleware, permission, router, tree, v1};
use crate::traefik::options::Options;
use crate::traefik::syntax::{Protocol, normalize, yaml};

#[derive(Clone, Debug, Default)]
pub(crate) struct Definition {
    pub objects: Vec<Object>,
    /// The server of each service that has a load balancer, with the service's index in `objects`.
    /// Sorted by that index.
    pub servers: Vec<(usize, Server)>,
    pub problems: Vec<Problem>,
    pub warnings: Vec<Warning>,
    /// Whether a label could not be read. Traefik's provider would drop the whole container.
    pub has_unreadable_label: bool,
    /// Whether there is a problem that cannot be tied to one object. The container's routers then
    /// fail closed. Its other objects are served only if another container refers to them, since
    /// Traefik's provider might serve them too.
    pub is_held_back: bool,
    /// Whether a router had to be left out or could not fully fail closed, so that its requests may
    /// reach another router.
    pub lacks_a_router: bool,
    /// Whether `traefik.traffic=all` asks for every ready task of its service to be a server.
    pub wants_all_traffic: bool,
}

impl Definition {
    /// `enable_errors` are the problems with `traefik.enable`. Any of them holds back every object.
    pub fn of(
        record: &TaskRecord,
        container: &Container,
        options: &Options,
        home: &Home,
        enable_errors: Vec<LabelError>,
    ) -> Self {
        let labels = &container.labels;
        let (configuration, mut errors) = decode::decode(labels, options.version);
        incomplete::report(labels, &mut errors);
        let mut definition = Self { objects: objects(configuration), ..Self::default() };
        definition.has_unreadable_label = !errors.is_empty() || !enable_errors.is_empty();
        let ignored_keys = labels.keys().filter(|key| tree::is_ignored(key));
        definition.warnings.extend(ignored_keys.map(|key| ignored(key)));
        definition.wants_all_traffic = wants_all_traffic(labels, &mut definition.warnings);
        let has_rule = definition.objects.iter().any(|object| !object.text("rule").is_empty());
        let v1_route = v1::as_only_route(labels).filter(|_| !has_rule);
        let name = yaml::shorten(normalize(&format!("{}-{}", record.group, container.name)));
        definition.add_default_objects(&name, options);

        let owner = record.owner();
        let permit = options.permit(&owner, home);
        let (mut uncertain, is_unplaced) =
            hold_back::apply_errors(&errors, &mut definition.objects);
        definition.is_held_back = is_unplaced || v1_route.is_some() || !enable_errors.is_empty();
        for mut object in std::mem::take(&mut definition.objects) {
            let is_shared = matches!(object.kind.section, Section::Services | Section::Middlewares);
            object.is_held_back |=
                !enable_errors.is_empty() || (definition.is_held_back && !is_shared);
            let checked = match object.kind.section {
                Section::Services => definition.take_server(&mut object, labels),
                Section::Middlewares => {
                    let checked = middleware::check(&object, options.version);
                    let checked = checked.map_err(|(field, rest)| {
                        LabelError::new(&object.label(labels, &field), Reason::InvalidLabel, rest)
                    });
                    checked.and_then(|()| permission::check(&object, permit, labels))
                }
                Section::Stores => Ok(()),
                Section::Routers => {
                    let settled = router::settle_rule(&mut object, &name, labels, options);
                    if let Err(error) =
                        settled.and_then(|()| permission::check(&object, permit, labels))
                    {
                        // A router needs a valid and permitted rule even to fail closed, so leave
                        // it out.
                        let may_have_a_guard = object.middlewares().next().is_some();
                        if may_have_a_guard {
                            uncertain.push(UncertainRouter::about(&object, errors.len()));
                        }
                        if may_have_a_guard || !object.is_held_back {
                            errors.push(error);
                        }
                        continue;
                    }
                    let priority = router::check_priority(&mut object, labels).inspect_err(|_| {
                        uncertain.push(UncertainRouter::about(&object, errors.len()));
                    });
                    let tls = router::check_tls_options(&mut object, labels);
                    priority.and(tls).and(definition.link_service(&mut object, labels))
                }
            };
            // Report only an object's first problem. Later ones usually follow from it.
            if let Err(error) = checked
                && !object.is_held_back
            {
                object.is_held_back = true;
                errors.push(error);
            }
            object.find_references();
            definition.objects.push(object);
        }
        definition.lacks_a_router =
            hold_back::close_uncertain(&uncertain, &mut definition.objects, &mut errors);
        if has_rule {
            let Self { objects, warnings, .. } = &mut definition;
            errors.extend(v1::as_leftovers(labels, objects, warnings));
        }
        errors.extend(enable_errors.into_iter().chain(v1_route));
        Self { problems: errors.into_iter().map(Problem::from).collect(), ..definition }
    }

    fn of_kind(&self, protocol: Protocol, section: Section) -> impl Iterator<Item = &Object> {
        self.objects.iter().filter(move |object| object.kind == Kind { protocol, section })
    }

    /// Adds the service and router that Traefik's provider would add. Also sorts the routers last,
    /// so that their services are processed before them.
    fn add_default_objects(&mut self, name: &str, options: &Options) {
        let count = |it: &Self, protocol, section| it.of_kind(protocol, section).count();
        let is_used = |protocol| {
            count(self, protocol, Section::Routers) + count(self, protocol, Section::Services) > 0
        };
        let mut protocols = vec![Protocol::Tcp, Protocol::Udp];
        protocols.retain(|protocol| is_used(*protocol));
        let has_http = self.objects.iter().any(|object| object.kind.protocol == Protocol::Http);
        if has_http || protocols.is_empty() {
            protocols.push(Protocol::Http);
        }
        for protocol in protocols {
            let object =
                |section, fields| Object::new(Kind { protocol, section }, name.into(), fields);
            if count(self, protocol, Section::Services) == 0 {
                let fields = Map::from_iter([("loadBalancer".to_owned(), Map::new().into())]);
                self.objects.push(object(Section::Services, fields));
            }
            if protocol == Protocol::Http
                && count(self, protocol, Section::Routers) == 0
                && count(self, protocol, Section::Services) == 1
                && !options.default_rule.is_empty()
            {
                self.objects.push(object(Section::Routers, Map::new()));
            }
        }
        self.objects.sort_by_key(|object| object.kind.section == Section::Routers);
    }

    fn take_server(&mut self, service: &mut Object, labels: &Labels) -> Result<(), LabelError> {
        self.servers.push((self.objects.len(), Server::take(service, labels)?));
        Ok(())
    }

    fn link_service(&self, router: &mut Object, labels: &Labels) -> Result<(), LabelError> {
        if !router.text("service").is_empty() {
            return Ok(());
        }
        let services = self.of_kind(router.kind.protocol, Section::Services);
        let names: Vec<_> = services.map(|service| service.name.as_str()).take(10).collect();
        if let [only] = names[..] {
            router.fields.insert("service".to_owned(), only.into());
            return Ok(());
        }
        let rest = format!("is missing, and the container has several: name one of {names:?}");
        Err(LabelError::new(&router.label(labels, "service"), Reason::IncompleteRouter, rest))
    }
}

/// Reads the label `traefik.traffic`. An unknown value gets a warning, and ECS's weights apply.
fn wants_all_traffic(labels: &Labels, warnings: &mut Vec<Warning>) -> bool {
    const KEY: &str = "traefik.traffic";
    let Some((key, value)) = labels.iter().find(|(key, _)| key.eq_ignore_ascii_case(KEY)) else {
        return false;
    };
    let is = |wanted| value.trim().eq_ignore_ascii_case(wanted);
    if !is("all") && !is("production") {
        let rest = format!("is {value:?}, which has no effect: use all or production");
        warnings.push(Warning::about(key, WarningReason::IgnoredLabel, rest));
    }
    is("all")
}

fn ignored(key: &str) -> Warning {
    let rest = "has no effect, as Traefik does not take it from labels: remove it, or move it to \
                Traefik's file provider";
    Warning::about(key, WarningReason::IgnoredLabel, rest)
}

fn objects(mut configuration: Map<String, Value>) -> Vec<Object> {
    let mut objects = Vec::new();
    for protocol in [Protocol::Http, Protocol::Tcp, Protocol::Udp, Protocol::Tls] {
        let Some(Value::Object(mut sections)) = configuration.remove::<str>(protocol.into()) else {
            continue;
        };
        for section in [Section::Routers, Section::Services, Section::Middlewares, Section::Stores]
        {
            let Some(Value::Object(named)) = sections.remove::<str>(section.into()) else {
                continue;
            };
            for (name, fields) in named {
                let Value::Object(fields) = fields else { continue };
                objects.push(Object::new(Kind { protocol, section }, name, fields));
            }
        }
    }
    objects
}
