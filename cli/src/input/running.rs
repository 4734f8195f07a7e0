//! The running tasks, indexed by address and by router name.

use std::collections::HashMap;
use std::net::IpAddr;

use annotator::Surveyed;
use jiff::Timestamp;
use model::{Container, NetworkMode, Owner, PortMapping, TaskId, TaskRecord};

/// The first host port that Docker chooses by itself.
pub const FIRST_DYNAMIC_PORT: u16 = 32768;

/// One task, with all the containers and labels that its source has.
pub struct RunningTask {
    pub id: TaskId,
    pub owner: Owner,
    pub since: Timestamp,
    pub containers: Vec<Container>,
    network_mode: NetworkMode,
    addresses: [Option<IpAddr>; 2],
}

#[derive(Default)]
pub struct Running {
    pub tasks: Vec<RunningTask>,
    by_address: HashMap<IpAddr, Vec<usize>>,
    /// The indexes of each task and container, by a router's name in lower case.
    by_router: HashMap<String, Vec<(usize, usize)>>,
}

impl From<&TaskRecord> for RunningTask {
    fn from(record: &TaskRecord) -> Self {
        Self {
            id: record.id.clone(),
            owner: record.owner(),
            since: record.created_at,
            containers: record.containers.clone(),
            network_mode: record.network_mode,
            addresses: [record.ipv4.map(Into::into), record.ipv6.map(Into::into)],
        }
    }
}

impl From<&Surveyed> for RunningTask {
    fn from(Surveyed { task, definition, addresses, .. }: &Surveyed) -> Self {
        let containers = definition.containers.iter().map(|defined| {
            let state = task.containers.iter().find(|it| it.name == defined.name);
            let bindings = state.iter().flat_map(|it| &it.bindings);
            Container {
                name: defined.name.clone(),
                ports: bindings.chain(&defined.ports).cloned().collect(),
                labels: defined.labels.clone().into(),
                ..Container::default()
            }
        });
        Self {
            id: task.id.clone(),
            owner: Owner::new(&task.cluster, &task.group),
            since: task.started_at.unwrap_or(task.created_at),
            containers: containers.collect(),
            network_mode: definition.network_mode,
            addresses: [addresses.ipv4.map(Into::into), addresses.ipv6.map(Into::into)],
        }
    }
}

impl RunningTask {
    /// The container that `port` leads to. Tasks that share their host's address differ only by
    /// this.
    fn container_at(&self, port: u16) -> Option<&Container> {
        let is_bridge = self.network_mode == NetworkMode::Bridge;
        let covers = |it: &PortMapping| {
            let width = it.range_end.map_or(0, |last| last.get() - it.container_port.get());
            let first = if is_bridge { it.host_port } else { Some(it.container_port) };
            first.and_then(|it| port.checked_sub(it.get())).is_some_and(|offset| offset <= width)
        };
        let names_it = |it: &&Container| {
            !is_bridge && it.labels.values().any(|value| value.trim().parse() == Ok(port))
        };
        let all = || self.containers.iter();
        let mapped = all().find(|it| it.ports.iter().any(covers)).or_else(|| all().find(names_it));
        // A daemon in host mode often maps no port, so it may own any port below the dynamic range,
        // which bridge tasks use.
        let may_have_any = |it: &&Container| match self.network_mode {
            NetworkMode::Host => it.ports.is_empty() && port < FIRST_DYNAMIC_PORT,
            mode => mode == NetworkMode::Awsvpc,
        };
        mapped.or_else(|| all().find(may_have_any))
    }
}

impl FromIterator<RunningTask> for Running {
    fn from_iter<I: IntoIterator<Item = RunningTask>>(tasks: I) -> Self {
        let mut running = Self::default();
        for (index, task) in tasks.into_iter().enumerate() {
            for address in task.addresses.into_iter().flatten() {
                running.by_address.entry(address).or_default().push(index);
            }
            for (at, container) in task.containers.iter().enumerate() {
                let mut names = router_names(&task.owner, container);
                names.dedup();
                for name in names {
                    running.by_router.entry(name).or_default().push((index, at));
                }
            }
            running.tasks.push(task);
        }
        running
    }
}

impl Running {
    /// The tasks that have `address`, alone or as their host's.
    pub fn at(&self, address: IpAddr) -> impl Iterator<Item = &RunningTask> {
        self.by_address.get(&address).into_iter().flatten().map(|it| &self.tasks[*it])
    }

    /// The containers that answer on this port.
    pub fn listening(&self, address: IpAddr, port: u16) -> Vec<(&RunningTask, &Container)> {
        self.at(address).filter_map(|task| Some((task, task.container_at(port)?))).collect()
    }

    /// The containers whose labels, or whose default name, may give this router.
    pub fn declaring(&self, router: &str) -> Vec<(&RunningTask, &Container)> {
        let places = self.by_router.get(&router.to_lowercase()).into_iter().flatten();
        places.map(|(task, at)| (&self.tasks[*task], &self.tasks[*task].containers[*at])).collect()
    }
}

fn router_names(owner: &Owner, container: &Container) -> Vec<String> {
    let named = container.labels.keys().filter_map(|key| {
        let key = key.to_lowercase();
        let ["traefik", _, "routers", name, ..] = Vec::from_iter(key.split('.'))[..] else {
            return None;
        };
        Some(name.to_owned())
    });
    let default = render::traefik::normalize(&format!("{}-{}", owner.group, container.name));
    named.chain([default.to_lowercase()]).collect()
}
