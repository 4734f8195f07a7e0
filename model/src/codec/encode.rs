//! Fits a record into the attributes of one instance.

use std::cmp::Reverse;

use super::attributes::{
    Attributes, MAX_CUSTOM, MAX_TOTAL, fit, is_valid_key, is_valid_value, label_attributes,
};
use super::body::{Body, COMPOSER, TASK, packed_key, plain_prefix};
use super::format::{FIRST_VERSION, FORMAT, MAJOR_VERSION};
use super::packing::{LabelPacker, put_json, put_split};
use crate::allow_list::strip_prefix;
use crate::container::{Container, Labels};
use crate::problem::Problem;
use crate::reason::Reason;
use crate::record::{LeftOut, TaskRecord};

/// Only values longer than this are left out. Dropping a shorter one would gain too little.
const LONG_VALUE: usize = 500;

/// The plain attribute that holds the cluster's name.
pub const CLUSTER_NAME: &str = "ECS_CLUSTER_NAME";
/// The plain attribute that holds the ECS service's name.
pub const SERVICE_NAME: &str = "ECS_SERVICE_NAME";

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
    /// Adds `record` to `base`, the attributes that are not ours to change. Also adds the `extra`
    /// plain attributes that `base` lacks.
    ///
    /// If the record does not fit, these are given up in order:
    ///
    /// 1. readability, by compressing the labels;
    /// 2. the `composer` version;
    /// 3. `cloudmap.<key>` attributes;
    /// 4. tags;
    /// 5. the values of long Traefik labels;
    /// 6. all labels of a container, the largest first.
    ///
    /// The record's `left_out` says which of the last four it lost.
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
                if !record.tags.is_empty() || !record.service_tags.is_empty() {
                    let mut untagged = record.clone();
                    untagged.tags.clear();
                    untagged.service_tags.clear();
                    untagged.left_out.tags = true;
                    if let Some(attributes) = self.first_fit(&untagged, base, extra) {
                        return Ok(attributes);
                    }
                }
            }
            let labelled = record.containers.iter_mut().filter(|it| !it.labels.is_empty());
            let largest =
                labelled.max_by_key(|it| self.packer.pack(&it.labels).len()).ok_or(TooLarge)?;
            largest.labels = without_longest_value(&largest.labels).unwrap_or_default().into();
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
        let (mut wanted, _) = label_attributes(record);
        let asked = wanted.len();
        wanted.retain(|key, _| !base.contains_key(key));

        let mut largest_first: Vec<usize> = (0..record.containers.len()).collect();
        largest_first.sort_by_key(|&index| Reverse(record.containers[index].labels.len()));

        let attempt = |Form { attributes, packed, composer }: Form| {
            let mut plain = identity(record);
            plain.extend(extra.clone());
            plain.extend(attributes.clone());
            plain.retain(|key, value| !base.contains_key(key) && is_valid_value(value));
            let mut body = Body::of(record, plain.keys().cloned().collect(), composer);
            body.left_out.attributes |= attributes.len() < asked;

            let mut all = base.clone();
            all.extend(plain);
            let version = if record.needs_weight { MAJOR_VERSION } else { FIRST_VERSION };
            all.insert(FORMAT.to_owned(), version.to_string());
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
            // If it does not fit even with no attributes, skip trying each number of them.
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

/// Replaces the longest value of a Traefik label with a placeholder; `None` if none is long. Rules
/// are replaced last, because a router without its rule cannot even answer 503.
fn without_longest_value(labels: &Labels) -> Option<Labels> {
    let is_long = |(key, value): &(&String, &String)| {
        value.len() > LONG_VALUE && strip_prefix(key, "traefik.").is_some()
    };
    let long = labels.iter().filter(is_long);
    let (key, _) =
        long.max_by_key(|(key, value)| (!key.to_lowercase().ends_with(".rule"), value.len()))?;
    let mut labels = labels.clone();
    labels.insert(key.clone(), LeftOut::VALUE.to_owned());
    Some(labels)
}

/// The task's identity, under the attribute names that ECS uses, so that anyone's
/// `DiscoverInstances` query can filter by them.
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::super::body::{decode, is_current};
    use super::*;

    /// Text that compresses badly.
    fn noise(seed: u32, length: u32) -> String {
        let letter = |n: u32| crc32fast::hash(format!("{seed} {n}").as_bytes()) % 26;
        (0..length).map(|n| char::from(b'a' + letter(n) as u8)).collect()
    }

    fn task(id: u32, labels: impl IntoIterator<Item = String>) -> TaskRecord {
        let containers = labels.into_iter().zip(0..).map(|(value, n)| Container {
            name: format!("c{n}"),
            labels: Labels::from([("traefik.note".to_owned(), value)]).into(),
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
            // Each container's labels are compressed once in full, and once more if a value was
            // dropped.
            assert!((10..=20).contains(&encoder.packer.compressions()));
        }
    }

    #[test]
    fn the_need_for_a_weight_takes_no_room() {
        let plain = task(0, [noise(0, 1500)]);
        let weighted = TaskRecord { needs_weight: true, ..plain.clone() };
        for taken in (2500..3800).step_by(10) {
            let base = [("AWS_TAKEN".to_owned(), "x".repeat(taken))].into();
            let stored = |record| {
                let attributes = encode(record, &base, &Attributes::new()).unwrap();
                decode("task-0", &attributes).unwrap().unwrap()
            };
            assert_eq!(stored(&weighted), TaskRecord { needs_weight: true, ..stored(&plain) });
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
