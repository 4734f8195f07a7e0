//! The settings to paste, and the counts that decide the bill and the quota.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::Serialize;
use shared::Snapshot;

use crate::report::{Bill, Text, Tone, count};

/// The most tasks that 4 shards are safe for.
const FOR_FOUR_SHARDS: usize = 3400;
/// Cloud Map's default quota of instances in a namespace.
const DEFAULT_QUOTA: usize = 2000;

#[derive(Serialize)]
pub struct NextSteps {
    traefik: Option<Snippet>,
    prometheus: Option<Snippet>,
    catalog: Catalog,
    in_place: InPlace,
}

#[derive(Serialize)]
struct Snippet {
    url: String,
    settings: String,
}

#[derive(Serialize)]
struct Catalog {
    /// One for each task, and one for the marker.
    instances: usize,
    /// A poll makes a call for each.
    shards: usize,
    bill: Bill,
}

#[derive(Serialize)]
struct InPlace {
    covered_tasks: usize,
    uncovered_tasks: usize,
    /// The Cloud Map services of the tasks with labels. A poll also reads the other services in
    /// their namespaces.
    cloud_map_services: usize,
    namespaces: BTreeSet<String>,
    bill: Bill,
}

impl NextSteps {
    pub fn new(
        [traefik, prometheus]: [Option<String>; 2],
        is_traefik_2: bool,
        snapshot: &Snapshot,
    ) -> Self {
        let traefik = traefik.map(|url| {
            let access = if is_traefik_2 {
                url.replacen("://", "://traefik:TOKEN@", 1)
            } else {
                format!("{url}\n    headers:\n      Authorization: Bearer TOKEN")
            };
            Snippet { url, settings: format!("providers:\n  http:\n    endpoint: {access}") }
        });
        let prometheus = prometheus.map(|url| {
            let settings = format!(
                "http_sd_configs:\n  - url: {url}\n    authorization:\n      type: Bearer\n      \
                 credentials_file: /etc/prometheus/cloudmap-sd-token"
            );
            Snippet { url, settings }
        });
        // A source has a bill and a quota of its own.
        let own =
            || snapshot.records.iter().filter(|it| snapshot.home.source_of(&it.cluster).is_none());
        let tasks = own().count();
        let registrations = || own().flat_map(|it| &it.registrations);
        let covered_tasks = own().filter(|it| !it.registrations.is_empty()).count();
        let shards = if tasks > FOR_FOUR_SHARDS { 16 } else { 4 };
        let cloud_map_services = BTreeSet::from_iter(registrations().map(|it| &it.arn)).len();
        Self {
            traefik,
            prometheus,
            catalog: Catalog {
                instances: tasks + 1,
                shards,
                bill: Bill::of_instances(tasks + 1, shards).with_churn(own(), Timestamp::now()),
            },
            in_place: InPlace {
                covered_tasks,
                uncovered_tasks: tasks - covered_tasks,
                cloud_map_services,
                bill: Bill::of_instances(1, cloud_map_services + 1),
                namespaces: registrations().map(|it| it.namespace.clone()).collect(),
            },
        }
    }

    pub fn write(&self, text: &mut Text) {
        for (place, snippet) in [
            ("Traefik's static configuration, in place of providers.ecs", &self.traefik),
            ("Prometheus's job, in place of its discovery", &self.prometheus),
        ] {
            let Some(snippet) = snippet else { continue };
            text.heading(&format!("For {place}"));
            snippet.settings.lines().for_each(|line| text.line(line));
        }
        let Catalog { instances, shards, bill } = &self.catalog;
        let in_place = &self.in_place;
        text.heading("The quota, and the bill at list prices");
        let row = format!(
            "{}, of {DEFAULT_QUOTA} unless the quota is raised; Shards={shards}, and as many calls a poll",
            count(*instances, "instance")
        );
        text.row(Tone::Plain, "catalog", &row);
        bill.write(text);
        let row = format!(
            "covers {} and misses {}; at least {} a poll, in the namespaces {:?}",
            count(in_place.covered_tasks, "task"),
            in_place.uncovered_tasks,
            count(in_place.cloud_map_services + 1, "call"),
            Vec::from_iter(&in_place.namespaces)
        );
        text.row(Tone::Plain, "in-place", &row);
        in_place.bill.write(text);
    }
}
