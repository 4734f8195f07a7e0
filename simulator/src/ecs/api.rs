//! ECS's operations, behind its token buckets.

use std::time::Duration;

use serde_json::{Value, json};

use super::Task;
use super::describe::Form;
use crate::bucket::Limit;
use crate::protocol::{AwsError, Reply, last_segment, page, refuse, reply, text, texts, unknown};
use crate::world::World;

/// ECS describes a stopped task for about this long.
const RETENTION: Duration = Duration::from_secs(3600);
const REFILL_PER_SECOND: f64 = 20.0;

impl World {
    pub fn ecs_call(&mut self, operation: &str, input: &Value) -> Reply {
        self.take_token(operation)?;
        let (token, size) = (text(input, "nextToken"), self.conditions.page_size);
        match operation {
            "ListClusters" => {
                let clusters = self
                    .ecs
                    .clusters
                    .iter()
                    .map(|name| (name, self.place.ecs_arn(&format!("cluster/{name}"))));
                let (found, next) = page(clusters, token, size);
                reply(json!({ "clusterArns": found, "nextToken": next }))
            }
            "ListTasks" => self.list_tasks(input),
            "DescribeTasks" => self.describe_tasks(input),
            "DescribeServices" => {
                let (cluster, names) = (self.cluster(input)?, at_most(10, input, "services")?);
                let time = self.read_time();
                let with_tags = texts(input, "include").contains(&"TAGS");
                let found = names.iter().map(|name| {
                    (name, self.service_json(cluster, last_segment(name), time, with_tags))
                });
                let (services, missing): (Vec<_>, Vec<_>) =
                    found.partition(|(_, service)| service.is_some());
                let failures =
                    missing.iter().map(|(name, _)| json!({ "arn": name, "reason": "MISSING" }));
                reply(
                    json!({ "failures": Vec::from_iter(failures), "services": Vec::from_iter(services.into_iter().map(|it| it.1)) }),
                )
            }
            "DescribeServiceDeployments" => {
                let time = self.read_time();
                self.describe_shifts(&at_most(20, input, "serviceDeploymentArns")?, time)
            }
            "ListServiceDeployments" => {
                let (cluster, time) = (self.cluster(input)?.to_owned(), self.read_time());
                self.list_shifts(&(cluster, last_segment(text(input, "service")).to_owned()), time)
            }
            "DescribeContainerInstances" => self.describe_container_instances(
                self.cluster(input)?,
                &at_most(100, input, "containerInstances")?,
            ),
            "DescribeTaskDefinition" => {
                match self.ecs.definitions.get(text(input, "taskDefinition")) {
                    Some(definition) => reply(json!({ "taskDefinition": **definition })),
                    None => refuse("ClientException", "Unable to describe task definition."),
                }
            }
            _ => unknown(operation),
        }
    }

    fn take_token(&mut self, operation: &str) -> Result<(), AwsError> {
        let (name, burst) = match operation {
            _ if !self.conditions.ecs_buckets => return Ok(()),
            "DescribeTaskDefinition" => ("task definition read", 50.0),
            "DescribeServices" => ("service read", 100.0),
            "DescribeServiceDeployments" | "ListServiceDeployments" => ("service deployment", 50.0),
            "ListClusters" => ("cluster read", 50.0),
            _ => ("cluster resource read", 100.0),
        };
        if !self.buckets.take(Limit { name, burst, per_second: REFILL_PER_SECOND }, self.now) {
            self.calls.throttled += 1;
            return refuse("ThrottlingException", "Rate exceeded");
        }
        Ok(())
    }

    fn cluster<'a>(&self, input: &'a Value) -> Result<&'a str, AwsError> {
        let name = last_segment(input["cluster"].as_str().unwrap_or("default"));
        if self.ecs.clusters.contains(name) {
            Ok(name)
        } else {
            refuse("ClusterNotFoundException", "Cluster not found.")
        }
    }

    fn list_tasks(&mut self, input: &Value) -> Reply {
        let (cluster, time) = (self.cluster(input)?, self.read_time());
        let service = input["serviceName"].as_str();
        if service.is_some_and(|name| {
            !self.ecs.services.contains_key(&(cluster.to_owned(), name.to_owned()))
        }) {
            return refuse("ServiceNotFoundException", "Service not found.");
        }
        let desired = input["desiredStatus"].as_str().unwrap_or("RUNNING");
        let listed = self.ecs.tasks.iter().filter(|(_, task)| {
            task.cluster == cluster
                && service.is_none_or(|name| task.group.strip_prefix("service:") == Some(name))
                && task.status.at(time).is_some_and(|status| status.desired == desired)
        });
        let (found, next) = page(listed, text(input, "nextToken"), self.conditions.page_size);
        reply(
            json!({ "taskArns": Vec::from_iter(found.into_iter().map(Task::arn)), "nextToken": next }),
        )
    }

    fn describe_tasks(&mut self, input: &Value) -> Reply {
        let (cluster, time) = (self.cluster(input)?, self.read_time());
        let form = Form::Api { tags: texts(input, "include").contains(&"TAGS") };
        let (mut tasks, mut failures) = (Vec::new(), Vec::new());
        for name in at_most(100, input, "tasks")? {
            let task =
                self.ecs.tasks.get(last_segment(name)).filter(|task| task.cluster == cluster);
            let found = task.and_then(|task| Some((task, task.status.at(time)?)));
            match found.filter(|(_, status)| status.stopping_at.is_none_or(|at| time < at + RETENTION)) {
                Some((task, status)) => tasks.push(self.task_json(task, status, form)),
                None => failures.push(json!({ "arn": self.place.ecs_arn(&format!("task/{}", last_segment(name))), "reason": "MISSING" })),
            }
        }
        reply(json!({ "tasks": tasks, "failures": failures }))
    }
}

fn at_most<'a>(most: usize, input: &'a Value, field: &str) -> Result<Vec<&'a str>, AwsError> {
    let names = texts(input, field);
    if (1..=most).contains(&names.len()) {
        Ok(names)
    } else {
        refuse("InvalidParameterException", format!("{field} must have 1 to {most} items."))
    }
}
