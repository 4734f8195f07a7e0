//! Fleets that are written straight into Cloud Map, which is far quicker than a first sweep.

use std::net::Ipv4Addr;

use cloudmap_sd_tests::Stack;
use model::codec::{Attributes, Encoder};
use model::{Labels, Owner, TaskRecord};
use shared::settings::PlacementKind::Catalog;
use shared::settings::Variable;
use simulator::{Conditions, Simulator};

use crate::fleet::{TASKS_PER_SERVICE, service_name, start_tasks};

const SHARDS: usize = 16;

/// A stack with 16 shards, after its first sweep.
pub struct Filled {
    pub stack: Stack,
    /// A record that the annotator wrote. The others are copies of it.
    model: TaskRecord,
    encoder: Encoder,
    tasks: usize,
}

impl Filled {
    /// It starts with one usual service.
    pub async fn new(aws: Simulator) -> Self {
        aws.set_conditions(|it| {
            *it = Conditions { namespace_quota: 20_000, ..Conditions::default() }
        });
        start_tasks(&aws, 0..TASKS_PER_SERVICE);
        let settings = [(Variable::Shards, "16"), (Variable::Token, "token")];
        let stack = Stack::deploy(aws, Catalog, &settings);
        stack.sweep().await;
        stack.settle().await;
        let snapshot = stack.annotator.store().snapshot().await.expect("a read");
        let model = snapshot.records.iter().next().expect("a record").clone();
        Self { stack, model, encoder: Encoder::default(), tasks: TASKS_PER_SERVICE }
    }

    /// A fleet like that of the other sections. `prefix` keeps its names apart from another's.
    pub async fn usual(aws: Simulator, prefix: &str, tasks: usize) -> Self {
        let mut filled = Self::new(aws).await;
        let (labels, first) = (filled.model.containers[0].labels.clone(), service_name(0));
        for index in 1..tasks / TASKS_PER_SERVICE {
            let name = format!("{prefix}{}", service_name(index));
            let renamed = |text: &String| text.replace(&first, &name);
            let labels = labels.iter().map(|(key, value)| (renamed(key), renamed(value)));
            filled.add(&name, labels.collect(), TASKS_PER_SERVICE);
        }
        filled
    }

    /// Adds a service with these labels.
    pub fn add(&mut self, name: &str, labels: Labels, tasks: usize) {
        let mut record = self.model.clone();
        record.group = Owner::group_of(name);
        record.family = name.to_owned();
        record.containers[0].labels = labels.into();
        for _ in 0..tasks {
            self.tasks += 1;
            record.id = format!("{:032x}", self.tasks).parse().expect("an id");
            record.ipv4 = Some(Ipv4Addr::from_bits(0x7f40_0000 + self.tasks as u32));
            let none = Attributes::new();
            let attributes = self.encoder.encode(&record, &none, &none).expect("a record");
            let shard = format!("tasks-{}", self.tasks % SHARDS);
            self.stack.aws.put_instance(
                "cloudmap-sd",
                &shard,
                record.id.as_str(),
                Some(attributes),
            );
        }
    }
}

/// `traefik.enable`, and each of `pairs` under `traefik.http.`.
pub fn routed(pairs: impl IntoIterator<Item = (String, String)>) -> Labels {
    let labels = pairs.into_iter().map(|(key, value)| (format!("traefik.http.{key}"), value));
    labels.chain([("traefik.enable".to_owned(), "true".to_owned())]).collect()
}
