//! Carries a plan out. It adds first, waits briefly until that shows, and then removes.

use std::time::Duration;

use futures::future::join_all;
use model::TaskId;
use model::codec::Attributes;
use shared::Entry;
use shared::aws::Pacer;
use shared::placement::{Site, Step, digest};
use tokio::time::{Instant, timeout_at};

use super::plan::{Plan, ServiceChange, TaskChange};
use super::room::Need;
use super::{Batch, Lane, Reconciler, Report};
use crate::failure::{Failure, Part};
use crate::timing::{OPERATION_TIMEOUT, poll_until};

/// The most that a removal waits for the additions before it.
const ADDITIONS_TIMEOUT: Duration = Duration::from_millis(2500);

/// Cloud Map is reported to allow an account 50 registrations and 50 deregistrations a second, and
/// ECS's own count too. Each of the two queues has two workers. A worker makes its queue's usual kind
/// of write at this rate and the other kind at the next, so together they leave ECS half.
pub(super) const USUAL_WRITES_PER_SECOND: u32 = 10;
const OTHER_WRITES_PER_SECOND: u32 = 2;
/// The account's buckets hold 100. This makes up for the time between two batches of writes.
pub(super) const USUAL_BURST: u32 = 24;
const OTHER_BURST: u32 = 10;

/// One worker's pace of each kind of write, for the messages of one queue.
pub(super) struct Pace {
    registrations: Pacer,
    removals: Pacer,
}

impl Pace {
    pub fn of(lane: Lane) -> Self {
        let usual = Pacer::new(USUAL_WRITES_PER_SECOND, USUAL_BURST);
        let other = Pacer::new(OTHER_WRITES_PER_SECOND, OTHER_BURST);
        match lane {
            Lane::Main => Self { registrations: usual, removals: other },
            Lane::Stops => Self { registrations: other, removals: usual },
        }
    }
}

/// What became of one change.
#[derive(Debug)]
enum Written {
    /// The instance was right already.
    NotNeeded,
    /// Cloud Map has accepted it, and nobody waited for more.
    Accepted,
    Shown,
    /// It was refused for now, or does not show. The requeue tries again.
    Unseen,
    NoRoom,
    Failed(Failure),
}

impl From<shared::Error> for Written {
    fn from(error: shared::Error) -> Self {
        // Another operation on the instance is under way.
        if error.is("DuplicateRequest") || error.is("ResourceInUse") {
            Self::Unseen
        } else if error.is("ResourceLimitExceeded") {
            Self::NoRoom
        } else {
            Self::Failed(error.into())
        }
    }
}

/// How the changes of one phase are made.
#[derive(Clone, Copy)]
struct Writing<'a> {
    pace: &'a Pace,
    need: Need,
    awaits_effect: bool,
    deadline: Instant,
}

impl Reconciler {
    /// `is_queued` resolves once the plan's requeue is on the queue, or has failed to get there.
    pub(super) async fn apply(
        &self,
        plan: &Plan,
        is_queued: impl Future<Output = bool> + Clone,
        batch: Batch<'_>,
        report: &mut Report,
    ) {
        let removing = Writing {
            pace: self.pace(batch.lane),
            need: Need::of(&report.key),
            awaits_effect: batch.awaits_effect,
            deadline: batch.deadline,
        };
        let mut adding = removing;
        if !plan.removals.is_empty() || batch.lane == Lane::Stops {
            adding.awaits_effect |= !plan.removals.is_empty();
            adding.deadline = batch.deadline.min(Instant::now() + ADDITIONS_TIMEOUT);
        }

        let service = async {
            let need = if plan.removes_last_task { Need::Routers } else { Need::Service };
            let writing = Writing { need, ..adding };
            Some(within(writing, self.change_service(plan.service.as_ref()?, writing)).await)
        };
        let puts = plan.puts.iter().map(|put| {
            let is_queued = is_queued.clone();
            // A record that is written without its requeue could outlive its task.
            within(adding, async move {
                if is_queued.await { self.change_task(put, adding).await } else { Written::Unseen }
            })
        });
        let (service, puts) = futures::join!(service, join_all(puts));

        // A dead server answers 502. With no router at all, a broader one would get the requests.
        let must_wait =
            plan.removes_last_task && matches!(service, Some(Written::Unseen | Written::Failed(_)));
        let removals = plan.removals.iter().map(|removal| async move {
            if must_wait {
                Written::Unseen
            } else {
                within(removing, self.change_task(removal, removing)).await
            }
        });
        let removals = join_all(removals).await;

        if let Some(written) = service {
            self.note(None, &Site::OF_MARKER, written, report);
        }
        let changes = plan.puts.iter().chain(&plan.removals);
        for (change, written) in changes.zip(puts.into_iter().chain(removals)) {
            self.note(Some(&change.task), &change.site, written, report);
        }
    }

    fn note(&self, task: Option<&TaskId>, site: &Site, written: Written, report: &mut Report) {
        match written {
            Written::NotNeeded | Written::Accepted => {}
            Written::Shown => report.has_progressed = true,
            Written::Unseen => report.unfinished.push((task.cloned(), not_shown(site))),
            Written::NoRoom => {
                report.failures.push((task.cloned(), self.store.why_full(site).into()))
            }
            Written::Failed(failure) => report.failures.push((task.cloned(), failure)),
        }
    }

    /// Reads the instance again and plans afresh: the wait for a turn can be seconds, in which
    /// another worker may write it or ECS remove it.
    async fn change_task(&self, change: &TaskChange, writing: Writing<'_>) -> Written {
        let TaskChange { task, site, displaces, .. } = change;
        let need = if displaces.as_ref().is_some_and(|(_, id)| id != task.as_str()) {
            Need::Routers
        } else {
            writing.need
        };
        let is_new = !change.is_recorded && displaces.is_none();
        let lacks_room = || is_new && self.room.is_full(site, need, self.clock.now());
        if change.is_removal {
            writing.pace.removals.turn().await;
        } else if let Err(failure) = self.claim_marker().await {
            return Written::Failed(failure);
        } else {
            writing.pace.registrations.turn().await;
        }
        let entry = match self.read_entry(site, task.as_str()).await {
            Ok(entry) => entry,
            Err(failure) => return Written::Failed(failure),
        };
        let attributes = match change.step(&self.store, entry.as_ref(), self.clock.now()) {
            Step::Register(_) if entry.is_none() && lacks_room() => return Written::NoRoom,
            Step::Register(attributes) => Some(attributes),
            Step::Deregister => None,
            Step::Keep | Step::Wait | Step::Defer | Step::Refuse(_) => return Written::NotNeeded,
        };
        self.write(site, task.as_str(), attributes, displaces.clone(), Writing { need, ..writing })
            .await
    }

    async fn change_service(&self, change: &ServiceChange, writing: Writing<'_>) -> Written {
        let ServiceChange { id, attributes, replaces } = change;
        match attributes {
            Some(_) => writing.pace.registrations.turn().await,
            None => writing.pace.removals.turn().await,
        }
        match self.read_entry(&Site::OF_MARKER, id).await.map(|it| it.as_ref().map(Entry::digest)) {
            Ok(found) if found == attributes.as_ref().map(digest) => Written::NotNeeded,
            // Another worker has written it, and may know more.
            Ok(found) if found != *replaces => Written::Unseen,
            Ok(_) => self.write(&Site::OF_MARKER, id, attributes.clone(), None, writing).await,
            Err(failure) => Written::Failed(failure),
        }
    }

    /// Registers the instance, or with no attributes removes it.
    async fn write(
        &self,
        site: &Site,
        id: &str,
        attributes: Option<Attributes>,
        displaces: Option<(Site, String)>,
        writing: Writing<'_>,
    ) -> Written {
        let expected = attributes.as_ref().map(digest);
        let accepted = match attributes {
            Some(attributes) => self.register(site, id, attributes, writing.need, displaces).await,
            None => self.store.deregister(site, id).await,
        };
        if let Err(error) = accepted {
            // The operation that is under way may be another worker's, and do the same.
            let may_be_done = writing.awaits_effect && error.is("DuplicateRequest");
            if may_be_done && self.await_effect(site, id, expected).await {
                return Written::Shown;
            }
            return error.into();
        }
        if expected.is_some() {
            tracing::info!(instance = id, %site, "wrote the record");
            self.metrics.count("Writes");
        } else {
            tracing::info!(instance = id, %site, "removed the instance");
            self.metrics.count("Removals");
            self.room.note_removal();
        }
        if !writing.awaits_effect {
            Written::Accepted
        } else if self.await_effect(site, id, expected).await {
            Written::Shown
        } else {
            Written::Unseen
        }
    }

    /// If there is no room, something less needed goes, or else the instance that it `displaces`.
    pub(super) async fn register(
        &self,
        site: &Site,
        id: &str,
        attributes: Attributes,
        need: Need,
        displaces: Option<(Site, String)>,
    ) -> Result<(), shared::Error> {
        let refusal = match self.store.register(site, id, attributes.clone()).await {
            Err(error) if error.is("ResourceLimitExceeded") => error,
            result => return result,
        };
        let now = self.clock.now();
        let chosen = self.room.choose(&self.store, site, need, now).await?;
        let Some((other_site, other)) = chosen.or(displaces) else {
            self.room.note_refusal(site, need, now);
            return Err(refusal);
        };
        self.pace(Lane::Main).removals.turn().await;
        self.store.deregister(&other_site, &other).await?;
        tracing::warn!(instance = other, site = %other_site, "removed a record to make room for {id}");
        self.await_effect(&other_site, &other, None).await;
        self.store.register(site, id, attributes).await
    }

    /// Whether the instance comes to have the `expected` digest, or with none to be gone.
    async fn await_effect(&self, site: &Site, id: &str, expected: Option<u32>) -> bool {
        let is_shown = || async {
            let read = self.read_entry(site, id).await;
            read.is_ok_and(|entry| entry.as_ref().map(Entry::digest) == expected)
        };
        poll_until(OPERATION_TIMEOUT, is_shown).await
    }

    /// The bulk read may be stale, and show a record from before its repair.
    pub(crate) async fn remove_unreadable(&self, entry: &Entry) -> Result<(), shared::Error> {
        self.pace(Lane::Main).removals.turn().await;
        let now = self.store.entry(&entry.site, &entry.id).await?;
        if now.is_some_and(|now| now.digest() == entry.digest()) {
            self.store.deregister(&entry.site, &entry.id).await?;
            tracing::warn!(instance = entry.id, site = %entry.site, "removed an unreadable instance");
        }
        Ok(())
    }
}

/// What is not done by the deadline is left to the requeue.
async fn within(writing: Writing<'_>, change: impl Future<Output = Written>) -> Written {
    timeout_at(writing.deadline, Box::pin(change)).await.unwrap_or(Written::Unseen)
}

fn not_shown(site: &Site) -> Failure {
    let message = format!(
        "A change to its instance in {site} has not taken effect. If that lasts, see `aws \
         servicediscovery list-operations` for the cause."
    );
    Failure { part: Part::Store, ..Failure::transient(message) }
}
