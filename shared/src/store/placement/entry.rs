//! What one Cloud Map service holds about one task.

use model::codec::{self, Attributes, DecodeError};
use model::{Problem, Reason, ServiceRecord, TaskRecord, Traffic};

use super::instances::INITIAL_HEALTH;
use super::scope::CloudMapService;
use crate::aws::cloud_map::{Discovered, Instance};
use crate::store::marker::Marker;

/// One instance, and where it was read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The Cloud Map service that holds it.
    pub cloud_map_service: CloudMapService,
    /// Its id.
    pub id: String,
    /// Its attributes and health.
    pub instance: Instance,
}

impl Entry {
    pub(crate) fn new(cloud_map_service: &CloudMapService, found: Discovered) -> Self {
        Self {
            cloud_map_service: cloud_map_service.clone(),
            id: found.id().to_owned(),
            instance: found.into(),
        }
    }

    /// Whether this is the marker.
    pub fn is_marker(&self) -> bool {
        self.cloud_map_service == CloudMapService::OF_MARKER && self.id == Marker::ID
    }

    /// Whether this release built its record, so that it has every current field.
    pub fn is_current(&self) -> bool {
        codec::is_current(&self.instance.attributes)
    }

    /// Whether it was last registered as UNHEALTHY. That write may have overwritten ECS's report
    /// that the instance is healthy.
    pub fn was_written_unhealthy(&self) -> bool {
        self.instance.attributes.get(INITIAL_HEALTH).is_some_and(|it| it == "UNHEALTHY")
    }

    /// The weights that an earlier release stored beside its record.
    pub fn traffic(&self) -> Option<Traffic> {
        codec::decode_traffic(&self.instance.attributes)
    }

    /// Equals `Step::digest` once that write has taken effect.
    pub fn digest(&self) -> u32 {
        digest(&self.instance.attributes)
    }

    /// The marker, if this is one that we can read.
    pub fn marker(&self) -> Option<Marker> {
        self.is_marker().then(|| Marker::decode(&self.instance.attributes).ok())?
    }

    /// The record of a service, if the instance is for one.
    pub fn service_record(&self) -> Option<Result<ServiceRecord, DecodeError>> {
        self.is_of_a_service().then(|| codec::service::decode(&self.id, &self.instance.attributes))
    }

    fn is_of_a_service(&self) -> bool {
        self.cloud_map_service == CloudMapService::OF_MARKER && codec::service::is_id(&self.id)
    }

    /// Whether we have written a record to it, readable or not.
    pub fn is_ours(&self) -> bool {
        self.cloud_map_service.is_own() || self.instance.attributes.contains_key(codec::FORMAT)
    }

    /// The record of a task; `None` for the marker, a service, and an instance of ECS's without
    /// one.
    pub fn record(&self) -> Option<Result<TaskRecord, DecodeError>> {
        if self.is_marker() || self.is_of_a_service() {
            return None;
        }
        codec::decode(&self.id, &self.instance.attributes).or_else(|| {
            self.cloud_map_service
                .is_own()
                .then(|| Err(DecodeError::Corrupt(codec::FORMAT.to_owned())))
        })
    }

    /// The problem of an instance that cannot be read.
    pub(crate) fn problem(&self, cause: &DecodeError) -> Problem {
        let plain = |key: &str| self.instance.attributes.get(key).cloned();
        if self.is_of_a_service() {
            let message = format!(
                "The service's own record, {} in {}, is skipped, because {cause}. Until a sweep \
                 rewrites or removes it, a new deployment gets no traffic beside an older one.",
                self.id, self.cloud_map_service
            );
            let owner = plain(codec::service::OWNER).unwrap_or_default();
            let names = owner.split_once('/').map(|(a, b)| (a.to_owned(), b.to_owned()));
            let (cluster, service) = names.unzip();
            return Problem { cluster, service, ..Problem::new(Reason::CorruptRecord, message) };
        }
        let message = format!(
            "The instance {} in {} is skipped, because {cause}. A sweep rewrites it if its task \
             runs; if it stays, deregister it.",
            self.id, self.cloud_map_service
        );
        Problem {
            cluster: plain(codec::CLUSTER_NAME),
            service: plain(codec::SERVICE_NAME),
            task: self.id.parse().ok(),
            ..Problem::new(Reason::CorruptRecord, message)
        }
    }
}

/// A checksum by which a later read recognises `attributes`. Those that start with `AWS_` are left
/// out: Cloud Map interprets them, and the initial health is only decided at the moment of writing.
pub fn digest(attributes: &Attributes) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    for (key, value) in attributes.iter().filter(|(key, _)| !key.starts_with("AWS_")) {
        [key.as_str(), "\n", value, "\n"].iter().for_each(|part| hasher.update(part.as_bytes()));
    }
    hasher.finalize()
}
