//! Tasks and services as JSON, with the quirks of real output.

use std::time::Duration;

use serde_json::{Value, json};

use super::services::Desire;
use super::{Binding, Deployment, Status, Task, containers, network_mode};
use crate::protocol::{drop_nulls, text};
use crate::world::World;

/// An event has other spellings than the API, and no health or tags.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Api { tags: bool },
    Event,
}

impl World {
    pub(super) fn event(&self, task: &Task, serial: u64) -> Value {
        let mut event = json!({
            "version": "0", "id": format!("00000000-0000-4000-9000-{serial:012}"),
            "detail-type": "ECS Task State Change", "source": "aws.ecs", "account": self.place.account,
            "time": self.timestamp(self.now), "region": self.place.region, "resources": [task.arn()],
        });
        event["detail"] = self.task_json(task, task.status.latest(), Form::Event);
        drop_nulls(&mut event);
        event
    }

    pub(super) fn task_json(&self, task: &Task, status: &Status, form: Form) -> Value {
        let time = |time: Duration| match form {
            Form::Api { .. } => json!(self.epoch_seconds(time)),
            Form::Event => json!(self.timestamp(time)),
        };
        let host = task.host.map(|index| &self.ecs.hosts[index]);
        let essential = containers(&task.definition).iter().filter(|it| it["essential"] != false);
        let checked = essential.into_iter().any(|it| it.get("healthCheck").is_some());
        let tags = status.tags.iter().map(|(key, value)| json!({ "key": key, "value": value }));
        let mut described = json!({
            "taskArn": task.arn(),
            "clusterArn": self.place.ecs_arn(&format!("cluster/{}", task.cluster)),
            "taskDefinitionArn": task.definition["taskDefinitionArn"],
            "containerInstanceArn": host.filter(|_| status.last != "PROVISIONING").map(|it| &it.arn),
            "group": task.group,
            "startedBy": task.deployment.as_ref().map(|it| &it.id),
            "launchType": host.map_or("FARGATE", |it| it.launch_type()),
            "availabilityZone": self.place.zone(),
            "version": status.version,
            "lastStatus": status.last,
            "desiredStatus": status.desired,
            "healthStatus": (form != Form::Event).then_some(if checked { status.health } else { "UNKNOWN" }),
            "createdAt": time(task.created_at),
            "startedAt": status.started_at.map(time),
            "tags": (form == Form::Api { tags: true }).then(|| Vec::from_iter(tags)),
        });
        described["attachments"] = attachments(task, form);
        described["containers"] = containers_json(task, status, form);
        described
    }

    /// `None` if the service did not exist at `time`.
    pub(super) fn service_json(
        &self,
        cluster: &str,
        name: &str,
        time: Duration,
        with_tags: bool,
    ) -> Option<Value> {
        let key = (cluster.to_owned(), name.to_owned());
        let all = self.ecs.services.get(&key)?;
        let existed = |it: &&std::sync::Arc<Deployment>| it.created_at <= time || time == self.now;
        let primary = all.iter().rfind(|it| existed(it) && !self.is_rolled_back(&it.id, time))?;
        let has_tasks = |deployment: &Deployment| self.task_count(&deployment.id, time) > 0;
        let listed =
            all.iter().rev().filter(existed).filter(|it| it.id == primary.id || has_tasks(it));
        let chosen = self.ecs.primary_sets.get(&key).map_or(Some(&primary.id), Option::as_ref);
        let listed = listed.map(|it| {
            self.deployment_json(it, if Some(&it.id) == chosen { "PRIMARY" } else { "ACTIVE" })
        });
        let mut service = json!({ "serviceName": name, "serviceArn": self.place.ecs_arn(&format!("service/{cluster}/{name}")), "status": "ACTIVE" });
        match self.desire(&key, time) {
            Desire::Tasks(count) => service["desiredCount"] = json!(count),
            Desire::Deleted => service["status"] = json!("INACTIVE"),
        }
        if let Some(tags) = self.ecs.service_tags.get(&key).filter(|_| with_tags) {
            service["tags"] =
                tags.iter().map(|(key, value)| json!({ "key": key, "value": value })).collect();
        }
        service["createdAt"] = json!(self.epoch_seconds(all[0].created_at));
        if primary.spec.task_set {
            service["taskSets"] = listed.collect();
        } else {
            service["deployments"] = listed.collect();
            service["deploymentConfiguration"] = json!({ "strategy": self.strategy(&key) });
            service["currentServiceDeployment"] = json!(self.current_shift(&key, time));
            service["serviceRegistries"] = registries(primary);
        }
        Some(service)
    }

    /// How many of a deployment's tasks had not stopped at `time`.
    pub(super) fn task_count(&self, deployment: &str, time: Duration) -> usize {
        let tasks = self.ecs.tasks.values().filter(|task| {
            task.deployment.as_ref().is_some_and(|it| it.id == deployment)
                && task.status.at(time).is_some_and(|status| status.last != "STOPPED")
        });
        tasks.count()
    }

    fn deployment_json(&self, deployment: &Deployment, status: &str) -> Value {
        let Deployment { id, spec, connect_arns, .. } = deployment;
        let services = spec.connect.iter().map(|port| {
            json!({
                "portName": port.port_name, "discoveryName": port.discovery_name,
                "ingressPortOverride": port.ingress_port_override,
                "tls": port.tls.then(|| json!({ "issuerCertificateAuthority": {} })),
            })
        });
        let resources = spec.connect.iter().zip(connect_arns);
        let resources = resources
            .map(|(port, (_, arn))| json!({ "discoveryName": port.name(), "discoveryArn": arn }));
        json!({
            "id": id, "status": status, "taskDefinition": spec.definition,
            "createdAt": self.epoch_seconds(deployment.created_at),
            "serviceConnectConfiguration": connect_arns.first().map(|(namespace, _)| {
                json!({ "enabled": true, "namespace": namespace, "services": Vec::from_iter(services) })
            }),
            "serviceConnectResources": Vec::from_iter(resources),
            "serviceRegistries": spec.task_set.then(|| registries(deployment)),
        })
    }
}

fn registries(deployment: &Deployment) -> Value {
    let registry = deployment.spec.registry.iter().map(|registry| {
        let (container, port) = registry.srv.clone().unzip();
        json!({ "registryArn": deployment.registry_arn, "containerName": container, "containerPort": port })
    });
    registry.collect()
}

fn uses_service_connect(task: &Task) -> bool {
    task.deployment.as_ref().is_some_and(|it| !it.spec.connect.is_empty())
}

/// The interface is not the first attachment, and a bridge task may have one too.
fn attachments(task: &Task, form: Form) -> Value {
    let details = [
        ("privateIPv4Address", task.ipv4.map(|it| it.to_string())),
        ("ipv6Address", task.ipv6.map(|it| it.to_string())),
    ];
    let details = details
        .into_iter()
        .filter_map(|(name, value)| Some(json!({ "name": name, "value": value? })));
    let connect = uses_service_connect(task)
        .then(|| json!({ "type": "ServiceConnect", "status": "ATTACHED", "details": [] }));
    let interface = (network_mode(&task.definition) == "awsvpc").then(|| {
        let kind = if form == Form::Event { "eni" } else { "ElasticNetworkInterface" };
        json!({ "type": kind, "status": "ATTACHED", "details": Vec::from_iter(details) })
    });
    connect.into_iter().chain(interface).collect()
}

fn containers_json(task: &Task, status: &Status, form: Form) -> Value {
    let injected =
        uses_service_connect(task).then(|| json!({ "name": "ecs-service-connect-Ab3dE" }));
    let started = status.started_at.is_some();
    let described = injected.iter().chain(containers(&task.definition)).map(|defined| {
        let name = text(defined, "name");
        let bindings = task.bindings.iter().filter(|it| started && it.container == name);
        let interface = (network_mode(&task.definition) == "awsvpc")
            .then(|| json!({ "privateIpv4Address": task.ipv4, "ipv6Address": task.ipv6 }));
        let health = if defined.get("healthCheck").is_some() { status.health } else { "UNKNOWN" };
        json!({
            "name": name,
            "lastStatus": match () {
                () if status.last == "STOPPED" || status.exited.contains(name) => "STOPPED",
                () if started => "RUNNING",
                () => "PENDING",
            },
            "healthStatus": (form != Form::Event).then_some(health),
            "networkBindings": Vec::from_iter(bindings.flat_map(binding_json)),
            "networkInterfaces": Vec::from_iter(interface),
            "cpu": if defined.get("image").is_some() { "0" } else { "null" },
        })
    });
    described.collect()
}

/// Docker binds a port once for each IP family.
fn binding_json(binding: &Binding) -> [Value; 2] {
    let Binding { protocol, ports: (first, last), host_port, ipv6_host_port, .. } = binding;
    let families = match ipv6_host_port {
        Some(other) => [("::", other), ("0.0.0.0", host_port)],
        None => [("0.0.0.0", host_port), ("::", host_port)],
    };
    families.map(|(address, host_port)| {
        if first == last {
            json!({ "bindIP": address, "protocol": protocol, "containerPort": first, "hostPort": host_port })
        } else {
            let host_last = host_port.saturating_add(last.saturating_sub(*first));
            json!({
                "bindIP": address, "protocol": protocol,
                "containerPortRange": format!("{first}-{last}"), "hostPortRange": format!("{host_port}-{host_last}"),
            })
        }
    })
}
