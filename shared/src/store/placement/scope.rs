//! Where records may be, and which of them a read is for.

use std::net::IpAddr;

use model::{ClusterArn, Registration, ServiceArn, TaskRecord};
use serde::{Deserialize, Serialize};

/// A Cloud Map service that may hold a task's record.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum CloudMapService {
    /// The stack's own service `tasks-<n>`.
    Shard(u16),
    /// A service in which ECS registers tasks.
    Ecs(ServiceArn),
}

impl CloudMapService {
    /// The shard in which every layout keeps the marker and the service records.
    pub const OF_MARKER: Self = Self::Shard(0);

    /// Whether it is one of the stack's shards, whose instances count against the quota of the
    /// stack's namespace.
    pub fn is_own(&self) -> bool {
        matches!(self, Self::Shard(_))
    }

    /// Its name for reports: `<service>.<namespace>` if `record` has that, and otherwise its shard
    /// name or id.
    pub fn name_for(&self, record: &TaskRecord) -> String {
        let published = self.registration_in(record);
        published.map_or_else(|| self.to_string(), |it| format!("{}.{}", it.service, it.namespace))
    }

    pub(super) fn registration_in<'a>(&self, record: &'a TaskRecord) -> Option<&'a Registration> {
        record.registrations.iter().find(|it| matches!(self, Self::Ecs(arn) if *arn == it.arn))
    }
}

impl std::fmt::Display for CloudMapService {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Shard(shard) => write!(f, "tasks-{shard}"),
            Self::Ecs(arn) => f.write_str(arn.id()),
        }
    }
}

/// Which records to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope<'a> {
    /// All that are served, and the marker.
    Served,
    /// Also those that an earlier placement left in the stack's own services.
    Everything,
    /// Those of one ECS service.
    Service(&'a ClusterArn, &'a str),
    /// Those with this address that could have outlived their tasks.
    Address(IpAddr),
}

/// One `DiscoverInstances` call.
#[derive(Clone, Debug)]
pub(crate) struct ServiceToRead {
    pub cloud_map_service: CloudMapService,
    pub http_name: String,
    /// The namespace's owner, when that is another account.
    pub owner: Option<String>,
    pub service: String,
    /// The ARN of the ECS service, if Service Connect made this one.
    pub managed_by: Option<String>,
}

/// Whether a cached list of Cloud Map services may be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Listing {
    Recent,
    Fresh,
}
