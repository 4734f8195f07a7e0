//! From what ECS says about a service to the weights of its deployments. No I/O.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use aws_sdk_ecs::types as sdk;
use jiff::Timestamp;
use model::Traffic;
use shared::aws::AwsError;

use super::task::timestamp;
use crate::timing::after;

/// The stage of a service whose task sets stand side by side.
pub(crate) const TASK_SETS: &str = "TASK_SETS";

/// A deploy makes its deployment and its service deployment within this time.
const SAME_DEPLOY: Duration = Duration::from_secs(20);

const BEFORE_THE_SHIFT: [&str; 6] = [
    "RECONCILE_SERVICE",
    "PRE_SCALE_UP",
    "SCALE_UP",
    "POST_SCALE_UP",
    "TEST_TRAFFIC_SHIFT",
    "POST_TEST_TRAFFIC_SHIFT",
];
const THE_SHIFT: [&str; 2] = ["PRE_PRODUCTION_TRAFFIC_SHIFT", "PRODUCTION_TRAFFIC_SHIFT"];
const AFTER_THE_SHIFT: [&str; 3] = ["POST_PRODUCTION_TRAFFIC_SHIFT", "BAKE_TIME", "CLEAN_UP"];
const ENDED: [&str; 4] = ["SUCCESSFUL", "STOPPED", "ROLLBACK_SUCCESSFUL", "ROLLBACK_FAILED"];

type Shares = BTreeMap<String, u16>;

/// One revision of a service deployment.
struct Side {
    /// The id of its deployment.
    id: String,
    /// Its percentage of the production traffic.
    weight: Option<f64>,
}

/// A service's deployments, as `DescribeServices` has them.
pub(super) struct Rollout {
    /// Newest first.
    ids: Vec<String>,
    newest_at: Option<Timestamp>,
    primary: Option<String>,
    /// Whether the service's strategy is ROLLING. An open deployment may have another.
    rolls: bool,
}

pub(super) fn rolls(configuration: Option<&sdk::DeploymentConfiguration>) -> bool {
    configuration.and_then(|it| it.strategy()).is_none_or(|it| it.as_str() == "ROLLING")
}

/// A set's tasks are started by its id or by its external id.
pub(super) fn of_task_sets(sets: &[sdk::TaskSet]) -> Traffic {
    let primary = sets.iter().filter(|it| it.status() == Some("PRIMARY"));
    let shares = all_to(primary.flat_map(|it| it.id.iter().chain(&it.external_id)));
    let is_open = sets.len() > 1;
    Traffic { shares, is_open, stage: is_open.then(|| TASK_SETS.to_owned()), ..Traffic::default() }
}

impl Rollout {
    pub fn of(service: &sdk::Service) -> Self {
        let mut deployments = Vec::from_iter(service.deployments());
        deployments.sort_by_key(|it| Reverse(timestamp(it.created_at())));
        let primary = deployments.iter().find(|it| it.status() == Some("PRIMARY"));
        Self {
            ids: deployments.iter().filter_map(|it| it.id.clone()).collect(),
            newest_at: deployments.first().and_then(|it| timestamp(it.created_at())),
            primary: primary.and_then(|it| it.id.clone()),
            rolls: rolls(service.deployment_configuration()),
        }
    }

    pub fn without_service_deployment(&self) -> Traffic {
        self.by_strategy("ECS shows no service deployment")
    }

    /// For a service deployment that is not that of the newest deployment.
    pub fn outdated(&self) -> Traffic {
        self.by_strategy("ECS does not show the newest deployment yet")
    }

    /// The doubt is stored, so it leaves out what differs from one failure to the next.
    pub fn unreadable(&self, error: &AwsError, had_weights: bool) -> Traffic {
        let doubt = match error.is_denied() {
            true => format!("{} is denied: allow it to the annotator's role", error.action),
            false => format!("{} is failing", error.action),
        };
        if had_weights && self.ids.len() > 1 { unknown(&doubt) } else { self.by_strategy(&doubt) }
    }

    /// What the service's own strategy says, with no service deployment to go by.
    fn by_strategy(&self, doubt: &str) -> Traffic {
        match &self.ids[..] {
            _ if self.rolls => self.rolling(),
            [] | [_] => Traffic { shares: all_to(&self.ids), ..Traffic::default() },
            _ => unknown(doubt),
        }
    }

    /// ECS's own rollback makes no new deployment: an older one is PRIMARY again.
    fn rolling(&self) -> Traffic {
        let restored = self.primary.clone().filter(|it| Some(it) != self.ids.first());
        Traffic { restored, ..Traffic::default() }
    }

    pub fn read(&self, deployment: &sdk::ServiceDeployment) -> Traffic {
        let status = deployment.status().map_or("", |it| it.as_str());
        let stage = deployment.lifecycle_stage().map_or("", |it| it.as_str());
        let is_open = !ENDED.contains(&status);
        let configuration = deployment.deployment_configuration();
        if configuration.map_or(self.rolls && !is_open, |it| rolls(Some(it)))
            || (self.ids.len() < 2 && !is_open)
            || self.is_older_than_the_newest(deployment, is_open)
        {
            return self.outdated();
        }
        let Some((target, sources)) = self.sides(deployment) else {
            return self.by_strategy("ECS's revisions cannot be matched to its deployments");
        };

        let weights = by_weight(&target, &sources);
        let green = Some(all_to([&target.id]));
        let blue = (sources.len() == 1).then(|| all_to([&sources[0].id]));
        let restored = deployment.rollback().and_then(|it| it.service_revision_arn()).map(id_in);
        let restored = restored.filter(|id| self.ids.contains(id)).map(|id| all_to([&id]));
        let if_no_weights = |doubt: &str| weights.is_none().then(|| doubt.to_owned());
        let if_weights_differ = |by_stage: &Option<Shares>| {
            let differ = weights.is_some() && by_stage.is_some() && weights != *by_stage;
            differ.then(|| "ECS's weights do not match the deployment's stage".to_owned())
        };
        let (doubt, by_stage) = match status {
            "SUCCESSFUL" => (None, green),
            "ROLLBACK_SUCCESSFUL" | "ROLLBACK_REQUESTED" | "ROLLBACK_IN_PROGRESS" => {
                (None, restored.or(blue))
            }
            "PENDING" => (None, blue),
            "IN_PROGRESS" if stage.is_empty() || BEFORE_THE_SHIFT.contains(&stage) => {
                (if_weights_differ(&blue), blue)
            }
            "IN_PROGRESS" if AFTER_THE_SHIFT.contains(&stage) => (if_weights_differ(&green), green),
            "IN_PROGRESS" if THE_SHIFT.contains(&stage) => {
                let doubt =
                    "ECS gives no weights, so the old revision keeps all until the shift is over";
                (if_no_weights(doubt), blue)
            }
            "IN_PROGRESS" => (Some(not_known("stage", stage)), None),
            "STOP_REQUESTED" | "STOPPED" | "ROLLBACK_FAILED" => {
                (if_no_weights("the deployment has stopped, and ECS gives no weights"), None)
            }
            _ => (Some(not_known("status", status)), None),
        };

        let shown = if status == "IN_PROGRESS" && !stage.is_empty() { stage } else { status };
        let stage = is_open.then(|| cut(shown));
        // The weights are a snapshot, which a deployment's success outdates.
        match weights.filter(|_| !status.ends_with("SUCCESSFUL")).or(by_stage) {
            Some(shares) => {
                let waiting = Some(target.id).filter(|id| !shares.contains_key(id));
                Traffic { shares, is_open, stage, doubt, waiting, ..Traffic::default() }
            }
            None => {
                let doubt = doubt.as_deref().unwrap_or("ECS gives no weights");
                Traffic { is_open, stage, ..unknown(doubt) }
            }
        }
    }

    fn is_older_than_the_newest(&self, deployment: &sdk::ServiceDeployment, is_open: bool) -> bool {
        let named = Vec::from_iter(revisions(deployment).into_iter().filter_map(id_of));
        if named.iter().any(|id| self.ids.contains(id)) {
            return self.ids.first().is_some_and(|newest| !named.contains(newest));
        }
        let ended_at =
            deployment.finished_at().or(deployment.stopped_at()).or(deployment.created_at());
        !is_open && timestamp(ended_at) < self.newest_at
    }

    /// The target and the sources. AWS does not promise that a revision's number is its
    /// deployment's, so without a match their order decides. `None` if that cannot, as while the
    /// loser of the last deploy still drains, or if the list of deployments is from before this deploy.
    fn sides(&self, deployment: &sdk::ServiceDeployment) -> Option<(Side, Vec<Side>)> {
        let revisions = revisions(deployment);
        let do_match = revisions.iter().filter_map(|it| id_of(it)).any(|id| self.ids.contains(&id));
        let is_later =
            timestamp(deployment.created_at()) > self.newest_at.map(|it| after(it, SAME_DEPLOY));
        if !do_match && (is_later || self.ids.len() != revisions.len().max(2)) {
            return None;
        }
        let mut sides = revisions.into_iter().enumerate().filter_map(|(index, revision)| {
            let id = if do_match { id_of(revision) } else { self.ids.get(index).cloned() };
            Some(Side { id: id?, weight: revision.requested_production_traffic_weight() })
        });
        Some((sides.next()?, sides.collect()))
    }
}

/// The target, and then the sources. ECS can list a source that has no task beside one that has,
/// both with the weight 100, and the former is left out.
fn revisions(deployment: &sdk::ServiceDeployment) -> Vec<&sdk::ServiceRevisionSummary> {
    let mut sources = Vec::from_iter(deployment.source_service_revisions());
    if sources.iter().any(|it| it.running_task_count() > 0) {
        sources.retain(|it| it.running_task_count() > 0);
    }
    deployment.target_service_revision().into_iter().chain(sources).collect()
}

/// `None` unless some weight is above nothing. The first revision without one gets what is left.
fn by_weight(target: &Side, sources: &[Side]) -> Option<Shares> {
    let sides = || sources.iter().chain([target]);
    let given = sides().filter_map(|it| it.weight).reduce(|sum, it| sum + it)?;
    let mut left = Some(100.0 - given);
    let mut shares = Shares::new();
    for side in sides() {
        let percent = side.weight.or_else(|| left.take()).unwrap_or_default();
        let thousandths = (percent * 10.0).round().clamp(0.0, 1000.0) as u16;
        if thousandths > 0 {
            shares.insert(side.id.clone(), thousandths);
        }
    }
    (!shares.is_empty()).then_some(shares)
}

/// ECS is shifting the traffic, and we do not know how far.
fn unknown(doubt: &str) -> Traffic {
    Traffic { is_open: true, doubt: Some(doubt.to_owned()), ..Traffic::default() }
}

fn not_known(what: &str, name: &str) -> String {
    format!("ECS gives the {what} {:?}, which this release does not know", cut(name))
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

/// A name of ECS's must fit in the service's record.
fn cut(name: &str) -> String {
    name.chars().take(64).collect()
}

#[cfg(test)]
mod tests {
    use aws_sdk_ecs::primitives::DateTime;
    use aws_sdk_ecs::types::builders::ServiceDeploymentBuilder;

    use super::*;

    fn rollout(rolls: bool, primary: &str) -> Rollout {
        let ids = vec!["ecs-svc/2".to_owned(), "ecs-svc/1".to_owned()];
        Rollout {
            ids,
            newest_at: Some(Timestamp::UNIX_EPOCH),
            primary: Some(primary.into()),
            rolls,
        }
    }

    fn in_progress(stage: &str, [target, source]: [&str; 2]) -> ServiceDeploymentBuilder {
        let revision = |arn| sdk::ServiceRevisionSummary::builder().arn(arn).build();
        sdk::ServiceDeployment::builder()
            .status("IN_PROGRESS".into())
            .lifecycle_stage(stage.into())
            .target_service_revision(revision(target))
            .source_service_revisions(revision(source))
    }

    #[test]
    fn a_list_from_before_a_deploy_is_not_matched_to_it_by_order() {
        for stage in BEFORE_THE_SHIFT.into_iter().chain(THE_SHIFT).chain(AFTER_THE_SHIFT) {
            let is_unknown = |created_at| {
                let deployment = in_progress(stage, ["shop/api/8", "shop/api/7"])
                    .created_at(DateTime::from_secs(created_at));
                rollout(false, "ecs-svc/2").read(&deployment.build()).shares.is_empty()
            };
            assert_eq!([-5, 0, 5, 30, 600].map(is_unknown), [false, false, false, true, true]);
        }
    }

    #[test]
    fn a_service_deployment_that_rolls_gives_no_weights_and_shows_its_rollback() {
        let rolling = sdk::DeploymentConfiguration::builder().strategy("ROLLING".into()).build();
        let deployment =
            in_progress("", ["shop/api/2", "shop/api/1"]).deployment_configuration(rolling).build();
        assert!(rollout(true, "ecs-svc/2").read(&deployment).is_rolling());
        let rolled_back = rollout(true, "ecs-svc/1").read(&deployment);
        assert_eq!(
            rolled_back,
            Traffic { restored: Some("ecs-svc/1".into()), ..Traffic::default() }
        );
    }
}
