//! The state of one key during a reconcile, and the report of how it went.

use std::collections::BTreeMap;

use jiff::Timestamp;
use model::{Owner, TaskId};

use super::observe::Observed;
use super::plan::Plan;
use super::request::{Key, Request};
use super::stored::{Index, Stored};
use crate::failure::Failure;
use crate::sweep::Change;

/// One request, with what has been read for it so far.
pub(super) struct Work {
    pub request: Request,
    pub stored: Stored,
    /// Whether ECS must be asked. If not, the request only checks that its writes are visible.
    pub needs_ecs: bool,
    pub observed: Observed,
}

/// How one reconcile went.
#[derive(Debug)]
pub(crate) struct Report {
    pub key: Key,
    /// The owner and the creation time of each task that the reconcile knew of.
    pub tasks: BTreeMap<TaskId, (Owner, Timestamp)>,
    pub changes: Vec<Change>,
    /// What failed, each with its task, or with `None` for the service.
    pub failures: Vec<(Option<TaskId>, Failure)>,
    /// Changes that are still missing although no call failed. Only the sweep reports them.
    pub unfinished: Vec<(Option<TaskId>, Failure)>,
    /// Why the service is served with incomplete data, such as outdated weights.
    pub degradation: Option<Failure>,
    /// Whether a write became visible.
    pub has_progressed: bool,
    /// Whether a further change was left out, because another must be visible first.
    pub is_partial: bool,
    /// Why work remains with no requeue queued for it. SQS must then redeliver the message.
    pub dropped: Option<Failure>,
}

impl Work {
    pub fn from_index(request: Request, index: &Index) -> Self {
        let service = request.key.service().map(|service| Ok(index.service_entry(&service)));
        let mut stored = Stored { service, ..Stored::default() };
        index.fill(&request, &mut stored);
        Self { request, stored, needs_ecs: true, observed: Observed::default() }
    }

    /// A request whose reads ran past the deadline. Its plan will only be to try again.
    pub fn out_of_time(request: Request) -> Self {
        let stored = Stored {
            unread: request
                .hints
                .keys()
                .map(|task| (task.clone(), Failure::out_of_time()))
                .collect(),
            service: Some(Err(Failure::out_of_time())),
            ..Stored::default()
        };
        Self { request, stored, needs_ecs: false, observed: Observed::default() }
    }

    /// Whether a stopped task still has a record, and so may still get requests.
    pub fn has_urgent_stop(&self) -> bool {
        self.request.hints.iter().any(|(task, hint)| hint.stopped && self.stored.holds(task))
    }

    /// Whether the service has a service record, or should have one because the request carries
    /// weights.
    pub fn has_service_record(&self) -> bool {
        self.stored.service_entry().is_some() || self.request.weights.is_some()
    }

    pub fn has_had_weights(&self) -> bool {
        let stored = self.stored.service_record().and_then(|it| it.traffic);
        stored.iter().chain(&self.request.weights).any(|it| !it.weights.is_empty())
            || self.stored.records().any(|it| it.needs_weight)
    }

    /// Whether nothing stored defines the service's routers: no task that may get traffic has a
    /// record, and the service record does not hold the last task's labels.
    pub fn may_have_lost_its_labels(&self) -> bool {
        let service = self.stored.service_record();
        let traffic = service.as_ref().and_then(|it| it.traffic.as_ref());
        let last_task = service.as_ref().and_then(|it| it.last_task.as_ref());
        self.request.key.service_name().is_some()
            && self.stored.has_all_records
            && last_task.is_none_or(|it| it.is_scaled_to_zero)
            && !self.stored.records().any(|record| traffic.is_none_or(|it| it.admits(record)))
    }

    /// The report of `plan`, before it is carried out.
    pub fn report(&self, plan: &Plan) -> Report {
        let key = &self.request.key;
        let mut tasks = BTreeMap::new();
        for (task, hint) in &self.request.hints {
            let owner = key.service().unwrap_or_else(|| Owner::new(&key.cluster, ""));
            tasks.insert(task.clone(), (owner, hint.created_at));
        }
        for (task, observation) in &self.observed.tasks {
            if let Some(group) = &observation.group {
                tasks.insert(
                    task.clone(),
                    (Owner::new(&key.cluster, group), observation.created_at),
                );
            }
        }
        let changes = plan.removals.iter().chain(&plan.puts).map(|change| Change {
            action: change.action(),
            owner: tasks.get(&change.task).map_or(key.to_string(), |(owner, _)| owner.to_string()),
            task: change.task.clone(),
            cloud_map_service: change.cloud_map_service.clone(),
        });
        let unrecorded = plan.unrecorded.iter().cloned();
        Report {
            key: key.clone(),
            changes: changes.collect(),
            tasks,
            failures: plan.failures.clone(),
            unfinished: unrecorded.map(|(task, cause)| (Some(task), cause)).collect(),
            degradation: plan.degradation.clone(),
            has_progressed: false,
            is_partial: plan.is_partial,
            dropped: plan.given_up.clone(),
        }
    }
}
