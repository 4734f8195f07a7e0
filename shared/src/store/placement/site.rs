//! Where records may be, and which of them a read is for.

use std::net::IpAddr;

use model::{ClusterArn, Registration, ServiceArn, TaskRecord};
use serde::{Deserialize, Serialize};

/// A Cloud Map service that may hold a task's record.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Site {
    /// The stack's own service `tasks-<n>`.
    Shard(u16),
    /// A service in which ECS registers tasks.
    Ecs(ServiceArn),
}

impl Site {
    /// Where every layout keeps the marker and the services' records.
    pub const OF_MARKER: Self = Self::Shard(0);

    /// Whether its instances are the stack's own, and take a place in its namespace.
    pub fn is_own(&self) -> bool {
        matches!(self, Self::Shard(_))
    }

    /// What people call it, as far as `record` tells.
    pub fn name_for(&self, record: &TaskRecord) -> String {
        let published = self.registration_in(record);
        published.map_or_else(|| self.to_string(), |it| format!("{}.{}", it.service, it.namespace))
    }

    pub(super) fn registration_in<'a>(&self, record: &'a TaskRecord) -> Option<&'a Registration> {
        record.registrations.iter().find(|it| matches!(self, Self::Ecs(arn) if *arn == it.arn))
    }
}

impl std::fmt::Display for Site {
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
    pub site: Site,
    pub http_name: String,
    /// The namespace's owner, when that is another account.
    pub owner: Option<String>,
    pub service: String,
    /// The ARN of the ECS service, if Service Connect made this one.
    pub managed_by: Option<String>,
}

/// Whether a list of services that was read a moment ago will do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Listing {
    Recent,
    Fresh,
}
