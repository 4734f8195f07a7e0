//! Removes a leftover record of a stopped task before a new task with its address is recorded.

use std::collections::BTreeSet;

use futures::future::join_all;
use shared::placement::Scope;

use super::observe::Described;
use super::request::{Hint, Key, Request};
use super::task_state::TaskState;
use super::{Batch, Reconciler, Work};
use crate::ecs::Lifecycle;

impl Reconciler {
    /// If a stop event was lost, the stopped task's record may have a new task's address, and send
    /// it another service's requests. This reconciles the stopped task first. It asks ECS whether
    /// that task has stopped, because two running tasks can share their host's address.
    pub(super) async fn free_addresses(&self, works: &[Work], batch: Batch<'_>) {
        let mut addresses = BTreeSet::new();
        for work in works {
            for (task, observation) in &work.observed.tasks {
                if let TaskState::Running(running) = &observation.state
                    && !work.stored.holds(task)
                    && work.stored.full_cloud_map_services.is_empty()
                {
                    addresses.extend(running.record.address());
                }
            }
        }
        let reads = addresses.into_iter().map(|it| self.try_read(Scope::Address(it)));
        let entries = join_all(reads).await.into_iter().flatten().flatten();
        let mut holders: Vec<_> = entries.filter_map(|entry| entry.record()?.ok()).collect();
        holders.retain(|holder| {
            !works.iter().any(|work| work.observed.tasks.contains_key(&holder.id))
        });

        let mut described = Described::new();
        for cluster in BTreeSet::from_iter(holders.iter().map(|it| it.cluster.clone())) {
            let tasks: Vec<_> =
                holders.iter().filter(|it| it.cluster == cluster).map(|it| it.id.clone()).collect();
            self.describe(&cluster, &tasks, &mut described).await;
        }
        let mut requests = Vec::new();
        for holder in holders {
            let Some(Ok(task)) = described.get(&holder.id) else { continue };
            if task.as_ref().is_none_or(|task| task.lifecycle != Lifecycle::Running) {
                let hint = Hint::new(holder.version, holder.created_at);
                requests.push(Request::for_task(
                    Key::of_record(&holder),
                    holder.id,
                    hint,
                    self.clock.now(),
                ));
            }
        }
        let described = Some(&described);
        self.reconcile(
            requests,
            Batch { waits_until_visible: true, checks_addresses: false, described, ..batch },
        )
        .await;
    }
}
