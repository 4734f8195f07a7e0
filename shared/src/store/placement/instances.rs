//! Reads and writes instances by their Cloud Map service. It knows the stack's namespace and its
//! shards.

use std::collections::BTreeMap;
use std::time::Duration;

use model::codec::{self, Attributes};
use model::{Problem, Reason};
use tokio::sync::{Mutex, OnceCell};
use tokio::time::Instant;

use super::scope::{CloudMapService, Scope, ServiceToRead};
use super::service_list::Pages;
use crate::aws::AwsError;
use crate::aws::cloud_map::{CloudMap, Discoveries, Instance, Namespace};
use crate::settings::{SettingError, Settings, Variable};
use crate::store::error::Error;

/// Present on instances whose health ECS reports to Cloud Map.
pub(super) const INITIAL_HEALTH: &str = "AWS_INIT_HEALTH_STATUS";

/// The least time between two listings. While a shard is missing, each of its tasks would otherwise
/// list the account's services.
const MISSING_SHARD_PAUSE: Duration = Duration::from_secs(2);

pub(crate) struct Instances {
    pub settings: Settings,
    pub cloud_map: CloudMap,
    namespace: OnceCell<Namespace>,
    shard_ids: Mutex<ShardIds>,
}

#[derive(Default)]
struct ShardIds {
    by_name: BTreeMap<String, String>,
    listing: Pages,
    listed_at: Option<Instant>,
}

impl Instances {
    pub fn new(settings: Settings, cloud_map: CloudMap) -> Self {
        Self { settings, cloud_map, namespace: OnceCell::new(), shard_ids: Mutex::default() }
    }

    pub async fn namespace(&self) -> Result<&Namespace, Error> {
        let look_up = || async {
            self.cloud_map.namespace(&self.settings.catalog).await?.ok_or_else(|| {
                let rest = format!(
                    "is {:?}, and this account and region have no such namespace",
                    self.settings.catalog
                );
                Error::from(Variable::Catalog.error(rest))
            })
        };
        self.namespace.get_or_try_init(look_up).await
    }

    /// Only writes need a shard's id: `DiscoverInstances` takes its name. `stale` is an id that
    /// Cloud Map has just refused.
    async fn shard_id(&self, shard: u16, stale: Option<&str>) -> Result<String, Error> {
        let name = CloudMapService::Shard(shard).to_string();
        let mut ids = self.shard_ids.lock().await;
        if stale.is_some() && ids.by_name.get(&name).map(String::as_str) == stale {
            ids.by_name.remove(&name);
            ids.listed_at = None;
        }
        if !ids.by_name.contains_key(&name)
            && ids.listed_at.is_none_or(|at| at.elapsed() > MISSING_SHARD_PAUSE)
        {
            let services = ids.listing.finish(&self.cloud_map, &self.settings.catalog).await?;
            ids.by_name =
                services.into_iter().map(|it| (it.name, it.arn.id().to_owned())).collect();
            ids.listed_at = Some(Instant::now());
        }
        Ok(ids.by_name.get(&name).ok_or_else(|| self.no_shard(shard))?.clone())
    }

    fn no_shard(&self, shard: u16) -> SettingError {
        Variable::Shards.error(format!(
            "is {}, but the namespace {} has no service tasks-{shard}: use the stack's shard count",
            self.settings.shards, self.settings.catalog
        ))
    }

    /// Every instance of `source` that may be in `scope`.
    pub async fn discover(
        &self,
        source: &ServiceToRead,
        scope: Scope<'_>,
    ) -> Result<Discoveries, Error> {
        let ServiceToRead { cloud_map_service, http_name, owner, service, managed_by } = source;
        let address;
        let matching = match scope {
            // Service Connect's instances name no ECS service until we have written to them.
            Scope::Service(cluster, service) if managed_by.is_none() => {
                &[(codec::CLUSTER_NAME, cluster.name()), (codec::SERVICE_NAME, service)][..]
            }
            Scope::Address(ip) => {
                address = ip.to_string();
                &[(if ip.is_ipv4() { "AWS_INSTANCE_IPV4" } else { "AWS_INSTANCE_IPV6" }, &*address)]
            }
            _ => &[],
        };
        let found = self.cloud_map.discover(http_name, owner.as_deref(), service, matching).await;
        match (found, cloud_map_service) {
            (Err(error), CloudMapService::Shard(shard)) if error.is("ServiceNotFound") => {
                Err(self.no_shard(*shard).into())
            }
            (found, _) => Ok(found?),
        }
    }

    pub async fn get(
        &self,
        cloud_map_service: &CloudMapService,
        id: &str,
    ) -> Result<Option<Instance>, Error> {
        let read = self.with_service_id(cloud_map_service, |service| async move {
            let Some(attributes) = self.cloud_map.instance(&service, id).await? else {
                return Ok(None);
            };
            if !attributes.contains_key(INITIAL_HEALTH) {
                return Ok(Some(Instance { attributes, ..Instance::default() }));
            }
            let health = self.cloud_map.health(&service, id).await?;
            Ok(health.map(|health| Instance { attributes, health }))
        });
        match read.await {
            Err(error) if error.is("ServiceNotFound") => Ok(None),
            read => read,
        }
    }

    pub async fn register(
        &self,
        cloud_map_service: &CloudMapService,
        id: &str,
        attributes: &Attributes,
    ) -> Result<(), Error> {
        let call =
            |it: String| async move { self.cloud_map.register(&it, id, attributes.clone()).await };
        self.with_service_id(cloud_map_service, call).await
    }

    pub async fn deregister(
        &self,
        cloud_map_service: &CloudMapService,
        id: &str,
    ) -> Result<(), Error> {
        self.with_service_id(cloud_map_service, |it| async move {
            self.cloud_map.deregister(&it, id).await
        })
        .await
    }

    /// Makes a call with the id of `cloud_map_service`. If a shard is not found, it looks the id up
    /// again and retries, because a recreated shard has a new id.
    async fn with_service_id<T, Call: Future<Output = Result<T, AwsError>>>(
        &self,
        cloud_map_service: &CloudMapService,
        call: impl Fn(String) -> Call,
    ) -> Result<T, Error> {
        let service = match cloud_map_service {
            CloudMapService::Shard(shard) => self.shard_id(*shard, None).await?,
            CloudMapService::Ecs(arn) if arn.account() == self.namespace().await?.account() => {
                arn.id().to_owned()
            }
            CloudMapService::Ecs(shared) => shared.to_string(),
        };
        match (call(service.clone()).await, cloud_map_service) {
            (Err(error), CloudMapService::Shard(shard)) if error.is("ServiceNotFound") => {
                Ok(call(self.shard_id(*shard, Some(&service)).await?).await?)
            }
            (result, _) => Ok(result?),
        }
    }

    pub fn why_full(&self, cloud_map_service: &CloudMapService) -> Problem {
        let message = format!(
            "Cloud Map has no room in {cloud_map_service}. Raise the quota \"Instances per \
             namespace\" (set here as {}) in Service Quotas, or, if the shard is at the fixed \
             quota of 1,000 \"Instances per service\", deploy with more than {} shards.",
            self.settings.namespace_quota, self.settings.shards
        );
        Problem::new(Reason::CatalogFull, message)
    }
}
