//! The Cloud Map calls that we make, in our own types.

use aws_sdk_servicediscovery::Client;
use aws_sdk_servicediscovery::config::interceptors::BeforeTransmitInterceptorContextMut;
use aws_sdk_servicediscovery::config::{Builder, ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_servicediscovery::error::BoxError;
use aws_sdk_servicediscovery::types::{
    HealthStatus, HealthStatusFilter, HttpProperties, NamespaceProperties, ServiceFilter,
    ServiceFilterName,
};
use aws_smithy_runtime_api::client::endpoint::EndpointPrefix;
use aws_types::SdkConfig;
use aws_types::endpoint_config::EndpointUrl;
use model::codec::Attributes;
use model::{Health, ServiceArn};

use super::config::{bounded, own_retry_budget};
use super::discovered::KeptReply;
use super::error::{AwsError, Cause, optional};

pub use super::discovered::{Discovered, Discoveries};

/// Also the most that `DiscoverInstances` returns, so one call reads a whole service.
pub const MAX_INSTANCES_PER_SERVICE: u32 = 1000;

const DISCOVER: &str = "servicediscovery:DiscoverInstances";
const LIST_SERVICES: &str = "servicediscovery:ListServices";

const NO_INSTANCE: [&str; 2] = ["InstanceNotFound", "ServiceNotFound"];

/// A Cloud Map namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Namespace {
    /// `ns-...`.
    pub id: String,
    /// Its ARN.
    pub arn: String,
    /// The name that people use.
    pub name: String,
    /// The name that `DiscoverInstances` takes. It differs when a name is used twice.
    pub http_name: String,
}

impl Namespace {
    /// The account that owns it.
    pub fn account(&self) -> &str {
        self.arn.split(':').nth(4).unwrap_or_default()
    }

    /// How the ARNs of ECS start in its account and Region.
    pub(crate) fn ecs_arn_prefix(&self) -> String {
        let prefix: String = self.arn.split_inclusive(':').take(5).collect();
        prefix.replace(":servicediscovery:", ":ecs:")
    }

    fn new(
        id: Option<String>,
        arn: Option<String>,
        name: Option<String>,
        properties: Option<&NamespaceProperties>,
    ) -> Option<Self> {
        let http_name =
            properties.and_then(|it| it.http_properties()).and_then(HttpProperties::http_name);
        let name = name?;
        Some(Self { id: id?, arn: arn?, http_name: http_name.unwrap_or(&name).to_owned(), name })
    }
}

/// A Cloud Map service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Service {
    /// Its ARN.
    pub arn: ServiceArn,
    /// Its name.
    pub name: String,
    /// For Service Connect's services: `Managed by <the ECS service's ARN>`.
    pub description: Option<String>,
}

/// A Cloud Map instance.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Instance {
    /// All its attributes.
    pub attributes: Attributes,
    /// Its health in Cloud Map, which decides whether DNS returns it.
    pub health: Health,
}

impl From<Discovered> for Instance {
    fn from(found: Discovered) -> Self {
        Self { attributes: found.unpack(), health: found.health }
    }
}

/// A Cloud Map client. Services and namespaces are named by id, or by ARN when another account
/// shares them.
#[derive(Clone, Debug)]
pub struct CloudMap(Client);

/// The SDK client's configuration: with time-outs, and working on a custom endpoint.
pub fn client_config(config: &SdkConfig) -> aws_sdk_servicediscovery::Config {
    let builder = Builder::from(&bounded(config)).retry_partition(own_retry_budget());
    builder.interceptor(KeepCustomEndpoint).build()
}

impl CloudMap {
    /// A client with time-outs.
    pub fn new(config: &SdkConfig) -> Self {
        Self(Client::from_conf(client_config(config)))
    }

    /// `None` if there is no such namespace.
    pub async fn namespace(&self, id: &str) -> Result<Option<Namespace>, AwsError> {
        let sent = self.0.get_namespace().id(id).send().await;
        let reply = sent.map_err(AwsError::from_sdk("servicediscovery:GetNamespace"));
        let namespace = optional(reply, &["NamespaceNotFound"])?.and_then(|it| it.namespace);
        Ok(namespace.and_then(|it| Namespace::new(it.id, it.arn, it.name, it.properties.as_ref())))
    }

    /// The account's namespaces, and those shared with it.
    pub async fn namespaces(&self) -> Result<Vec<Namespace>, AwsError> {
        let pages = self.0.list_namespaces().into_paginator().send().try_collect().await;
        let pages = pages.map_err(AwsError::from_sdk("servicediscovery:ListNamespaces"))?;
        let all = pages.into_iter().flat_map(|page| page.namespaces.unwrap_or_default());
        Ok(all
            .filter_map(|it| Namespace::new(it.id, it.arn, it.name, it.properties.as_ref()))
            .collect())
    }

    /// A service's name and the id of its namespace; `None` if there is no such service.
    pub async fn service(&self, id: &str) -> Result<Option<(String, String)>, AwsError> {
        let sent = self.0.get_service().id(id).send().await;
        let reply = sent.map_err(AwsError::from_sdk("servicediscovery:GetService"));
        let service = optional(reply, &["ServiceNotFound"])?.and_then(|it| it.service);
        Ok(service.and_then(|it| it.name.zip(it.namespace_id)))
    }

    /// One page of a namespace's services, and the token for the next. Cloud Map filters after
    /// paging, so an empty page is not the end.
    pub(crate) async fn service_page(
        &self,
        namespace: &str,
        token: Option<String>,
    ) -> Result<(Vec<Service>, Option<String>), AwsError> {
        let invalid = |error: Cause| AwsError::other(LIST_SERVICES, error);
        let filter =
            ServiceFilter::builder().name(ServiceFilterName::NamespaceId).values(namespace);
        let filter = filter.build().map_err(|error| invalid(error.into()))?;
        let sent = self.0.list_services().filters(filter).set_next_token(token).send().await;
        let page = sent.map_err(AwsError::from_sdk(LIST_SERVICES))?;
        let services = page.services.unwrap_or_default().into_iter().map(|it| {
            let arn = it.arn.unwrap_or_default().parse()?;
            Ok(Service { arn, name: it.name.unwrap_or_default(), description: it.description })
        });
        let next = page.next_token.filter(|token| !token.is_empty());
        Ok((services.collect::<Result<_, _>>().map_err(invalid)?, next))
    }

    /// Every instance of a service that has all of `matching`, healthy or not.
    pub async fn discover(
        &self,
        http_name: &str,
        owner: Option<&str>,
        service: &str,
        matching: &[(&str, &str)],
    ) -> Result<Discoveries, AwsError> {
        let mut request = self
            .0
            .discover_instances()
            .namespace_name(http_name)
            .set_owner_account(owner.map(str::to_owned))
            .service_name(service)
            // By default Cloud Map returns 100 instances with no sign that there are more, and may
            // return only healthy ones.
            .max_results(MAX_INSTANCES_PER_SERVICE.cast_signed())
            .health_status(HealthStatusFilter::All);
        for (key, value) in matching {
            request = request.query_parameters(*key, *value);
        }
        let reply = KeptReply::default();
        let sent = request.customize().interceptor(reply.clone()).send().await;
        sent.map_err(AwsError::from_sdk(DISCOVER))?;
        reply.parse().ok_or_else(|| AwsError::other(DISCOVER, "the reply has no list of instances"))
    }

    /// The ids of every instance of a service; none if the service is gone.
    pub async fn instance_ids(&self, service: &str) -> Result<Vec<String>, AwsError> {
        let pages =
            self.0.list_instances().service_id(service).into_paginator().send().try_collect().await;
        let pages = pages.map_err(AwsError::from_sdk("servicediscovery:ListInstances"));
        let pages = optional(pages, &["ServiceNotFound"])?.unwrap_or_default();
        let all = pages.into_iter().flat_map(|page| page.instances.unwrap_or_default());
        Ok(all.filter_map(|instance| instance.id).collect())
    }

    /// One instance's attributes; `None` if there is no such instance.
    pub async fn attributes(
        &self,
        service: &str,
        id: &str,
    ) -> Result<Option<Attributes>, AwsError> {
        Ok(optional(self.instance(service, id).await, &["ServiceNotFound"])?.flatten())
    }

    /// The same, but it is an error if there is no such service.
    pub(crate) async fn instance(
        &self,
        service: &str,
        id: &str,
    ) -> Result<Option<Attributes>, AwsError> {
        let sent = self.0.get_instance().service_id(service).instance_id(id).send().await;
        let reply = sent.map_err(AwsError::from_sdk("servicediscovery:GetInstance"));
        let instance = optional(reply, &["InstanceNotFound"])?.and_then(|it| it.instance);
        Ok(instance.map(|it| it.attributes.unwrap_or_default().into_iter().collect()))
    }

    /// One instance's health; `None` if there is no such instance.
    pub async fn health(&self, service: &str, id: &str) -> Result<Option<Health>, AwsError> {
        let sent =
            self.0.get_instances_health_status().service_id(service).instances(id).send().await;
        let reply = sent.map_err(AwsError::from_sdk("servicediscovery:GetInstancesHealthStatus"));
        let statuses = optional(reply, &NO_INSTANCE)?.map(|it| it.status.unwrap_or_default());
        Ok(statuses.map(|statuses| health(statuses.get(id))))
    }

    /// Starts to create the instance, or to replace all its attributes.
    pub async fn register(
        &self,
        service: &str,
        id: &str,
        attributes: Attributes,
    ) -> Result<(), AwsError> {
        let request = self.0.register_instance().service_id(service).instance_id(id);
        let sent = request.set_attributes(Some(attributes.into_iter().collect())).send().await;
        sent.map(drop).map_err(AwsError::from_sdk("servicediscovery:RegisterInstance"))
    }

    /// Starts to remove the instance, if it is there.
    pub async fn deregister(&self, service: &str, id: &str) -> Result<(), AwsError> {
        let sent = self.0.deregister_instance().service_id(service).instance_id(id).send().await;
        let reply = sent.map_err(AwsError::from_sdk("servicediscovery:DeregisterInstance"));
        optional(reply, &NO_INSTANCE).map(drop)
    }
}

fn health(status: Option<&HealthStatus>) -> Health {
    Health::named(status.map(HealthStatus::as_str))
}

/// The SDK puts `data-` before the host of `DiscoverInstances`, also when the host is
/// `AWS_ENDPOINT_URL`'s.
#[derive(Debug)]
struct KeepCustomEndpoint;

impl Intercept for KeepCustomEndpoint {
    fn name(&self) -> &'static str {
        "KeepCustomEndpoint"
    }

    fn modify_before_retry_loop(
        &self,
        _: &mut BeforeTransmitInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        config: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        if config.load::<EndpointUrl>().is_some() {
            config.interceptor_state().unset::<EndpointPrefix>();
        }
        Ok(())
    }
}
