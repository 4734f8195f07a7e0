//! Records on instances of our own, in the stack's namespace.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::{Mutex, OnceCell};
use tokio::time::Instant;

use super::service_list::Pages;
use super::{Goal, Listing, Placement, Scope, Site, Source, Standing, Step};
use crate::aws::cloud_map::{CloudMap, Namespace};
use crate::record::codec::Encoder;
use crate::record::{Attributes, Registration, TaskId, TaskRecord};
use crate::settings::Variable;
use crate::{Error, SettingError, Settings};

/// While a shard is missing, each of its tasks would otherwise list the account's services.
const MISSING_SHARD_PAUSE: Duration = Duration::from_secs(2);

/// The stack's namespace and its shards. Every placement keeps the marker here.
pub(crate) struct Catalog {
    cloud_map: CloudMap,
    id: String,
    shards: u16,
    namespace: OnceCell<Namespace>,
    shard_ids: Mutex<ShardIds>,
    pub encoder: Encoder,
}

#[derive(Default)]
struct ShardIds {
    by_name: BTreeMap<String, String>,
    listing: Pages,
    listed_at: Option<Instant>,
}

impl Catalog {
    pub fn new(settings: &Settings, cloud_map: CloudMap) -> Self {
        let (id, shards) = (settings.catalog.clone(), settings.shards);
        Self {
            cloud_map,
            id,
            shards,
            namespace: OnceCell::new(),
            shard_ids: Mutex::default(),
            encoder: Encoder::default(),
        }
    }

    pub async fn namespace(&self) -> Result<&Namespace, Error> {
        let look_up = || async {
            self.cloud_map.namespace(&self.id).await?.ok_or_else(|| {
                let fault =
                    format!("is {:?}, and this account and region have no such namespace", self.id);
                Error::from(Variable::Catalog.error(fault))
            })
        };
        self.namespace.get_or_try_init(look_up).await
    }

    /// Only writes need a shard's id: `DiscoverInstances` takes its name. `stale` is an id that
    /// Cloud Map has just refused.
    pub async fn service_id(&self, shard: u16, stale: Option<&str>) -> Result<String, Error> {
        let (name, mut ids) = (Site::Shard(shard).to_string(), self.shard_ids.lock().await);
        if stale.is_some() && ids.by_name.get(&name).map(String::as_str) == stale {
            ids.by_name.remove(&name);
            ids.listed_at = None;
        }
        if !ids.by_name.contains_key(&name)
            && ids.listed_at.is_none_or(|at| at.elapsed() > MISSING_SHARD_PAUSE)
        {
            let services = ids.listing.finish(&self.cloud_map, &self.id).await?;
            ids.by_name =
                services.into_iter().map(|it| (it.name, it.arn.id().to_owned())).collect();
            ids.listed_at = Some(Instant::now());
        }
        Ok(ids.by_name.get(&name).ok_or_else(|| self.no_shard(shard))?.clone())
    }

    pub fn no_shard(&self, shard: u16) -> SettingError {
        Variable::Shards.error(format!(
            "is {}, but the namespace {} has no service tasks-{shard}: use the stack's shard count",
            self.shards, self.id
        ))
    }
}

#[async_trait]
impl Placement for Catalog {
    async fn verify(&self) -> Result<(), Error> {
        self.namespace().await.map(drop)
    }

    async fn sources(&self, _: Scope<'_>, _: Listing) -> Result<Vec<Source>, Error> {
        let http_name = &self.namespace().await?.http_name;
        let sources = (0..self.shards).map(Site::Shard).map(|site| Source {
            http_name: http_name.clone(),
            owner: None,
            service: site.to_string(),
            managed_by: None,
            site,
        });
        Ok(sources.collect())
    }

    fn homes(&self, task: &TaskId, _: &[Registration]) -> Vec<Site> {
        vec![shard_of(task, self.shards)]
    }

    fn reaches(&self, site: &Site) -> bool {
        matches!(site, Site::Shard(shard) if *shard < self.shards)
    }

    fn finds_by_id(&self) -> bool {
        true
    }

    fn plan(&self, goal: Goal<'_>, standing: Standing<'_>) -> Step {
        let current = standing.instance.map(|instance| &instance.attributes);
        match goal {
            Goal::Record { record, .. } if *standing.site == shard_of(&record.id, self.shards) => {
                match self.encoder.encode(record, &Attributes::new(), &location(record)) {
                    Ok(wanted) if current == Some(&wanted) => Step::Keep,
                    Ok(wanted) => Step::Register(wanted),
                    Err(too_large) => Step::Refuse(too_large),
                }
            }
            _ if current.is_some() => Step::Deregister,
            _ => Step::Keep,
        }
    }
}

/// The CRC-32 (as in zlib) of the id's text, modulo the shard count. Stored records depend on it.
fn shard_of(task: &TaskId, shards: u16) -> Site {
    let shard = crc32fast::hash(task.as_str().as_bytes()) % u32::from(shards);
    Site::Shard(shard as u16)
}

/// What ECS would put on an instance of its own.
fn location(record: &TaskRecord) -> Attributes {
    [
        ("AWS_INSTANCE_IPV4", record.ipv4.map(|address| address.to_string())),
        ("AWS_INSTANCE_IPV6", record.ipv6.map(|address| address.to_string())),
        ("AVAILABILITY_ZONE", record.zone.clone()),
        ("REGION", Some(record.cluster.region().to_owned())),
    ]
    .into_iter()
    .filter_map(|(key, value)| Some((key.to_owned(), value?)))
    .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shard_is_the_standard_crc_32() {
        // CRC-32's published check value for this text is 0xCBF43926.
        let task = "123456789".parse().unwrap();
        assert_eq!((shard_of(&task, 4), shard_of(&task, 16)), (Site::Shard(2), Site::Shard(6)));
    }
}
