//! Any labels round-trip exactly or are said to be left out, and every stored format still opens.

use std::collections::BTreeMap;

use cloudmap_sd_shared::{Layout, Marker, ServiceWeights, SweepSummary};
use model::codec::{self, Attributes, DecodeError};
use model::{Container, Labels, LeftOut, TaskRecord};
use model::{Problem, Reason};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn labels() -> impl Strategy<Value = Labels> {
    let key = prop_oneof![4 => "traefik\\.[a-z.:]{0,30}", 2 => "cloudmap\\.[A-Za-z_]{0,6}", 1 => "(?s).{0,8}", 1 => "k{250,260}"];
    let value = prop_oneof![8 => "[ -~]{0,40}", 2 => "(?s).{0,20}", 1 => "[!-~]{1020,1030}"];
    prop_oneof![4 => btree_map(key.clone(), value.clone(), 0..5), 1 => btree_map(key, value, 0..40)]
}

fn record(containers: Vec<Labels>, tags: Labels) -> TaskRecord {
    let containers = containers.into_iter().enumerate();
    let containers = containers.map(|(n, labels)| Container {
        name: format!("c{n}"),
        labels: labels.into(),
        ..Container::default()
    });
    TaskRecord {
        containers: containers.collect(),
        tags,
        ..TaskRecord::example("api", "abc".parse().expect("an id"))
    }
}

/// Cloud Map's limits, written again from its documentation.
fn assert_storable(attributes: &Attributes) {
    assert!(attributes.keys().filter(|key| !key.starts_with("AWS_")).count() <= 30);
    assert!(attributes.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() <= 5000);
    for (key, value) in attributes {
        assert!(
            (1..=255).contains(&key.len()) && key.chars().all(|c| matches!(c, '!'..='~')),
            "{key:?}"
        );
        assert!(
            value.len() <= 1024 && value.chars().all(|c| matches!(c, ' '..='~' | '\t')),
            "{value:?}"
        );
        assert!(!value.starts_with([' ', '\t']), "{value:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn labels_round_trip_exactly_or_are_left_out_and_said_to_be(
        containers in vec(labels(), 0..4),
        tags in prop_oneof![Just(Labels::new()), labels()],
        of_ecs in btree_map("[A-Z]{1,2}", "[a-z]{0,100}", 0..10),
    ) {
        let mut expected = record(containers, tags);
        let attributes = codec::encode(&expected, &of_ecs, &Attributes::new()).expect("the identity fits");
        assert_storable(&attributes);
        prop_assert_eq!(&codec::strip(&attributes), &of_ecs);

        let read = codec::decode("abc", &attributes).expect("a record").expect("a sound one");
        expected.left_out = read.left_out.clone();
        let dropped = expected.containers.iter_mut().filter(|it| read.left_out.labels.contains(&it.name));
        for container in dropped {
        let kept = &read.containers.iter().find(|it| it.name == container.name).expect("it stays").labels;
        let mut labels = Labels::clone(&container.labels);
        labels.retain(|_, _| !kept.is_empty());
        for (_, value) in labels.iter_mut().filter(|(key, _)| kept[*key] == LeftOut::VALUE) {
        *value = LeftOut::VALUE.to_owned();
        }
        container.labels = labels.into();
        }
        expected.tags.retain(|_, _| !read.left_out.tags);
        prop_assert_eq!(read, expected);
    }

    #[test]
    fn a_lost_or_cut_attribute_never_reads_as_other_labels(labels in labels(), index: prop::sample::Index, cut: bool) {
        let mut attributes = codec::encode(&record(vec![labels], Labels::new()), &Attributes::new(), &Attributes::new()).expect("it fits");
        let whole = codec::decode("abc", &attributes);
        let key = index.get(&Vec::from_iter(attributes.keys())).to_string();
        match attributes.remove(&key) {
            Some(value) if cut && key.starts_with("CLOUDMAP_SD_") => drop(attributes.insert(key, value[..value.len() / 2].to_owned())),
            _ => {}
        }
        let damaged = codec::decode("abc", &attributes);
        prop_assert!(damaged == whole || matches!(damaged, None | Some(Err(DecodeError::Corrupt(_)))));
    }
}

#[test]
fn short_ascii_labels_stay_readable_beside_packed_ones() {
    let one = |key: &str, value: &str| Labels::from([(key.to_owned(), value.to_owned())]);
    let record =
        record(vec![one("cloudmap.team", "shop"), one("traefik.note", "é")], Labels::new());
    let attributes =
        codec::encode(&record, &Attributes::new(), &Attributes::new()).expect("it fits");
    assert_eq!(
        [
            &attributes["label:c0:cloudmap.team"],
            &attributes["team"],
            &attributes["ECS_SERVICE_NAME"]
        ],
        ["shop", "shop", "api"]
    );
    assert!(attributes["CLOUDMAP_SD_LABELS_1"].starts_with("z:"));
}

/// `stored/format-<n>.json` holds instances as a release wrote them, and `.txt` what they mean.
/// Never change a sample. A new field adds its default to the `.txt`.
#[test]
fn format_1_opens_whole() {
    let stored: BTreeMap<String, Attributes> =
        serde_json::from_str(include_str!("stored/format-1.json")).expect("JSON");
    let opened = stored.iter().map(|(id, attributes)| match id.as_str() {
        Marker::ID => format!("{:?}\n", Marker::decode(attributes).expect("a marker")),
        _ => format!(
            "{:?}\n",
            codec::decode(id, attributes).expect("a record").expect("a sound one")
        ),
    });
    assert_eq!(opened.collect::<String>(), include_str!("stored/format-1.txt"));
}

#[test]
fn stored_weights_open_beside_its_record() {
    let stored: Attributes =
        serde_json::from_str(include_str!("stored/format-1-traffic.json")).expect("JSON");
    let record = codec::decode("abc", &stored).expect("a record").expect("a sound one");
    let traffic = codec::decode_traffic(&stored).expect("a reading");
    assert_eq!(traffic.weight_of(record.deployment_id()), Some(100));
    assert_eq!(serde_json::to_string(&traffic).expect("JSON"), stored["CLOUDMAP_SD_TRAFFIC"]);
}

#[test]
fn the_shares_beside_a_marker_open_and_give_way_to_its_failures() {
    let stored = r#"{"unswept":[],"obstacles":[],"previous":null,"shares":[{"cluster":"arn:aws:ecs:us-east-1:123456789012:cluster/shop","service":"api","traffic":{"read_at":"2026-01-01T00:00:00Z","shares":{"ecs-svc/1":1000},"is_open":false}}]}"#;
    let layout = Layout { placement: "catalog".into(), shards: 4 };
    let mut attributes = Marker::unfinished(layout.clone()).encode();
    attributes.insert("CLOUDMAP_SD_COVERAGE".into(), stored.into());
    let mut coverage = Marker::decode(&attributes).expect("a marker").coverage;
    let one = coverage.weights[0].clone();
    assert_eq!((&*one.service, one.traffic.weight_of(Some("ecs-svc/1"))), ("api", Some(1000)));

    let unlike = |n: u128| format!("{:x}", n.wrapping_mul(0x9e3779b97f4a7c15_f39cc0605cedc835));
    coverage.weights.extend((1..300).map(|n| ServiceWeights { service: unlike(n), ..one.clone() }));
    let failures = vec![Problem::new(Reason::RecordFailed, "a message"); 20];
    let sweep = Some(SweepSummary { failures, ..Default::default() });
    let marker = Marker { layout, sweep, coverage: coverage.clone() };
    let attributes = marker.encode();
    assert_storable(&attributes);
    let read = Marker::decode(&attributes).expect("a marker");
    assert_eq!((read.layout, read.sweep), (marker.layout, marker.sweep));
    let kept = read.coverage.weights;
    assert!((1..300).contains(&kept.len()) && coverage.weights.starts_with(&kept));
}

#[test]
fn a_reason_from_a_later_release_does_not_spoil_the_marker() {
    let problem: Problem =
        serde_json::from_str(r#"{"reason": "new_code", "message": "m", "new": 1}"#)
            .expect("a problem");
    assert_eq!(problem.reason, Reason::RecordFailed);
}
