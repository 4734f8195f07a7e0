//! Reads and remembers the shares of each service. Only one that ECS is shifting takes calls of its own.

use aws_sdk_ecs::types as sdk;
use futures::future::join_all;
use jiff::Timestamp;
use model::{ClusterArn, Owner, Traffic};
use shared::aws::AwsError;

use super::client::Client;
use super::shares::{self, Reading, Shifting};
use super::task::timestamp;
use crate::cache::Cache;

/// A service's latest reading, and while its service deployment is open, how to read that again.
type Latest = (Reading, Option<Shifting>);

#[derive(Default)]
pub(super) struct Readings(Cache<Owner, Latest>);

impl Readings {
    pub fn get(&self, service: &Owner) -> Option<Reading> {
        self.0.get(service).map(|(reading, _)| reading)
    }

    /// Takes in a reply of `DescribeServices`, which was asked for at `asked_at`.
    pub async fn read(
        &self,
        client: &Client,
        cluster: &ClusterArn,
        services: &[sdk::Service],
        asked_at: Timestamp,
    ) {
        let mut shifting = Vec::new();
        for service in services {
            let owner = Owner::of_service(cluster, service.service_name().unwrap_or_default());
            match shares::of_service(service, asked_at) {
                Ok(reading) => self.0.put(owner, (reading, None)),
                Err(service) => shifting.push(find_current(client, owner, service)),
            }
        }
        let mut named = Vec::new();
        for (owner, service, result) in join_all(shifting).await {
            match result {
                Ok(()) => named.push((owner, service)),
                Err(error) => self.0.put(owner, (service.guess(doubt(&error), asked_at), None)),
            }
        }
        for (owner, known) in describe(client, named).await {
            self.0.put(owner, known);
        }
    }

    /// Gives a guess the reading that another worker took last.
    pub fn remind(&self, service: &Owner, last_known: Option<Traffic>) {
        if let Some((reading, shifting)) = self.0.get(service).filter(|(it, _)| it.is_guess) {
            self.0.put(service.clone(), (Reading { last_known, ..reading }, shifting));
        }
    }

    /// Reads the open service deployments among `names` again, in one call. Returns the services
    /// that need `DescribeServices`: one that has ended may have a successor.
    pub async fn read_open<'a>(
        &self,
        client: &Client,
        cluster: &ClusterArn,
        names: &[&'a str],
    ) -> Vec<&'a str> {
        let open = |name: &str| {
            let owner = Owner::of_service(cluster, name);
            self.0.get(&owner)?.1.map(|service| (owner, service))
        };
        let services = names.iter().filter_map(|name| open(name)).collect();
        for (owner, (reading, shifting)) in describe(client, services).await {
            // The outcome of one that has ended may be long out of date.
            let reading = if reading.traffic.is_open { Some(reading) } else { self.get(&owner) };
            reading.into_iter().for_each(|it| self.0.put(owner.clone(), (it, shifting.clone())));
        }
        names.iter().copied().filter(|name| open(name).is_none()).collect()
    }
}

async fn describe(client: &Client, services: Vec<(Owner, Shifting)>) -> Vec<(Owner, Latest)> {
    const ACTION: &str = "ecs:DescribeServiceDeployments";
    let arns: Vec<_> = services.iter().filter_map(|(_, it)| it.current.clone()).collect();
    let (asked_at, subject) = (client.clock.now(), arns.concat());
    let call = async {
        let request =
            client.ecs.describe_service_deployments().set_service_deployment_arns(Some(arns));
        Ok(request.send().await.map_err(AwsError::from_sdk(ACTION))?.service_deployments)
    };
    let reply =
        if subject.is_empty() { Ok(None) } else { client.call(ACTION, &subject, call).await };
    let read = |service: Shifting| {
        let mut all = reply.iter().flatten().flatten();
        match (all.find(|it| it.service_deployment_arn == service.current), &reply) {
            (Some(deployment), _) => {
                let reading = service.read(deployment, asked_at);
                let is_open = reading.traffic.stage.is_some();
                (reading, is_open.then_some(service))
            }
            (None, Err(error)) => (service.guess(doubt(error), asked_at), None),
            (None, Ok(_)) => {
                (service.guess("ECS shows no service deployment".into(), asked_at), None)
            }
        }
    };
    services.into_iter().map(|(owner, service)| (owner, read(service))).collect()
}

/// AWS does not promise that a service names its current deployment.
async fn find_current(
    client: &Client,
    owner: Owner,
    mut service: Shifting,
) -> (Owner, Shifting, Result<(), AwsError>) {
    const ACTION: &str = "ecs:ListServiceDeployments";
    if service.current.is_some() {
        return (owner, service, Ok(()));
    }
    let request = client.ecs.list_service_deployments().cluster(owner.cluster.as_str());
    let request = request.service(owner.name()).max_results(100);
    let call = async { request.send().await.map_err(AwsError::from_sdk(ACTION)) };
    let result = client.call(ACTION, &owner.to_string(), call).await.map(|listed| {
        let newest =
            listed.service_deployments().iter().max_by_key(|it| timestamp(it.created_at()));
        service.current = newest.and_then(|it| it.service_deployment_arn.clone());
    });
    (owner, service, result)
}

/// It is stored, so it leaves out what differs from one failure to the next.
fn doubt(error: &AwsError) -> String {
    match error.is_denied() {
        true => format!("{} is denied: allow it to the annotator's role", error.action),
        false => format!("{} is failing", error.action),
    }
}
