//! The size rule: owners with outsize targets do not take everybody's answer past Lambda's limit.

use model::{Notice, Reason, TaskId, Warning, WarningReason};

use super::scrape::{Scraped, TargetGroup};
use crate::filter::Replicas;
use crate::notices::{Grouped, Notices};

/// An owner that takes more for each task can be held back. A usual target has 1.4 KiB.
const FAIR_BYTES_PER_TASK: usize = 8 * 1024;
const WARN_AT_PERCENT: usize = 70;

/// One owner's part of the answer.
pub(super) struct OwnerTargets<'a, T> {
    pub targets: Vec<(&'a TaskId, T)>,
    revisions: &'a [Replicas<'a>],
    limit: Option<usize>,
    fair_bytes: usize,
    /// Counted only under a limit.
    pub bytes: usize,
}

impl<'a, T> OwnerTargets<'a, T> {
    pub fn new(revisions: &'a [Replicas<'a>], limit: Option<usize>) -> Self {
        let fair_bytes = revisions.iter().map(|it| it.tasks.len() * FAIR_BYTES_PER_TASK).sum();
        Self { targets: Vec::new(), revisions, limit, fair_bytes, bytes: 0 }
    }

    /// Counts the target's bytes, and keeps what `keep` makes of it.
    pub fn add(&mut self, task: &'a TaskId, target: Scraped, keep: fn(Scraped) -> T) {
        self.bytes += self.limit.map_or(0, |_| escaped_bytes(&target.group));
        self.targets.push((task, keep(target)));
        if self.can_never_fit() {
            self.targets = Vec::new();
        }
    }

    /// Whether it is held back whatever the others take, so that its targets need not be made.
    pub fn can_never_fit(&self) -> bool {
        self.is_outsize() && self.limit.is_some_and(|limit| self.bytes > limit)
    }

    fn is_outsize(&self) -> bool {
        self.bytes > self.fair_bytes
    }

    fn report<R: Copy + Ord>(&self, reason: R, outcome: &str, notices: &mut Grouped<R>) {
        let message = format!(
            "Its targets take over {} KiB a task, and /prometheus passes Lambda's 6 MB with them, \
             so {outcome}: declare fewer endpoints, shorten the labels, or poll with more shard= \
             parts.",
            FAIR_BYTES_PER_TASK / 1024
        );
        for replicas in self.revisions {
            notices.add(Notice::new(reason, &message).of_task(replicas.first()), replicas.ids());
        }
    }
}

/// Holds back outsize owners, largest first, if that brings the answer under `limit`.
pub(super) fn fit<T>(
    owners: &mut [OwnerTargets<T>],
    limit: usize,
    mut notices: Option<&mut Notices>,
) {
    // The list's brackets, less the comma that its last item lacks.
    let mut total = 1 + owners.iter().map(|it| it.bytes).sum::<usize>();
    let mut outsize: Vec<_> = owners.iter_mut().filter(|it| it.is_outsize()).collect();
    outsize.sort_by_key(|it| std::cmp::Reverse(it.bytes));
    let can_fit = total - outsize.iter().map(|it| it.bytes).sum::<usize>() <= limit;
    for owner in outsize {
        if can_fit && total > limit {
            total -= owner.bytes;
            owner.targets.clear();
            if let Some(notices) = &mut notices {
                owner.report(Reason::ResponseTooLarge, "they are held back", &mut notices.problems);
            }
        } else if let Some(notices) = notices.as_mut().filter(|_| !can_fit) {
            let outcome = "a shard= part that fits only without them leaves them out";
            owner.report(WarningReason::LargeAnswer, outcome, &mut notices.warnings);
        }
    }
    let percent = total * 100 / limit;
    if let Some(notices) = notices.filter(|_| percent >= WARN_AT_PERCENT) {
        let message = format!(
            "/prometheus without shard= takes {percent}% of Lambda's 6 MB, past which it fails: \
             add meta=none, or list its URL several times, as with shard=0/2 and shard=1/2, unless \
             you do already."
        );
        notices.warnings.extend([Warning::new(WarningReason::LargeAnswer, message)]);
    }
}

/// The group's length, with its comma, in JSON that Lambda's response holds as a JSON string.
fn escaped_bytes(TargetGroup { targets: [target], labels }: &TargetGroup) -> usize {
    let string = |text: &str| {
        let escapes = text.bytes().map(|byte| match byte {
            b'"' | b'\\' => 3,
            b'\n' | b'\r' | b'\t' | 0x08 | 0x0c => 2,
            ..0x20 => 6,
            _ => 0,
        });
        text.len() + escapes.sum::<usize>() + r#"\"\""#.len()
    };
    let pairs = labels.iter().map(|(name, value)| string(name) + string(value) + ":,".len());
    r#"{\"targets\":[],\"labels\":{}}"#.len() + string(target) + pairs.sum::<usize>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_size_is_that_of_the_json_inside_a_json_string() {
        let labels = [("a".into(), (0..0x100_u32).filter_map(char::from_u32).collect())];
        let group = TargetGroup { targets: ["[::1]:80".to_owned()], labels: labels.into() };
        let inner = serde_json::to_string(&group).unwrap() + ",";
        assert_eq!(escaped_bytes(&group), serde_json::to_string(&inner).unwrap().len() - 2);
    }
}
