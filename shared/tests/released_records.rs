//! `stored/format-1-kinds.json` has one instance of each kind that the annotator of 0.1.0 wrote to
//! the simulator. Never change it.

use std::collections::BTreeMap;

use cloudmap_sd_shared::Marker;
use model::codec::{self, Attributes};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
struct Instance {
    id: String,
    attributes: Attributes,
}

fn samples() -> BTreeMap<String, Instance> {
    serde_json::from_str(include_str!("stored/format-1-kinds.json")).expect("JSON")
}

/// Asserts that `written` has each field of the JSON that `stored` has under `key`.
fn assert_keeps(kind: &str, key: &str, stored: &Attributes, written: &Value) {
    let stored: BTreeMap<String, Value> = codec::get_json(stored, key).expect("an object");
    // These two say how the record was written, and nothing about its task.
    for (field, value) in stored.iter().filter(|it| !["added", "composer"].contains(&&**it.0)) {
        assert_eq!(&written[field], value, "{kind}: {field} of {key}");
    }
}

#[test]
fn each_kind_of_task_record_opens_whole() {
    let mut samples = samples();
    samples.retain(|_, it| it.id != Marker::ID);
    assert_eq!(samples.len(), 10);
    for (kind, Instance { id, attributes }) in &samples {
        let record = codec::decode(id, attributes).expect(kind).expect(kind);
        let again = codec::encode(&record, &codec::strip(attributes), &[].into()).expect(kind);
        let task = codec::get_json(&again, "CLOUDMAP_SD_TASK").expect(kind);
        assert_keeps(kind, "CLOUDMAP_SD_TASK", attributes, &task);

        let labels = &record.containers[0].labels;
        let plain = attributes.iter().filter_map(|(key, value)| {
            Some((key.strip_prefix("label:app:")?.to_owned(), value.clone()))
        });
        let stored = codec::get_json(attributes, "CLOUDMAP_SD_LABELS_0").unwrap_or(plain.collect());
        assert_eq!(**labels, stored, "{kind}");
        assert_eq!(labels.is_empty(), kind.ends_with("labels left out"), "{kind}");

        if kind.ends_with("in a canary") {
            let traffic = json!(codec::decode_traffic(attributes));
            assert_keeps(kind, "CLOUDMAP_SD_TRAFFIC", attributes, &traffic);
        }
    }
}

#[test]
fn each_kind_of_marker_opens_whole() {
    let mut samples = samples();
    samples.retain(|_, it| it.id == Marker::ID);
    assert_eq!(samples.len(), 3);
    for (kind, Instance { attributes, .. }) in &samples {
        let marker = Marker::decode(attributes).expect(kind);
        assert_keeps(kind, "CLOUDMAP_SD_SWEEP", attributes, &json!(marker));
        assert_keeps(kind, "CLOUDMAP_SD_COVERAGE", attributes, &json!(marker.coverage));
    }
}
