//! The last step of a reconcile: makes a plan's writes. It adds first, waits briefly until the
//! additions are visible, and then removes.

use std::time::Duration;

use futures::future::join_all;
use model::TaskId;
use model::codec::Attributes;
use shared::Entry;
use shared::aws::Pacer;
use shared::placement::{CloudMapService, Step, digest};
use tokio::time::{Instant, timeout_at};

use super::history::Changes;
use super::plan::{Plan, ServiceChange, TaskChange};
use super::room::Priority;
use super::{Batch, Lane, Reconciler, Report};
use crate::failure::{Failure, Part};
use crate::timing::{OPERATION_TIMEOUT, poll_until};

/// The most that a removal waits for the additions before it.
const ADDITIONS_TIMEOUT: Duration = Duration::from_millis(2500);

/// Cloud Map is reported to allow an account 50 registrations and 50 deregistrations a second,
/// including those that ECS makes. Each of our two queues has two workers. A worker makes its
/// queue's usual kind of write at this rate, and the other kind at [`OTHER_WRITES_PER_SECOND`].
/// Together the four workers leave half of each limit to ECS.
pub(super) const USUAL_WRITES_PER_SECOND: u32 = 10;
const OTHER_WRITES_PER_SECOND: u32 = 2;
/// The account's token buckets hold 100 calls. A burst lets a worker catch up after the pause
/// between two batches of writes.
pub(super) const USUAL_BURST: u32 = 27;
const OTHER_BURST: u32 = 7;

/// One worker's rate limits for registrations and removals, for the messages of one queue.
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

/// The result of one planned change.
#[derive(Debug)]
enum WriteResult {
    /// The instance was right already.
    NotNeeded,
    /// Cloud Map has accepted it, and we did not wait for it to become visible.
    Accepted,
    Visible,
    /// Cloud Map has accepted it, but it did not become visible in time. The requeue tries again.
    NotVisible,
    /// It was refused for now, or its time ran out. The requeue tries again.
    Postponed,
    NoRoom,
    Failed(Failure),
}

impl From<shared::Error> for WriteResult {
    fn from(error: shared::Error) -> Self {
        // Another operation on the instance is under way.
        if error.is("DuplicateRequest") || error.is("ResourceInUse") {
            Self::Postponed
        } else if error.is("ResourceLimitExceeded") {
            Self::NoRoom
        } else {
            Self::Failed(error.into())
        }
    }
}

impl WriteResult {
    fn is_accepted(&self) -> bool {
        matches!(self, Self::Accepted | Self::Visible | Self::NotVisible)
    }
}

/// The options for all additions, or for all removals, of one plan.
#[derive(Clone, Copy)]
struct WriteOptions<'a> {
    pace: &'a Pace,
    priority: Priority,
    /// Whether the instance does not exist yet, so that the write adds to the bill.
    is_new: bool,
    waits_until_visible: bool,
    deadline: Instant,
}

impl Reconciler {
    /// Makes the plan's writes, and returns those that Cloud Map has accepted.
    ///
    /// `is_queued` resolves to whether the plan's requeue reached the queue. Tasks' records are
    /// written only if it did.
    pub(super) async fn apply<'a>(
        &self,
        plan: &'a Plan,
        is_queued: impl Future<Output = bool> + Clone,
        batch: Batch<'_>,
        report: &mut Report,
    ) -> Changes<'a> {
        let removing = WriteOptions {
            pace: self.pace(batch.lane),
            priority: Priority::of(&report.key),
            is_new: false,
            waits_until_visible: batch.waits_until_visible,
            deadline: batch.deadline,
        };
        let mut adding = removing;
        if !plan.removals.is_empty() || batch.lane == Lane::Stops {
            adding.waits_until_visible |= !plan.removals.is_empty();
            adding.deadline = batch.deadline.min(Instant::now() + ADDITIONS_TIMEOUT);
        }

        let service = async {
            let priority =
                if plan.removes_last_task { Priority::Routers } else { Priority::Service };
            let options = WriteOptions { priority, ..adding };
            Some(
                until_deadline(options, self.change_service(plan.service.as_ref()?, options)).await,
            )
        };
        let puts = plan.puts.iter().map(|put| {
            let is_queued = is_queued.clone();
            // Without its requeue nothing would recheck the record, and it could outlive its task.
            until_deadline(adding, async move {
                if is_queued.await {
                    self.change_task(put, adding).await
                } else {
                    WriteResult::Postponed
                }
            })
        });
        let (service, puts) = futures::join!(service, join_all(puts));

        // Keep the last task's record until the service record holds its labels, unless that lacks
        // room. A stopped task only causes 502s, but with no router a broader one gets its
        // requests.
        let must_wait = plan.removes_last_task
            && matches!(
                service,
                Some(WriteResult::NotVisible | WriteResult::Postponed | WriteResult::Failed(_))
            );
        let removals = plan.removals.iter().map(|removal| async move {
            if must_wait {
                WriteResult::Postponed
            } else {
                until_deadline(removing, self.change_task(removal, removing)).await
            }
        });
        let removals = join_all(removals).await;

        let mut accepted = Changes::default();
        if let Some(written) = service {
            accepted.service = plan.service.as_ref().filter(|_| written.is_accepted());
            self.add_to_report(None, &CloudMapService::OF_MARKER, written, report);
        }
        let changes = plan.puts.iter().chain(&plan.removals);
        for (change, written) in changes.zip(puts.into_iter().chain(removals)) {
            if written.is_accepted() {
                accepted.tasks.push(change);
            }
            self.add_to_report(Some(&change.task), &change.cloud_map_service, written, report);
        }
        accepted
    }

    fn add_to_report(
        &self,
        task: Option<&TaskId>,
        cloud_map_service: &CloudMapService,
        written: WriteResult,
        report: &mut Report,
    ) {
        match written {
            WriteResult::NotNeeded | WriteResult::Accepted => {}
            WriteResult::Visible => report.has_progressed = true,
            WriteResult::NotVisible | WriteResult::Postponed => {
                report.unfinished.push((task.cloned(), not_visible(cloud_map_service)))
            }
            WriteResult::NoRoom => {
                report.failures.push((task.cloned(), self.store.why_full(cloud_map_service).into()))
            }
            WriteResult::Failed(failure) => report.failures.push((task.cloned(), failure)),
        }
    }

    /// Waits for the rate limit, reads the instance, plans its step again, and writes. The wait can
    /// take seconds, during which another worker may write the instance or ECS may remove it.
    async fn change_task(&self, change: &TaskChange, options: WriteOptions<'_>) -> WriteResult {
        let TaskChange { task, cloud_map_service, displaces, .. } = change;
        // A task that may evict the service record is the only one that defines the routers.
        let priority = if displaces.as_ref().is_some_and(|(_, id)| id != task.as_str()) {
            Priority::Routers
        } else {
            options.priority
        };
        let is_new = !change.is_recorded && displaces.is_none();
        let lacks_room =
            || is_new && self.room.is_full(cloud_map_service, priority, self.clock.now());
        if change.is_removal {
            options.pace.removals.turn().await;
        } else if let Err(failure) = self.claim_marker().await {
            return WriteResult::Failed(failure);
        } else {
            options.pace.registrations.turn().await;
        }
        let entry = match self.read_entry(cloud_map_service, task.as_str()).await {
            Ok(entry) => entry,
            Err(failure) => return WriteResult::Failed(failure),
        };
        let attributes = match change.step(&self.store, entry.as_ref(), self.clock.now()) {
            Step::Register(_) if entry.is_none() && lacks_room() => return WriteResult::NoRoom,
            Step::Register(attributes) => Some(attributes),
            Step::Deregister => None,
            Step::Keep | Step::Wait | Step::Defer | Step::Refuse(_) => {
                return WriteResult::NotNeeded;
            }
        };
        let options = WriteOptions { priority, is_new: entry.is_none(), ..options };
        self.write(cloud_map_service, task.as_str(), attributes, displaces.clone(), options).await
    }

    async fn change_service(
        &self,
        change: &ServiceChange,
        options: WriteOptions<'_>,
    ) -> WriteResult {
        let ServiceChange { id, attributes, replaces, .. } = change;
        match attributes {
            Some(_) => options.pace.registrations.turn().await,
            None => options.pace.removals.turn().await,
        }
        let read = self.read_entry(&CloudMapService::OF_MARKER, id).await;
        match read.map(|entry| entry.as_ref().map(Entry::digest)) {
            Ok(found) if found == attributes.as_ref().map(digest) => WriteResult::NotNeeded,
            // Another worker has written it since we planned, perhaps from newer data.
            Ok(found) if found != *replaces => WriteResult::Postponed,
            Ok(found) => {
                let options = WriteOptions { is_new: found.is_none(), ..options };
                self.write(&CloudMapService::OF_MARKER, id, attributes.clone(), None, options).await
            }
            Err(failure) => WriteResult::Failed(failure),
        }
    }

    /// Registers the instance, or removes it if `attributes` is `None`.
    async fn write(
        &self,
        cloud_map_service: &CloudMapService,
        id: &str,
        attributes: Option<Attributes>,
        displaces: Option<(CloudMapService, String)>,
        options: WriteOptions<'_>,
    ) -> WriteResult {
        let expected = attributes.as_ref().map(digest);
        let accepted = match attributes {
            Some(attributes) => {
                self.register(cloud_map_service, id, attributes, options.priority, displaces).await
            }
            None => self.store.deregister(cloud_map_service, id).await,
        };
        if let Err(error) = accepted {
            // The operation in progress may be another worker's, and make the same change.
            let may_be_done = options.waits_until_visible && error.is("DuplicateRequest");
            if may_be_done && self.wait_until_visible(cloud_map_service, id, expected).await {
                return WriteResult::Visible;
            }
            return error.into();
        }
        if expected.is_some() {
            tracing::debug!(instance = id, %cloud_map_service, "wrote the record");
            self.metrics.count("Writes");
            if options.is_new {
                self.metrics.count("NewInstances");
            }
        } else {
            tracing::debug!(instance = id, %cloud_map_service, "removed the instance");
            self.metrics.count("Removals");
            self.room.note_removal();
        }
        if !options.waits_until_visible {
            WriteResult::Accepted
        } else if self.wait_until_visible(cloud_map_service, id, expected).await {
            WriteResult::Visible
        } else {
            WriteResult::NotVisible
        }
    }

    /// Registers the instance. If Cloud Map is full, it removes a record of lower priority, or else
    /// the instance that `displaces` names, and tries once more.
    pub(super) async fn register(
        &self,
        cloud_map_service: &CloudMapService,
        id: &str,
        attributes: Attributes,
        priority: Priority,
        displaces: Option<(CloudMapService, String)>,
    ) -> Result<(), shared::Error> {
        let refusal = match self.store.register(cloud_map_service, id, attributes.clone()).await {
            Err(error) if error.is("ResourceLimitExceeded") => error,
            result => return result,
        };
        let now = self.clock.now();
        let chosen = self.room.choose(&self.store, cloud_map_service, priority, now).await?;
        let Some((other_cloud_map_service, other)) = chosen.or(displaces) else {
            self.room.note_refusal(cloud_map_service, priority, now);
            return Err(refusal);
        };
        self.pace(Lane::Main).removals.turn().await;
        self.store.deregister(&other_cloud_map_service, &other).await?;
        tracing::warn!(instance = other, cloud_map_service = %other_cloud_map_service, "removed a record to make room for {id}");
        self.wait_until_visible(&other_cloud_map_service, &other, None).await;
        self.store.register(cloud_map_service, id, attributes).await
    }

    /// Polls until the instance has the `expected` digest, or is gone if that is `None`. Returns
    /// false on a timeout.
    async fn wait_until_visible(
        &self,
        cloud_map_service: &CloudMapService,
        id: &str,
        expected: Option<u32>,
    ) -> bool {
        let is_visible = || async {
            let read = self.read_entry(cloud_map_service, id).await;
            read.is_ok_and(|entry| entry.as_ref().map(Entry::digest) == expected)
        };
        poll_until(OPERATION_TIMEOUT, is_visible).await
    }

    /// Removes an instance that cannot be decoded. It reads the instance again first, because
    /// `entry` is from a bulk read, which may be stale and predate a repair.
    pub(crate) async fn remove_unreadable(&self, entry: &Entry) -> Result<(), shared::Error> {
        self.pace(Lane::Main).removals.turn().await;
        let current = self.store.entry(&entry.cloud_map_service, &entry.id).await?;
        if current.is_some_and(|current| current.digest() == entry.digest()) {
            self.store.deregister(&entry.cloud_map_service, &entry.id).await?;
            tracing::warn!(instance = entry.id, cloud_map_service = %entry.cloud_map_service, "removed an unreadable instance");
        }
        Ok(())
    }
}

/// Runs `change` until the deadline. If it has not finished by then, the requeue makes it.
async fn until_deadline(
    options: WriteOptions<'_>,
    change: impl Future<Output = WriteResult>,
) -> WriteResult {
    timeout_at(options.deadline, Box::pin(change)).await.unwrap_or(WriteResult::Postponed)
}

fn not_visible(cloud_map_service: &CloudMapService) -> Failure {
    let message = format!(
        "A change to its instance in {cloud_map_service} has not taken effect. If that lasts, see \
         `aws servicediscovery list-operations` for the cause."
    );
    Failure { part: Part::Store, ..Failure::transient(message) }
}
