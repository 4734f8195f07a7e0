//! Any attributes decode to an error or to a record, and such a record survives being stored again.
//!
//! An input is lines of `key=value`.

#![no_main]

use model::codec::{self, Attributes};

libfuzzer_sys::fuzz_target!(|input: &str| {
    let pairs = input.lines().filter_map(|line| line.split_once('='));
    let attributes: Attributes = pairs.map(|(key, value)| (key.into(), value.into())).collect();
    let _ = (codec::decode_traffic(&attributes), codec::strip(&attributes));

    let Some(Ok(record)) = codec::decode("a", &attributes) else { return };
    let Ok(stored) = codec::encode(&record, &Attributes::new(), &Attributes::new()) else { return };
    assert!(codec::fit(&stored));
    let mut again = codec::decode("a", &stored).unwrap().unwrap();
    again.left_out.attributes = record.left_out.attributes;
    if again.left_out == record.left_out
        && record.left_out.labels.is_empty()
        && !again.left_out.tags
    {
        assert_eq!(again, record);
    }

    let service = model::ServiceRecord {
        owner: record.owner(),
        traffic: codec::decode_traffic(&attributes),
        last_task: model::LastTask::of(&record, record.created_at),
    };
    let id = codec::service::id_of(&service.owner);
    let _ = codec::service::decode(&id, &attributes);
    let _ = codec::service::decode(&id, &codec::service::encode(&service));
});
