//! The stored form of a record, and how it is read.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, Ipv6Addr};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::attributes::Attributes;
use super::format::{DecodeError, FIRST_VERSION, FORMAT, check_format};
use super::packing::get_json;
use crate::container::{Container, Health, Labels};
use crate::ids::{ClusterArn, TaskId};
use crate::ports::{NetworkMode, PortMapping};
use crate::record::{LeftOut, Registration, TaskRecord};
use crate::traffic::Traffic;

/// The version of the code that builds records. Raise it when a record gains a field, or the
/// allow-list gains a built-in label. A sweep then rebuilds every older record.
pub(super) const COMPOSER: u32 = 3;

pub(super) const TASK: &str = "CLOUDMAP_SD_TASK";
const TRAFFIC: &str = "CLOUDMAP_SD_TRAFFIC";
const PACKED_LABELS: &str = "CLOUDMAP_SD_LABELS_";
const PLAIN_LABEL: &str = "label:";

/// Everything but the labels.
#[derive(Serialize, Deserialize)]
pub(super) struct Body {
    version: u64,
    cluster: ClusterArn,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    zone: Option<String>,
    group: String,
    family: String,
    revision: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    launch_type: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    started_by: Option<String>,
    created_at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    deployed_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    service_created_at: Option<Timestamp>,
    network_mode: NetworkMode,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    ipv4: Option<Ipv4Addr>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    ipv6: Option<Ipv6Addr>,
    health: Health,
    containers: Vec<ContainerBody>,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    tags: Labels,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    service_tags: Labels,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    registrations: Vec<Registration>,
    allow_list: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub left_out: LeftOut,
    /// The plain attributes that we added, so that a rewrite can tell them from ECS's.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    added: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    composer: u32,
}

#[derive(Serialize, Deserialize)]
struct ContainerBody {
    name: String,
    running: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    check: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    health: Health,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    ports: Vec<PortMapping>,
    /// How many labels it has, so that a lost attribute is noticed: it may be a router's auth.
    labels: usize,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub(super) fn plain_prefix(container: &str) -> String {
    format!("{PLAIN_LABEL}{container}:")
}

pub(super) fn packed_key(container_index: usize) -> String {
    format!("{PACKED_LABELS}{container_index}")
}

/// Reads the record of the instance `id`; `None` if the instance has none.
pub fn decode(id: &str, attributes: &Attributes) -> Option<Result<TaskRecord, DecodeError>> {
    attributes.contains_key(FORMAT).then(|| {
        let needs_weight = check_format(attributes)? > FIRST_VERSION;
        let id = id.parse().map_err(|_| DecodeError::Corrupt("InstanceId".to_owned()))?;
        let body: Body = get_json(attributes, TASK)?;
        let labels = body.containers.iter().enumerate();
        let labels = labels.map(|(index, container)| container.read_labels(index, attributes));
        let labels = labels.collect::<Result<_, _>>()?;
        Ok(TaskRecord { needs_weight, ..body.into_record(id, labels) })
    })
}

/// The weights of its service, which earlier releases stored beside a task's record.
pub fn decode_traffic(attributes: &Attributes) -> Option<Traffic> {
    get_json(attributes, TRAFFIC).ok()
}

/// Whether this release built the record in `attributes`, so that it has every current field.
pub fn is_current(attributes: &Attributes) -> bool {
    get_json::<Body>(attributes, TASK).is_ok_and(|body| body.composer == COMPOSER)
}

/// `attributes` without a trace of our record.
pub fn strip(attributes: &Attributes) -> Attributes {
    let added = get_json::<Body>(attributes, TASK).map(|body| body.added).unwrap_or_default();
    let mut rest = attributes.clone();
    rest.retain(|key, _| {
        !(key.starts_with("CLOUDMAP_SD_") || key.starts_with(PLAIN_LABEL) || added.contains(key))
    });
    rest
}

impl Body {
    pub fn of(record: &TaskRecord, added: BTreeSet<String>, composer: u32) -> Self {
        let containers = record.containers.iter().map(|container| ContainerBody {
            name: container.name.clone(),
            running: container.running,
            check: container.has_health_check,
            health: container.health,
            ports: container.ports.clone(),
            labels: container.labels.len(),
        });
        Self {
            version: record.version,
            cluster: record.cluster.clone(),
            zone: record.zone.clone(),
            group: record.group.clone(),
            family: record.family.clone(),
            revision: record.revision,
            launch_type: record.launch_type.clone(),
            started_by: record.started_by.clone(),
            created_at: record.created_at,
            deployed_at: record.deployed_at,
            service_created_at: record.service_created_at,
            network_mode: record.network_mode,
            ipv4: record.ipv4,
            ipv6: record.ipv6,
            health: record.health,
            containers: containers.collect(),
            tags: record.tags.clone(),
            service_tags: record.service_tags.clone(),
            registrations: record.registrations.clone(),
            allow_list: record.allow_list,
            left_out: record.left_out.clone(),
            added,
            composer,
        }
    }

    /// `labels` has one entry for each container, in order.
    pub fn into_record(self, id: TaskId, labels: Vec<Labels>) -> TaskRecord {
        let containers =
            self.containers.into_iter().zip(labels).map(|(container, labels)| Container {
                labels: labels.into(),
                name: container.name,
                running: container.running,
                has_health_check: container.check,
                health: container.health,
                ports: container.ports,
            });
        TaskRecord {
            id,
            version: self.version,
            cluster: self.cluster,
            zone: self.zone,
            group: self.group,
            family: self.family,
            revision: self.revision,
            launch_type: self.launch_type,
            started_by: self.started_by,
            created_at: self.created_at,
            deployed_at: self.deployed_at,
            service_created_at: self.service_created_at,
            needs_weight: false,
            network_mode: self.network_mode,
            ipv4: self.ipv4,
            ipv6: self.ipv6,
            health: self.health,
            containers: containers.collect(),
            tags: self.tags,
            service_tags: self.service_tags,
            registrations: self.registrations,
            allow_list: self.allow_list,
            left_out: self.left_out,
        }
    }
}

impl ContainerBody {
    fn read_labels(&self, index: usize, attributes: &Attributes) -> Result<Labels, DecodeError> {
        let packed = packed_key(index);
        let prefix = plain_prefix(&self.name);
        let labels: Labels = if attributes.contains_key(&packed) {
            get_json(attributes, &packed)?
        } else {
            let plain = attributes.iter().filter_map(|(key, value)| {
                Some((key.strip_prefix(&prefix)?.to_owned(), value.clone()))
            });
            plain.collect()
        };
        if labels.len() == self.labels {
            Ok(labels)
        } else {
            Err(DecodeError::Corrupt(prefix + "*"))
        }
    }
}
