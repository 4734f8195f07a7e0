//! `stored/format-2.json` has one instance of each kind that format 2 adds. Never change it.

use std::collections::BTreeMap;

use model::codec::{self, Attributes};
use model::{Container, Labels, LastTask, ServiceRecord, TaskRecord, Traffic};

fn task() -> TaskRecord {
    let labels = Labels::from([
        ("traefik.http.routers.api.rule".to_owned(), "Host(`api.example`)".to_owned()),
        ("traefik.http.middlewares.auth.basicauth.users".to_owned(), "ann:x".to_owned()),
    ]);
    let name = "app".to_owned();
    TaskRecord {
        needs_weight: true,
        started_by: Some("ecs-svc/1".to_owned()),
        containers: vec![Container {
            name,
            running: true,
            labels: labels.into(),
            ..Container::default()
        }],
        ..TaskRecord::example("api", "abc".parse().expect("an id"))
    }
}

fn services() -> [(&'static str, ServiceRecord); 4] {
    let read_at = "2026-01-02T03:04:05Z".parse().expect("a time");
    let empty = ServiceRecord { owner: task().owner(), traffic: None, last_task: None };
    let canary = Traffic {
        read_at,
        weights: [("ecs-svc/1".to_owned(), 900), ("ecs-svc/2".to_owned(), 100)].into(),
        is_open: true,
        stage: Some("PRODUCTION_TRAFFIC_SHIFT".to_owned()),
        ..Traffic::default()
    };
    let rollback =
        Traffic { read_at, restored: Some("ecs-svc/1".to_owned()), ..Traffic::default() };
    let last_task = LastTask::of(&task(), read_at);
    let guards = last_task.as_ref().and_then(LastTask::scaled_to_zero);
    [
        ("in a canary", ServiceRecord { traffic: Some(canary), ..empty.clone() }),
        ("rolled back", ServiceRecord { traffic: Some(rollback), ..empty.clone() }),
        ("with no task", ServiceRecord { last_task, ..empty.clone() }),
        ("scaled to zero", ServiceRecord { last_task: guards, ..empty }),
    ]
}

fn samples() -> BTreeMap<String, Attributes> {
    serde_json::from_str(include_str!("stored/format-2.json")).expect("JSON")
}

#[test]
fn a_task_that_needs_a_weight_opens_whole() {
    assert_eq!(codec::decode("abc", &samples()["a task that needs a weight"]), Some(Ok(task())));
}

#[test]
fn each_kind_of_service_record_opens_whole_under_its_id() {
    for (kind, record) in services() {
        let stored = &samples()[&format!("a service {kind}")];
        assert_eq!(
            codec::service::decode("service.91b7c9b7311a8cd2e193ec11873dd4f6d990af7b", stored),
            Ok(record),
            "{kind}"
        );
    }
}

#[test]
fn a_lost_or_cut_attribute_never_reads_as_another_service_record() {
    for (kind, record) in services() {
        let id = codec::service::id_of(&record.owner);
        let whole = codec::service::encode(&record);
        for (key, value) in &whole {
            let mut lost = whole.clone();
            lost.remove(key);
            let mut cut = whole.clone();
            cut.insert(key.clone(), value[..value.len() / 2].to_owned());
            for read in [lost, cut].map(|it| codec::service::decode(&id, &it)).into_iter().flatten()
            {
                assert_eq!(read, record, "{kind}: {key}");
            }
        }
    }
}
