//! From what ECS says about a service to the shares of its deployments. No I/O.

use std::collections::BTreeMap;

use aws_sdk_ecs::types as sdk;
use jiff::{SignedDuration, Timestamp};
use model::Traffic;

use super::task::timestamp;

/// ECS ends a deployment after this long.
const LONGEST_DEPLOYMENT: SignedDuration = SignedDuration::from_hours(30 * 24);
/// Task sets may stand side by side for ever. After this, only sweeps look at them.
const LONGEST_WATCH_OF_TASK_SETS: SignedDuration = SignedDuration::from_hours(1);
/// A deploy makes its deployment and its service deployment within this time.
const SAME_DEPLOY: SignedDuration = SignedDuration::from_secs(20);

const BEFORE_THE_SHIFT: [&str; 6] = [
    "RECONCILE_SERVICE",
    "PRE_SCALE_UP",
    "SCALE_UP",
    "POST_SCALE_UP",
    "TEST_TRAFFIC_SHIFT",
    "POST_TEST_TRAFFIC_SHIFT",
];
const THE_SHIFT: &str = "PRODUCTION_TRAFFIC_SHIFT";
const AFTER_THE_SHIFT: [&str; 3] = ["POST_PRODUCTION_TRAFFIC_SHIFT", "BAKE_TIME", "CLEAN_UP"];
const ENDED: [&str; 4] = ["SUCCESSFUL", "STOPPED", "ROLLBACK_SUCCESSFUL", "ROLLBACK_FAILED"];

type Shares = BTreeMap<String, u16>;

/// What one answer of ECS's says about a service's traffic.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Reading {
    pub traffic: Traffic,
    /// Whether ECS did not tell, so that the shares that were last known are better than these.
    pub is_guess: bool,
    /// For a guess, a reading that Cloud Map may not show yet.
    pub last_known: Option<Traffic>,
    /// Until when the deployment is watched while it is open. It differs for each deployment.
    pub watch_until: Timestamp,
}

impl Reading {
    pub fn is_watched(&self, now: Timestamp) -> bool {
        self.traffic.is_open && now < self.watch_until
    }

    fn new(shares: Shares, read_at: Timestamp) -> Self {
        let mut reading = Self::default();
        (reading.traffic.shares, reading.traffic.read_at) = (shares, read_at);
        reading
    }
}

/// A service with several deployments, between which ECS shifts traffic.
#[derive(Clone, Debug)]
pub(super) struct Shifting {
    /// The ARN of its service deployment, if that is known.
    pub current: Option<String>,
    /// The ids of its deployments, newest first.
    ids: Vec<String>,
    newest_at: Timestamp,
}

/// The reading, unless it takes the service deployment too.
pub(super) fn of_service(service: &sdk::Service, read_at: Timestamp) -> Result<Reading, Shifting> {
    let strategy = service.deployment_configuration().and_then(|it| it.strategy());
    if !service.task_sets().is_empty() {
        return Ok(of_task_sets(service.task_sets(), read_at));
    } else if strategy.is_none_or(|it| it.as_str() == "ROLLING") {
        return Ok(Reading::new(Shares::new(), read_at));
    }
    let mut deployments = Vec::from_iter(service.deployments());
    deployments.sort_by_key(|it| std::cmp::Reverse(timestamp(it.created_at())));
    let ids: Vec<_> = deployments.iter().filter_map(|it| it.id.clone()).collect();
    if ids.len() < 2 {
        return Ok(Reading::new(all_to(ids.first()), read_at));
    }
    let newest_at = timestamp(deployments[0].created_at()).unwrap_or(read_at);
    Err(Shifting { current: service.current_service_deployment.clone(), ids, newest_at })
}

/// A set's tasks are started by its id or by its external id.
fn of_task_sets(sets: &[sdk::TaskSet], read_at: Timestamp) -> Reading {
    let primary = sets.iter().filter(|it| it.status() == Some("PRIMARY"));
    let mut reading =
        Reading::new(all_to(primary.flat_map(|it| it.id.iter().chain(&it.external_id))), read_at);
    if sets.len() > 1 {
        let newest_at = sets.iter().filter_map(|it| timestamp(it.created_at())).max();
        reading.watch_until = after(newest_at.unwrap_or(read_at), LONGEST_WATCH_OF_TASK_SETS);
        (reading.traffic.is_open, reading.traffic.stage) = (true, Some("TASK_SETS".to_owned()));
    }
    reading
}

impl Shifting {
    /// For a service deployment that cannot be read, and why. The oldest deployment keeps all.
    pub fn guess(&self, doubt: String, read_at: Timestamp) -> Reading {
        let mut reading = Reading::new(all_to(self.ids.last()), read_at);
        (reading.traffic.is_open, reading.traffic.doubt) = (true, Some(doubt));
        Reading {
            is_guess: true,
            watch_until: after(self.newest_at, LONGEST_DEPLOYMENT),
            ..reading
        }
    }

    pub fn read(&self, deployment: &sdk::ServiceDeployment, read_at: Timestamp) -> Reading {
        let status = deployment.status().map_or("", |it| it.as_str());
        let stage = deployment.lifecycle_stage().map_or("", |it| it.as_str());
        let Some((target, sources)) = self.revisions(deployment) else {
            return self
                .guess("ECS's revisions cannot be matched to its deployments".to_owned(), read_at);
        };
        let ended_at =
            deployment.finished_at().or(deployment.stopped_at()).or(deployment.created_at());
        let is_open = !ENDED.contains(&status);
        let names_the_newest =
            deployment.target_service_revision().and_then(id_of).as_ref() == self.ids.first();
        if !is_open && !names_the_newest && timestamp(ended_at) < Some(self.newest_at) {
            return self.guess("ECS does not show the newest deployment yet".to_owned(), read_at);
        }

        let green = Some(all_to([&target.0]));
        let blue = (sources.len() == 1).then(|| all_to([&sources[0].0]));
        let restored = deployment.rollback().and_then(|it| it.service_revision_arn()).map(id_in);
        let restored =
            restored.filter(|id| self.ids.contains(id)).map(|id| all_to([&id])).or(blue.clone());
        let weights = by_weight(&target, &sources);
        let doubt = |text: &str| Some(text.to_owned());
        let unknown = |what, name: &str| {
            Some(format!("ECS gives the {what} {:?}, which this release does not know", cut(name)))
        };
        let agree = |by_stage: Option<Shares>| {
            let lags = weights.is_some() && by_stage.is_some() && weights != by_stage;
            (by_stage, doubt("ECS's weights do not match the deployment's stage").filter(|_| lags))
        };
        let (otherwise, doubt) = match status {
            "SUCCESSFUL" => (green, None),
            "ROLLBACK_SUCCESSFUL" | "ROLLBACK_REQUESTED" | "ROLLBACK_IN_PROGRESS" => {
                (restored, None)
            }
            "PENDING" => (blue, None),
            "IN_PROGRESS" if stage.is_empty() || BEFORE_THE_SHIFT.contains(&stage) => agree(blue),
            "IN_PROGRESS" if AFTER_THE_SHIFT.contains(&stage) => agree(green),
            "IN_PROGRESS" if stage == THE_SHIFT => (
                blue,
                doubt(
                    "ECS gives no weights, so the old revision keeps all until the shift is over",
                )
                .filter(|_| weights.is_none()),
            ),
            "IN_PROGRESS" => (None, unknown("stage", stage)),
            "STOP_REQUESTED" | "STOPPED" | "ROLLBACK_FAILED" => (
                None,
                doubt("the deployment has stopped, and ECS gives no weights")
                    .filter(|_| weights.is_none()),
            ),
            _ => (None, unknown("status", status)),
        };
        // The weights are a snapshot, which a deployment's success outdates.
        let shares = weights.filter(|_| !status.ends_with("SUCCESSFUL")).or(otherwise);

        let mut reading = self.guess(String::new(), read_at);
        let shown = if status == "IN_PROGRESS" && !stage.is_empty() { stage } else { status };
        reading.is_guess = shares.is_none();
        let traffic = &mut reading.traffic;
        (traffic.is_open, traffic.stage, traffic.doubt) =
            (is_open, is_open.then(|| cut(shown)), doubt);
        if let Some(shares) = shares {
            let is_rolling_out = ["PENDING", "IN_PROGRESS"].contains(&status);
            traffic.waiting =
                Some(target.0).filter(|id| is_rolling_out && !shares.contains_key(id));
            traffic.shares = shares;
        }
        reading
    }

    /// The target and the sources, each as the id of a deployment and its weight. AWS does not
    /// promise that a revision's number is its deployment's, so without a match their order decides.
    /// `None` if that cannot, as while the loser of the last deploy still drains, or if the list of
    /// deployments is from before this deploy.
    fn revisions(&self, deployment: &sdk::ServiceDeployment) -> Option<(Weighted, Vec<Weighted>)> {
        let all = || {
            deployment
                .target_service_revision()
                .into_iter()
                .chain(deployment.source_service_revisions())
        };
        let do_match = all().filter_map(id_of).any(|id| self.ids.contains(&id));
        let is_later =
            timestamp(deployment.created_at()) > Some(after(self.newest_at, SAME_DEPLOY));
        if !do_match && (is_later || self.ids.len() > all().count().max(2)) {
            return None;
        }
        let mut revisions = all().enumerate().filter_map(|(index, revision)| {
            let id = if do_match { id_of(revision) } else { self.ids.get(index).cloned() };
            Some((id?, revision.requested_production_traffic_weight()))
        });
        Some((revisions.next().unwrap_or_else(|| (self.ids[0].clone(), None)), revisions.collect()))
    }
}

/// A deployment's id, and its percentage of the production traffic.
type Weighted = (String, Option<f64>);

/// `None` unless some weight is above nothing. The first revision without one gets what is left.
fn by_weight(target: &Weighted, sources: &[Weighted]) -> Option<Shares> {
    let all = || sources.iter().chain([target]);
    let thousandths = |percent: f64| (percent * 10.0).round().clamp(0.0, 1000.0) as u16;
    let given = all().filter_map(|(_, weight)| *weight).reduce(|sum, it| sum + it)?;
    let mut left = Some(100.0 - given);
    let shares = all()
        .map(|(id, weight)| (id.clone(), weight.or_else(|| left.take()).map_or(0, thousandths)));
    Some(shares.filter(|(_, share)| *share > 0).collect()).filter(|it: &Shares| !it.is_empty())
}

fn all_to<'a>(ids: impl IntoIterator<Item = &'a String>) -> Shares {
    ids.into_iter().map(|id| (id.clone(), Traffic::WHOLE)).collect()
}

fn id_of(revision: &sdk::ServiceRevisionSummary) -> Option<String> {
    revision.arn().map(id_in)
}

/// The `startedBy` of the tasks of `...:service-revision/<cluster>/<service>/<number>`.
fn id_in(revision_arn: &str) -> String {
    format!("ecs-svc/{}", revision_arn.rsplit('/').next().unwrap_or_default())
}

/// A name of ECS's must fit beside a record.
fn cut(name: &str) -> String {
    name.chars().take(64).collect()
}

fn after(time: Timestamp, span: SignedDuration) -> Timestamp {
    time.checked_add(span).unwrap_or(Timestamp::MAX)
}

#[cfg(test)]
mod tests {
    use aws_sdk_ecs::primitives::DateTime;

    use super::*;

    #[test]
    fn a_list_from_before_a_deploy_is_not_matched_to_it_by_order() {
        let ids = vec!["ecs-svc/2".to_owned(), "ecs-svc/1".to_owned()];
        let stale = Shifting { current: None, ids, newest_at: Timestamp::UNIX_EPOCH };
        let revision = |arn| sdk::ServiceRevisionSummary::builder().arn(arn).build();
        let stages = BEFORE_THE_SHIFT.into_iter().chain([THE_SHIFT]).chain(AFTER_THE_SHIFT);
        for stage in stages {
            let is_guess = |created_at| {
                let deployment = sdk::ServiceDeployment::builder()
                    .created_at(DateTime::from_secs(created_at))
                    .status("IN_PROGRESS".into())
                    .lifecycle_stage(stage.into())
                    .target_service_revision(revision("shop/api/8"))
                    .source_service_revisions(revision("shop/api/7"));
                stale.read(&deployment.build(), Timestamp::UNIX_EPOCH).is_guess
            };
            assert_eq!([-5, 0, 5, 30, 600].map(is_guess), [false, false, false, true, true]);
        }
    }
}
