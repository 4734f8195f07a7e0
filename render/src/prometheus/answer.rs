//! All owners' targets as one JSON list. Oversized services come last, as far as they fit.

use model::{TaskId, Warning, WarningReason};

use super::endpoint::Target;
use super::members::close;
use super::scrape::{Scrape, Scraped};
use super::shape::{Meta, Shape};
use crate::filter::{Replicas, Selection};
use crate::notices::Notices;
use crate::size::{self, Cut, Cuts, FAIR_BYTES_PER_TASK, LAMBDA_BYTES, Limit, Oversized, Size};

const USUAL_BYTES_PER_TASK: usize = 2048;
const WARN_AT_PERCENT: usize = 70;
const FIX: &str = "declare fewer endpoints, shorten the labels, or give meta=none to both the poll \
                   and this report";

/// What an answer has, and what it leaves out.
#[derive(Default)]
pub(crate) struct Report {
    pub targets: Vec<(TaskId, Target)>,
    pub notices: Notices,
}

/// The target groups for `selection`, as JSON.
pub fn build(selection: &Selection, shape: &Shape, limit: Limit) -> Vec<u8> {
    build_with_report(selection, shape, limit, None)
}

pub(crate) fn build_with_report(
    selection: &Selection,
    shape: &Shape,
    limit: Limit,
    report: Option<&mut Report>,
) -> Vec<u8> {
    let tasks: usize = selection.revisions.iter().map(|replicas| replicas.tasks.len()).sum();
    let mut json = Vec::with_capacity(tasks * USUAL_BYTES_PER_TASK);
    json.push(b'[');
    let mut answer = Answer { json, shape, report };
    let mut oversized = Vec::new();
    for revisions in selection.by_owner() {
        if !answer.add(revisions, shape.meta, fair_bytes(revisions)) {
            oversized.push(revisions);
        }
    }
    if !oversized.is_empty() || answer.report.is_some() {
        answer.add_oversized(&oversized, limit);
    }
    close(&mut answer.json, b']');
    answer.json
}

struct Answer<'a> {
    json: Vec<u8>,
    shape: &'a Shape,
    report: Option<&'a mut Report>,
}

impl Answer<'_> {
    /// Adds one owner's targets, unless they take over `max_bytes`. Returns whether it added them.
    fn add(&mut self, revisions: &[Replicas], meta: Meta, max_bytes: usize) -> bool {
        let start = self.json.len();
        let wants_targets = self.report.is_some();
        let mut targets = Vec::new();
        let notices = self.report.as_mut().map(|report| &mut report.notices);
        let fits = for_each_target(revisions, self.shape, meta, notices, |scraped| {
            scraped.write(&mut self.json);
            if wants_targets {
                targets.push((scraped.record.id.clone(), scraped.target()));
            }
            self.json.len() - start <= max_bytes
        });
        if !fits {
            self.json.truncate(start);
        } else if let Some(report) = &mut self.report {
            report.targets.append(&mut targets);
        }
        fits
    }

    fn add_oversized(&mut self, owners: &[&[Replicas]], limit: Limit) {
        let trimmed_meta = self.shape.meta.without_container_labels();
        let mut sizes = Vec::new();
        for revisions in owners {
            let whole = self.measure(revisions, self.shape.meta);
            let trimmed = self.measure(revisions, trimmed_meta);
            // Both measurements stop just past the limit, so `trimmed` may come out larger.
            let whole = whole.max(trimmed);
            sizes.push(Oversized { whole, trimmed, fair_bytes: fair_bytes(revisions) });
        }
        let cuts = Cuts::choose(Size::of(&self.json), &sizes, limit);
        for (revisions, cut) in owners.iter().zip(&cuts.by_service) {
            match cut {
                Cut::Nothing => self.add(revisions, self.shape.meta, usize::MAX),
                Cut::Labels => self.add(revisions, trimmed_meta, usize::MAX),
                Cut::All => continue,
            };
        }
        if let Some(report) = &mut self.report {
            report_cuts(owners, &cuts, limit, &mut report.notices);
        }
    }

    /// The size of one owner's targets. Stops counting once they are too large for any answer.
    fn measure(&self, revisions: &[Replicas], meta: Meta) -> Size {
        let mut size = Size::default();
        let mut json = Vec::new();
        for_each_target(revisions, self.shape, meta, None, |scraped| {
            json.clear();
            scraped.write(&mut json);
            size += Size::of(&json);
            Limit::Uncompressed.allows(size) || size.bytes <= fair_bytes(revisions)
        });
        size
    }
}

fn fair_bytes(revisions: &[Replicas]) -> usize {
    revisions.iter().map(|replicas| replicas.tasks.len() * FAIR_BYTES_PER_TASK).sum()
}

/// Gives one owner's targets to `take`, until that returns false. Returns whether it took all.
fn for_each_target(
    revisions: &[Replicas],
    shape: &Shape,
    meta: Meta,
    mut notices: Option<&mut Notices>,
    mut take: impl FnMut(&Scraped) -> bool,
) -> bool {
    for replicas in revisions {
        for &index in &replicas.containers {
            let scrape = Scrape::of(replicas.first(), index, shape, meta);
            if let Some(notices) = &mut notices {
                scrape.report(replicas, index, notices);
            }
            for (task, container) in replicas.live(index) {
                let mut problems = Vec::new();
                let took_all = scrape.for_each_target(task, container, &mut problems, &mut take);
                if let Some(notices) = &mut notices {
                    let own = problems.into_iter().map(|it| it.of_container(task, container));
                    notices.problems.extend(own);
                }
                if !took_all {
                    return false;
                }
            }
        }
    }
    true
}

fn report_cuts(owners: &[&[Replicas]], cuts: &Cuts, limit: Limit, notices: &mut Notices) {
    let at_risk = Warning::new(
        WarningReason::LargeAnswer,
        format!(
            "Its targets take over {} KiB a task, so they are cut if that brings a sharded or \
             filtered /prometheus under {limit}: {FIX}.",
            FAIR_BYTES_PER_TASK / 1024
        ),
    );
    for (revisions, cut) in owners.iter().zip(&cuts.by_service) {
        let outcome = match cut {
            Cut::Nothing => None,
            Cut::Labels => Some("its targets lose their __meta_ecs_container_label_* labels"),
            Cut::All => Some("its targets are left out"),
        };
        let problem = outcome.map(|it| cuts.problem("/prometheus", &format!("{it}: {FIX}")));
        for replicas in *revisions {
            if let Some(problem) = &problem {
                size::report(problem, replicas, &mut notices.problems);
            } else if cuts.limit != limit {
                size::report(&at_risk, replicas, &mut notices.warnings);
            }
        }
    }
    let percent = cuts.total.in_lambda() * 100 / LAMBDA_BYTES;
    if limit == Limit::Lambda && percent >= WARN_AT_PERCENT {
        let message = format!(
            "/prometheus without shard= takes {percent}% of Lambda's 6 MB, past which it fails: \
             add meta=none, or list its URL several times, as with shard=0/2 and shard=1/2, unless \
             you do already."
        );
        notices.warnings.extend([Warning::new(WarningReason::LargeAnswer, message)]);
    }
}
