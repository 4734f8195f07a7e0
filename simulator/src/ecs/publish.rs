//! What ECS itself writes to Cloud Map.

use std::net::IpAddr;
use std::time::Duration;

use super::{Task, containers, network_mode};
use crate::cloud_map::ECS;
use crate::protocol::{items, last_segment, text};
use crate::world::World;
use crate::{Attributes, Simulator};

const THROTTLED_RETRY: Duration = Duration::from_secs(1);

impl Simulator {
    /// Has ECS register a task's instances again, with its own attributes only.
    pub fn overwrite_instances(&self, id: &str) {
        self.change(|world| {
            for (service, attributes) in world.ecs.tasks[id].instances.clone() {
                world.register_instance(id, service, attributes);
            }
            world.publish_health(id);
        });
    }
}

impl World {
    /// Whether an ECS service of this name publishes in the Cloud Map service `id`.
    pub fn publishes(&self, service: &str, id: &str) -> bool {
        let named = self.ecs.services.iter().filter(|((_, name), _)| name == service);
        named.flat_map(|(_, deployments)| deployments).any(|deployment| {
            let mut arns =
                deployment.connect_arns.iter().map(|it| &it.1).chain(&deployment.registry_arn);
            arns.any(|arn| last_segment(arn) == last_segment(id))
        })
    }

    pub(super) fn register_classic(&mut self, id: &str) {
        let task = &self.ecs.tasks[id];
        let Some(deployment) = &task.deployment else { return };
        let Some((registry, service)) =
            deployment.spec.registry.as_ref().zip(deployment.registry_arn.clone())
        else {
            return;
        };
        let port = registry.srv.as_ref().map(|(container, port)| {
            let binding =
                task.bindings.iter().find(|it| it.container == *container && it.ports.0 == *port);
            binding.map_or(*port, |it| it.host_port)
        });
        let mut attributes = self.location(task, port);
        let zone = self.place.zone();
        let identity = [
            ("AWS_INIT_HEALTH_STATUS", Some("UNHEALTHY")),
            ("AVAILABILITY_ZONE", Some(&zone)),
            ("REGION", Some(self.place.region)),
            ("ECS_CLUSTER_NAME", Some(&task.cluster)),
            ("ECS_SERVICE_NAME", Some(&deployment.spec.name)),
            ("ECS_TASK_DEFINITION_FAMILY", Some(text(&task.definition, "family"))),
            ("EC2_INSTANCE_ID", task.host.map(|host| self.ecs.hosts[host].ec2_id.as_str())),
            ("ECS_TASK_SET_EXTERNAL_ID", deployment.spec.task_set.then_some("blue")),
        ];
        attributes.extend(
            identity
                .into_iter()
                .filter_map(|(key, value)| Some((key.to_owned(), value?.to_owned()))),
        );
        self.register_instance(id, service, attributes);
    }

    pub(super) fn register_service_connect(&mut self, id: &str) {
        let task = &self.ecs.tasks[id];
        let Some(deployment) =
            task.deployment.clone().filter(|_| task.status.latest().last == "RUNNING")
        else {
            return;
        };
        let definition = task.definition.clone();
        for (port, (_, service)) in deployment.spec.connect.iter().zip(&deployment.connect_arns) {
            let mut mappings =
                containers(&definition).iter().flat_map(|it| items(it, "portMappings"));
            let mapping = mappings
                .find(|it| it["name"] == *port.port_name)
                .expect("Service Connect names a port mapping");
            // The instance has the proxy's port, which is the app's only by default in awsvpc mode.
            let ingress = match (port.ingress_port_override, network_mode(&definition)) {
                (Some(port), _) => port,
                (None, "awsvpc") => mapping["containerPort"].as_u64().unwrap_or_default() as u16,
                (None, _) => self.ephemeral_ports(0),
            };
            let mut attributes = self.location(&self.ecs.tasks[id], Some(ingress));
            let task_set = self.place.ecs_arn(&format!(
                "task-set/{}/{}/{}",
                deployment.spec.cluster, deployment.spec.name, deployment.id
            ));
            let zone = self.place.zone();
            let own = [
                ("AvailabilityZone", zone.as_str()),
                ("DeploymentId", &task_set),
                ("IdleTimeoutInSeconds", "0"),
                ("PerRequestTimeoutInSeconds", "0"),
            ];
            attributes.extend(own.map(|(key, value)| (key.to_owned(), value.to_owned())));
            self.register_instance(id, service.clone(), attributes);
        }
    }

    fn location(&self, task: &Task, port: Option<u16>) -> Attributes {
        let ipv4 = self.address(task).filter(IpAddr::is_ipv4);
        [
            ("AWS_INSTANCE_IPV4", ipv4.map(|it| it.to_string())),
            ("AWS_INSTANCE_IPV6", task.ipv6.map(|it| it.to_string())),
            ("AWS_INSTANCE_PORT", port.map(|it| it.to_string())),
        ]
        .into_iter()
        .filter_map(|(key, value)| Some((key.to_owned(), value?)))
        .collect()
    }

    fn register_instance(&mut self, id: &str, service: String, attributes: Attributes) {
        if self.take_cloud_map_token(ECS, "RegisterInstance").is_err() {
            let id = id.to_owned();
            self.after(THROTTLED_RETRY, move |world| {
                if world.ecs.tasks[&id].status.latest().desired == "RUNNING" {
                    world.register_instance(&id, service, attributes);
                }
            });
        } else if self.start_operation(ECS, &service, id, Some(attributes.clone())).is_ok() {
            self.ecs
                .tasks
                .get_mut(id)
                .expect("the task exists")
                .instances
                .insert(service, attributes);
        }
    }

    /// ECS reports each change of health once. A registration that lands afterwards undoes it.
    pub(super) fn publish_health(&mut self, id: &str) {
        let task = &self.ecs.tasks[id];
        let Some(service) = task.deployment.as_ref().and_then(|it| it.registry_arn.clone()) else {
            return;
        };
        let health = if task.has_health_check() { task.status.latest().health } else { "HEALTHY" };
        if health != "UNKNOWN" {
            // Not before ECS's own registration has landed.
            let registering = Duration::from_millis(*self.conditions.operation.end());
            let (delay, id) =
                (self.draw(|conditions| &conditions.health_update).max(registering), id.to_owned());
            self.after(delay, move |world| {
                let task = &world.ecs.tasks[&id];
                let health =
                    if task.has_health_check() { task.status.latest().health } else { health };
                world.set_instance_health(&service, &id, health);
            });
        }
    }

    /// ECS waits for an operation of its own. If it meets anybody else's, it gives up.
    pub(super) fn deregister(&mut self, id: &str) {
        for service in self.ecs.tasks[id].instances.keys().cloned().collect::<Vec<_>>() {
            self.deregister_from(service, id.to_owned());
        }
    }

    fn deregister_from(&mut self, service: String, id: String) {
        if self.pending_caller(&service, &id) == Some(ECS) {
            self.after(Duration::from_millis(10), move |world| world.deregister_from(service, id));
        } else if self.take_cloud_map_token(ECS, "DeregisterInstance").is_err() {
            self.after(THROTTLED_RETRY, move |world| world.deregister_from(service, id));
        } else {
            let _ = self.start_operation(ECS, &service, &id, None);
        }
    }
}
