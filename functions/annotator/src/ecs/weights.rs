//! Works out the weights of a service's deployments from what ECS says. No I/O.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use aws_sdk_ecs::types as sdk;
use jiff::Timestamp;
use model::Traffic;
use shared::aws::AwsError;

use super::task::timestamp;
use crate::timing::after;

/// The stage that we report for a service with several task sets.
pub(crate) const TASK_SETS: &str = "TASK_SETS";

/// One deploy creates its deployment and its service deployment within this time of each other.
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

type Weights = BTreeMap<String, u16>;

/// One revision of a service deployment.
struct WeightedRevision {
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

/// The PRIMARY task set gets all traffic. Its tasks' `startedBy` is its id or its external id, so
/// both get the weight.
pub(super) fn of_task_sets(sets: &[sdk::TaskSet]) -> Traffic {
    let primary = sets.iter().filter(|it| it.status() == Some("PRIMARY"));
    let weights = all_to(primary.flat_map(|it| it.id.iter().chain(&it.external_id)));
    let is_open = sets.len() > 1;
    Traffic { weights, is_open, stage: is_open.then(|| TASK_SETS.to_owned()), ..Traffic::default() }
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

    /// The weights when the service deployment that ECS gave does not describe the newest
    /// deployment.
    pub fn outdated(&self) -> Traffic {
        self.by_strategy("ECS does not show the newest deployment yet")
    }

    /// The weights when the service deployment cannot be read. The doubt is stored, so it omits the
    /// error's details, which would differ each time and cause a write.
    pub fn unreadable(&self, error: &AwsError, had_weights: bool) -> Traffic {
        let doubt = if error.is_denied() {
            format!("{} is denied: allow it to the annotator's role", error.action)
        } else {
            format!("{} is failing", error.action)
        };
        if had_weights && self.ids.len() > 1 { unknown(&doubt) } else { self.by_strategy(&doubt) }
    }

    /// The weights that follow from the service's strategy alone, without a service deployment.
    fn by_strategy(&self, doubt: &str) -> Traffic {
        match &self.ids[..] {
            _ if self.rolls => self.rolling(),
            [] | [_] => Traffic { weights: all_to(&self.ids), ..Traffic::default() },
            _ => unknown(doubt),
        }
    }

    /// ECS's own rollback makes no new deployment: an older one is PRIMARY again.
    fn rolling(&self) -> Traffic {
        let restored = self.primary.clone().filter(|it| Some(it) != self.ids.first());
        Traffic { restored, ..Traffic::default() }
    }

    /// The weights from a service deployment. ECS's own figures are used if it gives any. Otherwise
    /// its status and stage decide whether the old revision (blue) or the new one (green) gets all
    /// traffic.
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
        let Some((target, sources)) = self.weighted_revisions(deployment) else {
            return self.by_strategy("ECS's revisions cannot be matched to its deployments");
        };

        let weights = by_weight(&target, &sources);
        let green = Some(all_to([&target.id]));
        let blue = (sources.len() == 1).then(|| all_to([&sources[0].id]));
        let restored = deployment.rollback().and_then(|it| it.service_revision_arn()).map(id_in);
        let restored = restored.filter(|id| self.ids.contains(id)).map(|id| all_to([&id]));
        let if_no_weights = |doubt: &str| weights.is_none().then(|| doubt.to_owned());
        let if_weights_differ = |by_stage: &Option<Weights>| {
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
        let stage = is_open.then(|| truncate(shown));
        // ECS's weights are a snapshot, and are outdated once the deployment or its rollback has
        // succeeded.
        match weights.filter(|_| !status.ends_with("SUCCESSFUL")).or(by_stage) {
            Some(weights) => {
                let waiting = Some(target.id).filter(|id| !weights.contains_key(id));
                Traffic { weights, is_open, stage, doubt, waiting, ..Traffic::default() }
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

    /// The target revision and the source revisions, each matched to its deployment.
    ///
    /// AWS does not promise that a revision's number is its deployment's id. If none match, they
    /// are paired by order. Returns `None` if the order cannot be trusted: while an earlier
    /// deployment is still draining, or if the list of deployments predates this deploy.
    fn weighted_revisions(
        &self,
        deployment: &sdk::ServiceDeployment,
    ) -> Option<(WeightedRevision, Vec<WeightedRevision>)> {
        let revisions = revisions(deployment);
        let ids_match =
            revisions.iter().filter_map(|it| id_of(it)).any(|id| self.ids.contains(&id));
        let is_later =
            timestamp(deployment.created_at()) > self.newest_at.map(|it| after(it, SAME_DEPLOY));
        if !ids_match && (is_later || self.ids.len() != revisions.len().max(2)) {
            return None;
        }
        let mut weighted_revisions =
            revisions.into_iter().enumerate().filter_map(|(index, revision)| {
                let id = if ids_match { id_of(revision) } else { self.ids.get(index).cloned() };
                Some(WeightedRevision {
                    id: id?,
                    weight: revision.requested_production_traffic_weight(),
                })
            });
        Some((weighted_revisions.next()?, weighted_revisions.collect()))
    }
}

/// The target revision, and then the sources. ECS can list a source without tasks beside one with
/// tasks, and give both the weight 100. The one without tasks is left out.
fn revisions(deployment: &sdk::ServiceDeployment) -> Vec<&sdk::ServiceRevisionSummary> {
    let mut sources = Vec::from_iter(deployment.source_service_revisions());
    if sources.iter().any(|it| it.running_task_count() > 0) {
        sources.retain(|it| it.running_task_count() > 0);
    }
    deployment.target_service_revision().into_iter().chain(sources).collect()
}

/// ECS's percentages as thousandths, or `None` if none is above zero. The first revision that has
/// no percentage gets the remainder.
fn by_weight(target: &WeightedRevision, sources: &[WeightedRevision]) -> Option<Weights> {
    let weighted_revisions = || sources.iter().chain([target]);
    let given = weighted_revisions().filter_map(|it| it.weight).reduce(|sum, it| sum + it)?;
    let mut left = Some(100.0 - given);
    let mut weights = Weights::new();
    for revision in weighted_revisions() {
        let percent = revision.weight.or_else(|| left.take()).unwrap_or_default();
        let thousandths = (percent * 10.0).round().clamp(0.0, 1000.0) as u16;
        if thousandths > 0 {
            weights.insert(revision.id.clone(), thousandths);
        }
    }
    (!weights.is_empty()).then_some(weights)
}

/// ECS is shifting the traffic, and we do not know how far.
fn unknown(doubt: &str) -> Traffic {
    Traffic { is_open: true, doubt: Some(doubt.to_owned()), ..Traffic::default() }
}

fn not_known(what: &str, name: &str) -> String {
    format!("ECS gives the {what} {:?}, which this release does not know", truncate(name))
}

fn all_to<'a>(ids: impl IntoIterator<Item = &'a String>) -> Weights {
    ids.into_iter().map(|id| (id.clone(), Traffic::WHOLE)).collect()
}

fn id_of(revision: &sdk::ServiceRevisionSummary) -> Option<String> {
    revision.arn().map(id_in)
}

/// The `startedBy` of the tasks of `...:service-revision/<cluster>/<service>/<number>`.
fn id_in(revision_arn: &str) -> String {
    format!("ecs-svc/{}", revision_arn.rsplit('/').next().unwrap_or_default())
}

/// Shortens a name from ECS, so that it fits in the service record.
fn truncate(name: &str) -> String {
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
                rollout(false, "ecs-svc/2").read(&deployment.build()).weights.is_empty()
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
