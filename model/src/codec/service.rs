//! A service's record as the attributes of one instance.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha1::{Digest, Sha1};

use super::attributes::{Attributes, fit};
use super::body::Body;
use super::format::{DecodeError, FORMAT, MAJOR_VERSION, check_format};
use super::packing::{get_json, put_json};
use crate::container::Labels;
use crate::ids::{ClusterArn, TaskId};
use crate::owner::Owner;
use crate::service::{LastTask, ServiceRecord};
use crate::traffic::Traffic;

/// Starts the id of every such instance. No task id has a dot.
const ID_PREFIX: &str = "service.";
/// `<cluster>/<service>`, which says whose record it is even when the rest is damaged.
pub const OWNER: &str = "CLOUDMAP_SD_OWNER";
const SERVICE: &str = "CLOUDMAP_SD_SERVICE";
const LAST_TASK: &str = "CLOUDMAP_SD_LAST_TASK";

#[derive(Serialize, Deserialize)]
struct ServiceBody {
    cluster: ClusterArn,
    service: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    traffic: Option<Traffic>,
    /// Whether there is a `LAST_TASK` attribute, so that its loss is noticed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    has_last_task: bool,
}

#[derive(Serialize, Deserialize)]
struct LastTaskBody {
    id: TaskId,
    kept_at: Timestamp,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    scaled_to_zero: bool,
    task: Body,
    /// The labels of each of the task's containers.
    labels: Vec<Labels>,
}

/// The id of the instance that holds the record of `service`. It is a hash, because the cluster's
/// and service's names may be too long for an id.
pub fn id_of(service: &Owner) -> String {
    let digest = Sha1::digest(service.cluster.service_arn(service.name()));
    format!("{ID_PREFIX}{digest:x}")
}

/// Whether `id` is that of a service's record.
pub fn is_id(id: &str) -> bool {
    id.starts_with(ID_PREFIX)
}

/// Encodes a service record. The weights always fit. If the last task's labels do not, the largest
/// are dropped first. Router labels are dropped last, because they are all that a router needs to
/// answer 503.
pub fn encode(record: &ServiceRecord) -> Attributes {
    let mut last_task = record.last_task.as_ref().map(LastTaskBody::of);
    loop {
        let mut attributes = Attributes::from([
            (FORMAT.to_owned(), MAJOR_VERSION.to_string()),
            (OWNER.to_owned(), record.owner.to_string()),
        ]);
        let body = ServiceBody {
            cluster: record.owner.cluster.clone(),
            service: record.owner.name().to_owned(),
            traffic: record.traffic.clone(),
            has_last_task: last_task.is_some(),
        };
        put_json(&mut attributes, SERVICE, &body);
        let Some(last) = &mut last_task else { return attributes };
        put_json(&mut attributes, LAST_TASK, last);
        if fit(&attributes) {
            return attributes;
        }
        if last.drop_a_label().is_none() {
            last_task = None;
        }
    }
}

/// Reads the record of the instance `id`.
pub fn decode(id: &str, attributes: &Attributes) -> Result<ServiceRecord, DecodeError> {
    check_format(attributes)?;
    let body: ServiceBody = get_json(attributes, SERVICE)?;
    let owner = Owner::of_service(&body.cluster, &body.service);
    if id != id_of(&owner) {
        return Err(DecodeError::Corrupt("InstanceId".to_owned()));
    }
    let mut last_task = None;
    if body.has_last_task {
        let LastTaskBody { id, kept_at, scaled_to_zero, task, labels } =
            get_json(attributes, LAST_TASK)?;
        let record = task.into_record(id, labels);
        if record.owner() != owner || record.containers.iter().any(|it| it.running) {
            return Err(DecodeError::Corrupt(LAST_TASK.to_owned()));
        }
        last_task =
            Some(LastTask { record: record.into(), kept_at, is_scaled_to_zero: scaled_to_zero });
    }
    Ok(ServiceRecord { owner, traffic: body.traffic, last_task })
}

impl LastTaskBody {
    fn of(last: &LastTask) -> Self {
        Self {
            id: last.record.id.clone(),
            kept_at: last.kept_at,
            scaled_to_zero: last.is_scaled_to_zero,
            task: Body::of(&last.record, Default::default(), 0),
            labels: last.record.containers.iter().map(|it| Labels::clone(&it.labels)).collect(),
        }
    }

    /// Drops the largest label, router labels last. `None` if no label is left.
    fn drop_a_label(&mut self) -> Option<String> {
        let all = self.labels.iter().enumerate().flat_map(|(container, labels)| {
            labels.iter().map(move |(key, value)| (container, key, value))
        });
        let (container, key, _) = all.max_by_key(|(_, key, value)| {
            (!key.to_ascii_lowercase().contains(".routers."), key.len() + value.len())
        })?;
        let key = key.clone();
        self.labels[container].remove(&key)
    }
}
