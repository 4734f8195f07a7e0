//! Cloud Map's state: namespaces, services, instances, and the operations that change them later.

mod api;
mod limits;
mod rates;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::history::History;
use crate::protocol::{AwsError, last_segment, refuse};
use crate::world::World;
use crate::{Fault, Simulator};

const ID_ALPHABET: &[u8] = b"abcdefghijklmnopqrstuvwxyz234567";
/// The caller of ECS's own registrations.
pub(crate) const ECS: &str = "ecs";

/// An instance's attributes.
pub type Attributes = BTreeMap<String, String>;

/// A Cloud Map instance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    /// All its attributes.
    pub attributes: Attributes,
    /// `HEALTHY` or `UNHEALTHY`, or `UNKNOWN` in a service without a health check.
    pub health: &'static str,
    /// The attributes as JSON, so that a benchmark of a reader does not measure the simulator.
    json: String,
}

/// An accepted registration or deregistration.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InstanceChange {
    /// When it was accepted.
    pub accepted_at: Duration,
    /// When it took or takes effect; never, if it fails.
    pub effective_at: Option<Duration>,
    /// Who asked: an access key, or `ecs`.
    pub caller: String,
    /// The name of the namespace.
    pub namespace: String,
    /// The name of the service.
    pub service: String,
    /// The instance's id.
    pub instance: String,
    /// The new attributes; none for a deregistration.
    pub attributes: Option<Attributes>,
}

#[derive(Default)]
pub(crate) struct State {
    namespaces: BTreeMap<String, Namespace>,
    services: BTreeMap<String, Service>,
    /// The latest id of each service, by its namespace's id and its name. It may have been deleted.
    service_ids: BTreeMap<(String, String), String>,
    /// The caller of the operation under way, by service and instance.
    pending: BTreeMap<(String, String), String>,
    /// `CreatorRequestId`s that were used.
    requests: BTreeSet<String>,
    changes: Vec<InstanceChange>,
    /// Counts the changes that have taken effect.
    revision: u64,
    has_rate_limits: bool,
    /// The calls that a rate limit refused, by caller.
    throttled: BTreeMap<String, u64>,
    /// How many instances `DiscoverInstances` has returned.
    discovered: usize,
}

struct Namespace {
    id: String,
    name: String,
    http_name: String,
    owner: String,
    region: &'static str,
    /// With the instances that are being registered.
    size: usize,
}

struct Service {
    id: String,
    arn: String,
    name: String,
    namespace: String,
    description: Option<String>,
    custom_health: bool,
    instances: BTreeMap<String, History<Option<Arc<Instance>>>>,
    /// Its `InstancesRevision`: the account's count of changes, as of its own last change.
    revision: History<u64>,
    size: usize,
}

impl State {
    fn find_service(&self, namespace_id: &str, name: &str) -> Option<&Service> {
        self.services.get(self.service_ids.get(&(namespace_id.to_owned(), name.to_owned()))?)
    }
}

impl Namespace {
    fn arn(&self) -> String {
        format!("arn:aws:servicediscovery:{}:{}:namespace/{}", self.region, self.owner, self.id)
    }
}

impl Service {
    fn instance(&self, id: &str) -> Option<&Arc<Instance>> {
        self.instances.get(id)?.latest().as_ref()
    }

    fn instances_at(&self, time: Duration) -> impl Iterator<Item = (&String, &Arc<Instance>)> {
        self.instances
            .iter()
            .filter_map(move |(id, history)| Some((id, history.at(time)?.as_ref()?)))
    }

    fn set(&mut self, now: Duration, id: &str, instance: Option<Instance>) {
        let history =
            self.instances.entry(id.to_owned()).or_insert_with(|| History::new(now, None));
        history.push(now, instance.map(Arc::new));
    }
}

impl Simulator {
    /// Creates the stack's namespace with its shards, as the template does, and returns its id.
    /// Called again, it adds the shards that are missing.
    pub fn create_catalog(&self, shards: u16) -> String {
        let mut world = self.world();
        let namespace = world.own_namespace("cloudmap-sd");
        for shard in 0..shards {
            world.service_named("cloudmap-sd", &format!("tasks-{shard}"), None, false);
        }
        namespace
    }

    /// Creates a namespace, and returns its id. An ECS service creates those that it names.
    pub fn create_namespace(&self, name: &str) -> String {
        self.world().own_namespace(name)
    }

    /// Deletes a namespace.
    pub fn delete_namespace(&self, name: &str) {
        let id = self.create_namespace(name);
        let mut world = self.world();
        let State { namespaces, services, .. } = &mut world.cloud_map;
        assert!(services.values().all(|it| it.namespace != id), "it must have no services");
        namespaces.remove(&id);
    }

    /// Creates a namespace that the account `owner` shares with ours.
    pub fn share_namespace(&self, name: &str, owner: &str) -> String {
        self.world().namespace_named(name, owner)
    }

    /// The id of a Cloud Map service, which is created if it is not there.
    pub fn cloud_map_service(&self, namespace: &str, name: &str) -> String {
        last_segment(&self.world().service_named(namespace, name, None, false)).to_owned()
    }

    /// Deletes a Cloud Map service.
    pub fn delete_cloud_map_service(&self, namespace: &str, name: &str) {
        let id = self.cloud_map_service(namespace, name);
        let mut world = self.world();
        let service = world.cloud_map.services.remove(&id).expect("it was just found");
        assert_eq!(service.size, 0, "Cloud Map deletes no service that has instances");
    }

    /// Deletes a Cloud Map service with its instances, and creates it again under a new id.
    pub fn recreate_cloud_map_service(&self, namespace: &str, name: &str) {
        let id = self.cloud_map_service(namespace, name);
        self.change(|world| {
            world.resize(&id, -world.cloud_map.services[&id].size.cast_signed());
            world.cloud_map.services.remove(&id);
            world.cloud_map.revision += 1;
            world.service_named(namespace, name, None, false);
        });
    }

    /// How many instances `DiscoverInstances` has returned so far.
    pub fn instances_discovered(&self) -> usize {
        self.world().cloud_map.discovered
    }

    /// Every instance in a namespace, by service name and id.
    pub fn instances(&self, namespace: &str) -> BTreeMap<(String, String), Instance> {
        let world = self.world();
        let State { namespaces, services, .. } = &world.cloud_map;
        let services = services.values().filter(|it| namespaces[&it.namespace].name == namespace);
        let instances = services.flat_map(|service| {
            service
                .instances_at(world.now)
                .map(|(id, it)| ((service.name.clone(), id.clone()), Instance::clone(it)))
        });
        instances.collect()
    }

    /// Sets or removes an instance at once, as somebody else with the API could.
    pub fn put_instance(
        &self,
        namespace: &str,
        service: &str,
        id: &str,
        attributes: Option<Attributes>,
    ) {
        let service = self.cloud_map_service(namespace, service);
        let mut world = self.world();
        let existed = world.cloud_map.services[&service].instance(id).is_some();
        world.resize(&service, isize::from(attributes.is_some()) - isize::from(existed));
        world.set_instance(&service, id, attributes);
    }

    /// Every accepted registration and deregistration so far.
    pub fn instance_changes(&self) -> Vec<InstanceChange> {
        self.world().cloud_map.changes.clone()
    }

    /// Waits until more than `seen` changes to instances have taken effect, and says how many.
    pub async fn instances_changed(&self, seen: u64) -> u64 {
        self.wait_for(|world| match world.cloud_map.revision {
            revision if revision > seen => Ok(revision),
            _ => Err(world.next_action().map(|time| time.saturating_sub(world.now))),
        })
        .await
    }

    /// Whether a Cloud Map operation is under way.
    pub fn has_pending_operations(&self) -> bool {
        !self.world().cloud_map.pending.is_empty()
    }
}

impl World {
    /// The id of the namespace, which is created for `owner` if it is not there.
    fn namespace_named(&mut self, name: &str, owner: &str) -> String {
        if let Some(namespace) = self.cloud_map.namespaces.values().find(|it| it.name == name) {
            return namespace.id.clone();
        }
        let id = format!("ns-{}", self.random_id(ID_ALPHABET, 16));
        // AWS adds such a suffix when a name has been used before.
        let http_name = format!("{name}-{}", self.random_id(ID_ALPHABET, 6));
        let namespace = Namespace {
            id: id.clone(),
            name: name.to_owned(),
            http_name,
            owner: owner.to_owned(),
            region: self.place.region,
            size: 0,
        };
        self.cloud_map.namespaces.insert(id.clone(), namespace);
        id
    }

    fn own_namespace(&mut self, name: &str) -> String {
        self.namespace_named(name, self.place.account)
    }

    pub fn namespace_arn(&mut self, name: &str) -> String {
        let id = self.own_namespace(name);
        self.cloud_map.namespaces[&id].arn()
    }

    /// The ARN of the service, which is created if it is not there.
    pub fn service_named(
        &mut self,
        namespace: &str,
        name: &str,
        description: Option<String>,
        custom_health: bool,
    ) -> String {
        let namespace = self.own_namespace(namespace);
        if let Some(service) = self.cloud_map.find_service(&namespace, name) {
            return service.arn.clone();
        }
        let id = format!("srv-{}", self.random_id(ID_ALPHABET, 16));
        let owner = &self.cloud_map.namespaces[&namespace].owner;
        let arn = format!("arn:aws:servicediscovery:{}:{owner}:service/{id}", self.place.region);
        self.cloud_map.service_ids.insert((namespace.clone(), name.to_owned()), id.clone());
        let (name, instances) = (name.to_owned(), BTreeMap::new());
        let service = Service {
            id: id.clone(),
            arn: arn.clone(),
            name,
            namespace,
            description,
            custom_health,
            instances,
            revision: History::new(self.now, self.cloud_map.revision),
            size: 0,
        };
        self.cloud_map.services.insert(id, service);
        arn
    }

    /// Accepts a registration, or with no attributes a deregistration, and returns its operation.
    pub fn start_operation(
        &mut self,
        caller: &str,
        service: &str,
        id: &str,
        attributes: Option<Attributes>,
    ) -> Result<String, AwsError> {
        let key = (last_segment(service).to_owned(), id.to_owned());
        if self.cloud_map.pending.contains_key(&key) {
            return refuse("DuplicateRequest", "Another operation is in progress");
        }
        let target = &self.cloud_map.services[&key.0];
        let (namespace, exists) =
            (&self.cloud_map.namespaces[&target.namespace], target.instance(id).is_some());
        match (&attributes, exists) {
            (None, false) => return refuse("InstanceNotFound", format!("No instance {id}")),
            (Some(_), false) => {
                limits::check_room(target.size, namespace.size, self.conditions.namespace_quota)?
            }
            _ => {}
        }
        let (namespace, service) = (namespace.name.clone(), target.name.clone());

        let mut duration = self.draw(|conditions| &conditions.operation);
        // ECS is taken to get its own operations through.
        if caller != ECS && self.happens(Fault::SlowOperation) {
            duration = self.up_to(Duration::from_secs(120));
        }
        let fails = caller != ECS && self.happens(Fault::FailedOperation);
        self.cloud_map.changes.push(InstanceChange {
            accepted_at: self.now,
            effective_at: (!fails).then_some(self.now + duration),
            caller: caller.to_owned(),
            namespace,
            service,
            instance: id.to_owned(),
            attributes: attributes.clone(),
        });
        let operation = self.random_id(ID_ALPHABET, 32);
        self.cloud_map.pending.insert(key.clone(), caller.to_owned());
        let reserved = isize::from(!exists);
        self.resize(&key.0, reserved);
        self.after(duration, move |world| {
            world.cloud_map.pending.remove(&key);
            let Some(service) = world.cloud_map.services.get(&key.0) else { return };
            let existed = isize::from(service.instance(&key.1).is_some());
            let exists = if fails { existed } else { isize::from(attributes.is_some()) };
            world.resize(&key.0, exists - existed - reserved);
            if !fails {
                world.set_instance(&key.0, &key.1, attributes);
            }
        });
        Ok(operation)
    }

    pub fn pending_caller(&self, service: &str, id: &str) -> Option<&str> {
        self.cloud_map
            .pending
            .get(&(last_segment(service).to_owned(), id.to_owned()))
            .map(String::as_str)
    }

    fn resize(&mut self, service: &str, by: isize) {
        let State { namespaces, services, .. } = &mut self.cloud_map;
        let service = services.get_mut(service).expect("the service exists");
        let namespace = namespaces.get_mut(&service.namespace).expect("its namespace exists");
        service.size = service.size.saturating_add_signed(by);
        namespace.size = namespace.size.saturating_add_signed(by);
    }

    /// A registration replaces every attribute, and resets custom health to the initial status.
    fn set_instance(&mut self, service: &str, id: &str, attributes: Option<Attributes>) {
        self.cloud_map.revision += 1;
        let service = self.cloud_map.services.get_mut(service).expect("the service exists");
        let instance = attributes.map(|attributes| Instance {
            health: match attributes.get("AWS_INIT_HEALTH_STATUS").map(String::as_str) {
                _ if !service.custom_health => "UNKNOWN",
                Some("UNHEALTHY") => "UNHEALTHY",
                _ => "HEALTHY",
            },
            json: serde_json::json!(attributes).to_string(),
            attributes,
        });
        service.set(self.now, id, instance);
        service.revision.push(self.now, self.cloud_map.revision);
    }

    /// `UpdateInstanceCustomHealthStatus`.
    pub fn set_instance_health(&mut self, service: &str, id: &str, health: &'static str) {
        let service =
            self.cloud_map.services.get_mut(last_segment(service)).expect("the service exists");
        let Some(instance) = service.instance(id) else { return };
        service.set(self.now, id, Some(Instance { health, ..Instance::clone(instance) }));
    }
}
