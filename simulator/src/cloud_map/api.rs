//! Cloud Map's operations.

use serde_json::{Value, json};

use super::{Attributes, Instance, Namespace, Service, limits};
use crate::protocol::{
    AwsError, Reply, items, last_segment, page, refuse, reply, text, texts, unknown,
};
use crate::world::World;

impl World {
    pub fn cloud_map_call(&mut self, caller: &str, operation: &str, input: &Value) -> Reply {
        self.take_cloud_map_token(caller, operation)?;
        let (token, size) = (text(input, "NextToken"), self.conditions.page_size);
        match operation {
            "GetNamespace" => {
                reply(json!({ "Namespace": namespace_json(self.namespace(text(input, "Id"))?) }))
            }
            "ListNamespaces" => {
                let (found, next) = page(&self.cloud_map.namespaces, token, size);
                reply(
                    json!({ "Namespaces": Vec::from_iter(found.into_iter().map(namespace_json)), "NextToken": next }),
                )
            }
            "GetService" => {
                let service = self.service(text(input, "Id"))?;
                let mut described = service_json(service);
                described["NamespaceId"] = json!(service.namespace);
                reply(json!({ "Service": described }))
            }
            "ListServices" => {
                let filter = items(input, "Filters").first().map(|it| texts(it, "Values").concat());
                let namespace = filter.map(|id| self.namespace(&id)).transpose()?;
                // The filter applies after paging, so a page may be empty and have a token.
                let (mut found, next) = page(&self.cloud_map.services, token, size);
                found.retain(|service| namespace.is_none_or(|it| it.id == service.namespace));
                reply(
                    json!({ "Services": Vec::from_iter(found.into_iter().map(service_json)), "NextToken": next }),
                )
            }
            "ListInstances" => {
                let time = self.read_time();
                let all = self.service(text(input, "ServiceId"))?.instances_at(time);
                let described =
                    all.map(|(id, it)| (id, json!({ "Id": id, "Attributes": it.attributes })));
                let (found, next) = page(described, token, size);
                reply(json!({ "Instances": found, "NextToken": next }))
            }
            "GetInstance" => {
                let id = text(input, "InstanceId");
                reply(
                    json!({ "Instance": { "Id": id, "Attributes": self.read_instance(input, id)?.attributes } }),
                )
            }
            "GetInstancesHealthStatus" => {
                let statuses = texts(input, "Instances")
                    .into_iter()
                    .map(|id| Ok((id, self.read_instance(input, id)?.health)));
                reply(json!({ "Status": statuses.collect::<Result<Value, AwsError>>()? }))
            }
            "DiscoverInstances" => self.discover(input),
            "RegisterInstance" => self.register(caller, input),
            "DeregisterInstance" => {
                let service = self.service(text(input, "ServiceId"))?.id.clone();
                reply(
                    json!({ "OperationId": self.start_operation(caller, &service, text(input, "InstanceId"), None)? }),
                )
            }
            _ => unknown(operation),
        }
    }

    /// What another account shares answers only to its ARN.
    fn namespace(&self, id: &str) -> Result<&Namespace, AwsError> {
        let found = self.cloud_map.namespaces.get(last_segment(id));
        found
            .filter(|it| it.owner == self.place.account || it.arn() == id)
            .map_or_else(|| refuse("NamespaceNotFound", id), Ok)
    }

    fn service(&self, id: &str) -> Result<&Service, AwsError> {
        let found = self.cloud_map.services.get(last_segment(id));
        let reachable = |it: &&Service| {
            it.arn == id || self.cloud_map.namespaces[&it.namespace].owner == self.place.account
        };
        found.filter(reachable).map_or_else(|| refuse("ServiceNotFound", id), Ok)
    }

    fn read_instance(&mut self, input: &Value, id: &str) -> Result<&Instance, AwsError> {
        let time = self.read_time();
        let history = self.service(text(input, "ServiceId"))?.instances.get(id);
        history
            .and_then(|it| it.at(time)?.as_deref())
            .map_or_else(|| refuse("InstanceNotFound", id), Ok)
    }

    fn register(&mut self, caller: &str, input: &Value) -> Reply {
        let (service, id) =
            (self.service(text(input, "ServiceId"))?.id.clone(), text(input, "InstanceId"));
        let attributes: Attributes = serde_json::from_value(input["Attributes"].clone())
            .or_else(|_| refuse("InvalidInput", "Attributes"))?;
        limits::check_instance(id, &attributes)?;
        let request = text(input, "CreatorRequestId");
        if self.cloud_map.requests.contains(request) {
            return reply(json!({ "OperationId": "of-the-first-request" }));
        }
        let operation = self.start_operation(caller, &service, id, Some(attributes))?;
        self.cloud_map.requests.extend((!request.is_empty()).then(|| request.to_owned()));
        reply(json!({ "OperationId": operation }))
    }

    fn discover(&mut self, input: &Value) -> Reply {
        let (time, mut rng) = (self.read_time(), self.rng.fork());
        let (name, owner) = (
            text(input, "NamespaceName"),
            input["OwnerAccount"].as_str().unwrap_or(self.place.account),
        );
        let Some(namespace) =
            self.cloud_map.namespaces.values().find(|it| it.http_name == name && it.owner == owner)
        else {
            return refuse("NamespaceNotFound", name);
        };
        let name = text(input, "ServiceName");
        let Some(service) = self.cloud_map.find_service(&namespace.id, name) else {
            return refuse("ServiceNotFound", name);
        };
        let most = input["MaxResults"].as_u64().unwrap_or(100);
        if !(1..=1000).contains(&most) {
            return refuse("InvalidInput", "MaxResults is from 1 to 1000");
        }
        let health = input["HealthStatus"].as_str().unwrap_or("HEALTHY");
        let matches = |instance: &Instance| {
            let mut wanted = input["QueryParameters"].as_object().into_iter().flatten();
            wanted.all(|(key, value)| {
                instance.attributes.get(key).map(String::as_str) == value.as_str()
            }) && (!service.custom_health || health == "ALL" || health == instance.health)
        };
        let mut found: Vec<_> = service.instances_at(time).filter(|(_, it)| matches(it)).collect();
        rng.shuffle(&mut found);
        found.truncate(most as usize);
        let names = format!(
            r#""NamespaceName":{},"ServiceName":{}"#,
            json!(namespace.http_name),
            json!(name)
        );
        let found = found.iter().map(|(id, instance)| {
            let (health, attributes) = (instance.health, &instance.json);
            format!(r#"{{"InstanceId":"{id}",{names},"HealthStatus":"{health}","Attributes":{attributes}}}"#)
        });
        let found = Vec::from_iter(found);
        let revision = service.revision.at(time).copied().unwrap_or_default();
        self.cloud_map.discovered += found.len();
        Ok(format!(r#"{{"Instances":[{}],"InstancesRevision":{revision}}}"#, found.join(",")))
    }
}

fn namespace_json(namespace: &Namespace) -> Value {
    json!({
        "Id": namespace.id, "Arn": namespace.arn(), "Name": namespace.name, "Type": "HTTP",
        "ResourceOwner": namespace.owner, "ServiceCount": 0,
        "Properties": { "HttpProperties": { "HttpName": namespace.http_name } },
    })
}

/// Real output has had counts of 0 beside instances that exist.
fn service_json(service: &Service) -> Value {
    json!({
        "Id": service.id, "Arn": service.arn, "Name": service.name, "Description": service.description,
        "Type": if service.custom_health { "DNS_HTTP" } else { "HTTP" }, "InstanceCount": 0,
    })
}
