//! A record as the attributes of one Cloud Map instance. `docs/record-format.md` describes it.
//!
//! Every stored record must open in every later release: add fields, and change none.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::net::{Ipv4Addr, Ipv6Addr};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::attributes::{MAX_CUSTOM, MAX_TOTAL, fit, is_valid_key, is_valid_value};
use super::packing::{LabelPacker, get_json, put_json, put_split};
use super::{
    Attributes, ClusterArn, Container, Health, Labels, LeftOut, NetworkMode, PortMapping,
    Registration, TaskId, TaskRecord, label_attributes,
};
use crate::{Problem, Reason};

/// The attribute that holds the format's version. An instance without it has no record.
pub const FORMAT: &str = "CLOUDMAP_SD_FORMAT";
/// The major version that this release writes, and the highest that it reads.
pub const MAJOR_VERSION: u32 = 1;
/// The plain attribute that holds the cluster's name.
pub const CLUSTER_NAME: &str = "ECS_CLUSTER_NAME";
/// The plain attribute that holds the ECS service's name.
pub const SERVICE_NAME: &str = "ECS_SERVICE_NAME";

/// The release of the code that composes records. Raise it when a record gains a field, or the
/// allow-list a built-in label: a sweep then composes every older record again.
const COMPOSER: u32 = 1;

const TASK: &str = "CLOUDMAP_SD_TASK";
const PACKED_LABELS: &str = "CLOUDMAP_SD_LABELS_";
const PLAIN_LABEL: &str = "label:";

/// Why attributes are not a record that we can read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// A later release wrote it, in a format that this one would misread.
    #[error("it has format {0}, and this release reads format {MAJOR_VERSION}")]
    NewerFormat(u32),
    /// The named attribute is missing or damaged.
    #[error("its attribute {0} is missing or damaged")]
    Corrupt(String),
}

/// Not even the task's identity and ports fit beside what the instance already holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the task's identity and ports alone pass Cloud Map's limits for an instance (30 attributes, \
     5,000 characters): label fewer containers, or map fewer ports"
)]
pub struct TooLarge;

impl TooLarge {
    /// As a problem of the task.
    pub fn problem(self) -> Problem {
        Problem::new(Reason::LabelsTooLarge, format!("The task has no record: {self}."))
    }
}

/// Everything but the labels.
#[derive(Serialize, Deserialize)]
struct Body {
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
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    registrations: Vec<Registration>,
    allow_list: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    left_out: LeftOut,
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

/// [`Encoder::encode`], for one record.
pub fn encode(
    record: &TaskRecord,
    base: &Attributes,
    extra: &Attributes,
) -> Result<Attributes, TooLarge> {
    Encoder::default().encode(record, base, extra)
}

/// Encodes many records, and compresses the labels of each revision only once.
#[derive(Default)]
pub struct Encoder {
    packer: LabelPacker,
}

/// One way to write a record.
struct Form<'a> {
    /// The `cloudmap.<key>` attributes that it keeps.
    attributes: &'a Attributes,
    /// The indexes of the containers whose labels it packs.
    packed: &'a [usize],
    composer: u32,
}

impl Encoder {
    /// Adds `record` to `base`, the attributes that are not ours to change, and `extra` plain
    /// attributes where `base` lacks them.
    ///
    /// What does not fit goes in this order: readability (labels are packed), the composer's
    /// release, `cloudmap.<key>` attributes, tags, and then whole containers' labels, the largest
    /// first. The record says which of the last three it lost.
    pub fn encode(
        &self,
        record: &TaskRecord,
        base: &Attributes,
        extra: &Attributes,
    ) -> Result<Attributes, TooLarge> {
        let mut record = record.clone();
        loop {
            if self.least_size(&record) <= MAX_TOTAL {
                if let Some(attributes) = self.first_fit(&record, base, extra) {
                    return Ok(attributes);
                }
                if !record.tags.is_empty() {
                    let mut untagged = TaskRecord { tags: Labels::new(), ..record.clone() };
                    untagged.left_out.tags = true;
                    if let Some(attributes) = self.first_fit(&untagged, base, extra) {
                        return Ok(attributes);
                    }
                }
            }
            let labelled = record.containers.iter_mut().filter(|it| !it.labels.is_empty());
            let largest =
                labelled.max_by_key(|it| self.packer.pack(&it.labels).len()).ok_or(TooLarge)?;
            largest.labels.clear();
            record.left_out.labels.insert(largest.name.clone());
        }
    }

    /// The labels take at least this many characters, in any form.
    fn least_size(&self, record: &TaskRecord) -> usize {
        let sizes = record.containers.iter().map(|Container { labels, .. }| {
            let plain = labels.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>();
            // Short labels are not worth compressing just to learn their size.
            if plain < MAX_TOTAL / 10 { 0 } else { plain.min(self.packer.pack(labels).len()) }
        });
        sizes.sum()
    }

    /// The most readable form of the whole record that fits, with all the attributes that do.
    fn first_fit(
        &self,
        record: &TaskRecord,
        base: &Attributes,
        extra: &Attributes,
    ) -> Option<Attributes> {
        let mut wanted = label_attributes(record).document;
        let asked = wanted.len();
        wanted.retain(|key, _| !base.contains_key(key));

        let mut largest_first: Vec<usize> = (0..record.containers.len()).collect();
        largest_first.sort_by_key(|&index| Reverse(record.containers[index].labels.len()));

        let attempt = |Form { attributes, packed, composer }: Form| {
            let mut plain = identity(record);
            plain.extend(extra.clone());
            plain.extend(attributes.clone());
            plain.retain(|key, value| !base.contains_key(key) && is_valid_value(value));
            let mut body = Body { composer, ..Body::of(record, plain.keys().cloned().collect()) };
            body.left_out.attributes |= attributes.len() < asked;

            let mut all = base.clone();
            all.extend(plain);
            all.insert(FORMAT.to_owned(), MAJOR_VERSION.to_string());
            put_json(&mut all, TASK, &body);
            self.put_labels(&mut all, record, packed);
            fit(&all).then_some(all)
        };
        let whole = (0..=largest_first.len()).find_map(|count| {
            let packed = &largest_first[..count];
            attempt(Form { attributes: &wanted, packed, composer: COMPOSER })
        });
        whole.or_else(|| {
            let keeping = |count| {
                let attributes = &wanted.clone().into_iter().take(count).collect();
                attempt(Form { attributes, packed: &largest_first, composer: 0 })
            };
            // Spares a pass for each attribute when none of them is the cause.
            keeping(0)?;
            (0..=wanted.len().min(MAX_CUSTOM)).rev().find_map(keeping)
        })
    }

    fn put_labels(&self, attributes: &mut Attributes, record: &TaskRecord, packed: &[usize]) {
        for (index, container) in record.containers.iter().enumerate() {
            let labels = || {
                let prefix = plain_prefix(&container.name);
                container.labels.iter().map(move |(key, value)| (format!("{prefix}{key}"), value))
            };
            let readable = || labels().all(|(key, it)| is_valid_key(&key) && is_valid_value(it));
            if container.labels.is_empty() || (!packed.contains(&index) && readable()) {
                attributes.extend(labels().map(|(key, value)| (key, value.clone())));
            } else {
                put_split(attributes, &packed_key(index), &self.packer.pack(&container.labels));
            }
        }
    }
}

/// Identity under ECS's own names, for anybody's `DiscoverInstances` query.
fn identity(record: &TaskRecord) -> Attributes {
    [
        (CLUSTER_NAME, Some(record.cluster.name())),
        (SERVICE_NAME, record.service()),
        ("ECS_TASK_DEFINITION_FAMILY", Some(&record.family)),
        ("ECS_TASK_DEFINITION_REVISION", Some(&record.revision.to_string())),
    ]
    .into_iter()
    .filter_map(|(key, value)| Some((key.to_owned(), value?.to_owned())))
    .collect()
}

fn plain_prefix(container: &str) -> String {
    format!("{PLAIN_LABEL}{container}:")
}

fn packed_key(container_index: usize) -> String {
    format!("{PACKED_LABELS}{container_index}")
}

/// Reads the record of the instance `id`; `None` if the instance has none.
pub fn decode(id: &str, attributes: &Attributes) -> Option<Result<TaskRecord, DecodeError>> {
    attributes.contains_key(FORMAT).then(|| {
        check_format(attributes)?;
        let id = id.parse().map_err(|_| DecodeError::Corrupt("InstanceId".to_owned()))?;
        get_json::<Body>(attributes, TASK)?.into_record(id, attributes)
    })
}

/// Whether this release composed the record in `attributes`, which then lacks no newer field.
pub fn is_current(attributes: &Attributes) -> bool {
    get_json::<Body>(attributes, TASK).is_ok_and(|body| body.composer == COMPOSER)
}

pub(crate) fn check_format(attributes: &Attributes) -> Result<(), DecodeError> {
    let major = attributes.get(FORMAT).and_then(|text| text.split('.').next()?.parse().ok());
    match major {
        Some(MAJOR_VERSION) => Ok(()),
        Some(newer) if newer > MAJOR_VERSION => Err(DecodeError::NewerFormat(newer)),
        _ => Err(DecodeError::Corrupt(FORMAT.to_owned())),
    }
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
    fn of(record: &TaskRecord, added: BTreeSet<String>) -> Self {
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
            registrations: record.registrations.clone(),
            allow_list: record.allow_list,
            left_out: record.left_out.clone(),
            added,
            composer: COMPOSER,
        }
    }

    fn into_record(self, id: TaskId, attributes: &Attributes) -> Result<TaskRecord, DecodeError> {
        let containers = self.containers.into_iter().enumerate().map(|(index, container)| {
            Ok(Container {
                labels: container.read_labels(index, attributes)?,
                name: container.name,
                running: container.running,
                has_health_check: container.check,
                health: container.health,
                ports: container.ports,
            })
        });
        Ok(TaskRecord {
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
            network_mode: self.network_mode,
            ipv4: self.ipv4,
            ipv6: self.ipv6,
            health: self.health,
            containers: containers.collect::<Result<_, _>>()?,
            tags: self.tags,
            registrations: self.registrations,
            allow_list: self.allow_list,
            left_out: self.left_out,
        })
    }
}

impl ContainerBody {
    fn read_labels(&self, index: usize, attributes: &Attributes) -> Result<Labels, DecodeError> {
        let (packed, prefix) = (packed_key(index), plain_prefix(&self.name));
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Text that compresses badly.
    fn noise(seed: u32, length: u32) -> String {
        let letter = |n: u32| crc32fast::hash(format!("{seed} {n}").as_bytes()) % 26;
        (0..length).map(|n| char::from(b'a' + letter(n) as u8)).collect()
    }

    fn task(id: u32, labels: impl IntoIterator<Item = String>) -> TaskRecord {
        let containers = labels.into_iter().zip(0..).map(|(value, n)| Container {
            name: format!("c{n}"),
            labels: [("traefik.note".to_owned(), value)].into(),
            ..Container::default()
        });
        let id = format!("task-{id}").parse().unwrap();
        TaskRecord { containers: containers.collect(), ..TaskRecord::example("api", id) }
    }

    #[test]
    fn labels_that_are_too_large_are_compressed_once_for_a_revision() {
        // Each is too large alone, or only beside the others.
        for length in [10_000, 2000] {
            let (encoder, none) = (Encoder::default(), Attributes::new());
            let labels: Vec<_> = (0..10).map(|seed| noise(seed, length)).collect();
            for id in 0..20 {
                let attributes = encoder.encode(&task(id, labels.clone()), &none, &none).unwrap();
                assert!(decode("a", &attributes).unwrap().unwrap().left_out.labels.len() >= 7);
            }
            assert_eq!(encoder.packer.compressions(), 10);
        }
    }

    #[test]
    fn the_composers_release_goes_before_any_label() {
        let record = task(0, [noise(0, 1500)]);
        let outcomes: BTreeSet<_> = (2500..3800)
            .map(|taken| {
                let base = [("AWS_TAKEN".to_owned(), "x".repeat(taken))].into();
                let attributes = encode(&record, &base, &Attributes::new()).unwrap();
                (decode("task-0", &attributes) == Some(Ok(record.clone())), is_current(&attributes))
            })
            .collect();
        assert_eq!(outcomes, [(true, true), (true, false), (false, true)].into());
    }
}
