//! Leaves out jobs. A job is a standalone task that runs an ECS service's task definition, such as
//! a migration. It has the service's labels, but usually runs a command that serves no requests.

use foldhash::HashSet;
use model::{ClusterArn, Warning, WarningReason};

use super::revision::RevisionContainer;
use crate::notices::Notices;
use crate::traefik::labels::Section;

/// Leaves out each standalone task that shares its family and a router name with an ECS service.
/// The job's revision may be newer, with a rule that would outrank the service's.
pub(crate) fn leave_out_jobs(
    revisions: &mut Vec<RevisionContainer>,
    mut notices: Option<&mut Notices>,
) {
    let is_standalone = |it: &RevisionContainer| it.owner.service().is_none();
    if !revisions.iter().any(is_standalone) {
        return;
    }
    let of_services: HashSet<_> =
        revisions.iter().filter(|it| !is_standalone(it)).flat_map(routers).collect();
    revisions.retain(|revision| {
        let is_job =
            is_standalone(revision) && routers(revision).any(|it| of_services.contains(&it));
        if is_job && let Some(notices) = &mut notices {
            let rest = "has no effect in a standalone task with the family and routers of an ECS \
                        service: to route it, give it a family or router names of its own";
            let warning = Warning::about("traefik.enable", WarningReason::StandaloneTask, rest);
            revision.report(warning, &mut notices.warnings);
        }
        !is_job
    });
}

/// The name of each router, with the cluster and the family that have it.
fn routers<'a>(
    revision: &RevisionContainer<'a>,
) -> impl Iterator<Item = (&'a ClusterArn, &'a str, &'a str)> + use<'a> {
    let record = revision.record();
    let routers =
        revision.definition.objects.iter().filter(|it| it.kind.section == Section::Routers);
    routers.map(|router| (&record.cluster, record.family.as_str(), router.name.as_str()))
}
