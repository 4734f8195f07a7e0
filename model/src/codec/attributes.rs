//! Cloud Map's rules for instance attributes, and the `cloudmap.<key>` labels that become ones.

use std::collections::BTreeMap;

use crate::allow_list::ATTRIBUTE_PREFIX;
use crate::problem::Problem;
use crate::reason::Reason;
use crate::record::TaskRecord;

/// The attributes of one Cloud Map instance.
pub type Attributes = BTreeMap<String, String>;

/// Custom attributes on one instance. Those that start with `AWS_` do not count.
pub(super) const MAX_CUSTOM: usize = 30;
pub(super) const MAX_KEY: usize = 255;
pub(super) const MAX_VALUE: usize = 1024;
/// All keys and values of one instance together.
pub(super) const MAX_TOTAL: usize = 5000;

const RESERVED_PREFIXES: [&str; 4] = ["AWS_", "ECS_", "CLOUDMAP_SD_", "label:"];
const RESERVED_KEYS: [&str; 7] = [
    "AVAILABILITY_ZONE",
    "REGION",
    "EC2_INSTANCE_ID",
    "AvailabilityZone",
    "DeploymentId",
    "IdleTimeoutInSeconds",
    "PerRequestTimeoutInSeconds",
];

pub(super) fn is_valid_key(key: &str) -> bool {
    (1..=MAX_KEY).contains(&key.len()) && key.bytes().all(|byte| byte.is_ascii_graphic())
}

pub(super) fn is_valid_value(value: &str) -> bool {
    let is_blank = |byte: u8| byte == b' ' || byte == b'\t';
    value.len() <= MAX_VALUE
        && !value.bytes().next().is_some_and(is_blank)
        && value.bytes().all(|byte| byte.is_ascii_graphic() || is_blank(byte))
}

/// Whether one instance can hold all of `attributes`.
pub fn fit(attributes: &Attributes) -> bool {
    attributes.keys().filter(|key| !key.starts_with("AWS_")).count() <= MAX_CUSTOM
        && attributes.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() <= MAX_TOTAL
}

/// The plain attributes that a task's `cloudmap.<key>` labels ask for, and the labels that cannot
/// become one. When containers disagree on a key, the first in the task definition has it.
pub fn label_attributes(record: &TaskRecord) -> (Attributes, Vec<Problem>) {
    let mut attributes = Attributes::new();
    let mut problems = Vec::new();
    for container in &record.containers {
        for (label, value) in container.labels.iter() {
            let Some(key) = label.strip_prefix(ATTRIBUTE_PREFIX) else { continue };
            let refusal = if RESERVED_KEYS.contains(&key)
                || RESERVED_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
            {
                "names an attribute that AWS, ECS or the record uses: choose another key"
            } else if !is_valid_key(key) {
                "is no Cloud Map key: use 1 to 255 ASCII characters, without spaces"
            } else if !is_valid_value(value) {
                "has a value that Cloud Map refuses: use at most 1,024 ASCII characters, with no \
                 line break and no leading space"
            } else if attributes.entry(key.to_owned()).or_insert_with(|| value.clone()) != value {
                "has another value on an earlier container, and a task has one instance: make \
                 them equal, or set it once"
            } else {
                continue;
            };
            let problem = Problem::new(Reason::AttributeRefused, format!("{label} {refusal}."));
            problems.push(problem.of_container(record, container).at_label(label));
        }
    }
    (attributes, problems)
}
