//! Records on instances of our own, in the stack's namespace.

use std::sync::Arc;

use async_trait::async_trait;
use model::codec::{self, Attributes, Encoder, TooLarge};
use model::{Problem, Registration, TaskId, TaskRecord};

use super::instances::Instances;
use super::interface::{Current, Goal, Placement, Step};
use super::scope::{CloudMapService, Listing, Scope, ServiceToRead};
use crate::store::error::Error;

pub(super) struct Catalog {
    pub instances: Arc<Instances>,
    pub encoder: Encoder,
}

impl Catalog {
    pub fn new(instances: Arc<Instances>) -> Self {
        Self { instances, encoder: Encoder::default() }
    }
}

#[async_trait]
impl Placement for Catalog {
    async fn verify(&self) -> Result<(), Error> {
        self.instances.namespace().await.map(drop)
    }

    async fn sources(&self, _: Scope<'_>, _: Listing) -> Result<Vec<ServiceToRead>, Error> {
        let http_name = &self.instances.namespace().await?.http_name;
        let shards = (0..self.instances.settings.shards).map(CloudMapService::Shard);
        let sources = shards.map(|shard| ServiceToRead {
            http_name: http_name.clone(),
            owner: None,
            service: shard.to_string(),
            managed_by: None,
            cloud_map_service: shard,
        });
        Ok(sources.collect())
    }

    fn homes(&self, task: &TaskId, _: &[Registration]) -> Vec<CloudMapService> {
        vec![shard_of(task, self.instances.settings.shards)]
    }

    fn reaches(&self, cloud_map_service: &CloudMapService) -> bool {
        let shards = self.instances.settings.shards;
        matches!(cloud_map_service, CloudMapService::Shard(shard) if *shard < shards)
    }

    fn finds_by_id(&self) -> bool {
        true
    }

    fn why_not_covered(&self) -> Option<Problem> {
        None
    }

    fn plan(&self, goal: Goal<'_>, current: Current<'_>) -> Step {
        let stored = current.instance.map(|instance| &instance.attributes);
        match goal {
            Goal::Record { record, .. }
                if *current.cloud_map_service
                    == shard_of(&record.id, self.instances.settings.shards) =>
            {
                match self.encoder.encode(record, &Attributes::new(), &location(record)) {
                    Ok(wanted) if stored == Some(&wanted) => Step::Keep,
                    Ok(wanted) => Step::Register(wanted),
                    Err(too_large) => Step::Refuse(too_large),
                }
            }
            _ if stored.is_some() => Step::Deregister,
            _ => Step::Keep,
        }
    }
}

/// What a reader would get of `record` from the catalog, which may lack its largest labels.
pub fn preview(record: &TaskRecord) -> Result<Option<TaskRecord>, TooLarge> {
    let attributes = codec::encode(record, &Attributes::new(), &location(record))?;
    Ok(codec::decode(record.id.as_str(), &attributes).and_then(Result::ok))
}

/// The CRC-32 (as in zlib) of the id's text, modulo the shard count. Stored records depend on it.
fn shard_of(task: &TaskId, shards: u16) -> CloudMapService {
    let shard = crc32fast::hash(task.as_str().as_bytes()) % u32::from(shards);
    CloudMapService::Shard(shard as u16)
}

/// The address, zone and Region attributes that ECS would put on an instance of its own.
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
        assert_eq!(
            (shard_of(&task, 4), shard_of(&task, 16)),
            (CloudMapService::Shard(2), CloudMapService::Shard(6))
        );
    }
}
