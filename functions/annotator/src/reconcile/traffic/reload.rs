//! When a worker's reading of a service's shares is too old, and how it gets a new one.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use model::{ClusterArn, Owner, Traffic};
use shared::aws::AwsError;

use crate::ecs::{Ecs, Reading, SERVICES_PER_CALL};
use crate::reconcile::wanted::load;

/// Shorter than the wait for a later look, which thus knows more than the write that it follows.
pub(super) const LIFE: SignedDuration = SignedDuration::from_secs(30);

/// A service that is known to roll needs none: a change of strategy comes with a new deployment.
pub(crate) fn is_due(cached: Option<&Reading>, stored: Option<&Traffic>, now: Timestamp) -> bool {
    let cached = cached.map(|it| &it.traffic);
    Traffic::latest(cached.into_iter().chain(stored)).is_some_and(|it| !it.is_rolling())
        && cached.is_none_or(|it| now.duration_since(it.read_at) > LIFE)
}

/// Gives `services` a reading from `now` or later. Returns the errors, by the service's name.
pub(crate) async fn reload<'a>(
    ecs: &Ecs,
    cluster: &ClusterArn,
    services: &'a BTreeSet<Owner>,
    now: Timestamp,
) -> BTreeMap<&'a str, AwsError> {
    let is_old = |it: &Owner| ecs.traffic(it).is_none_or(|it| it.traffic.read_at < now);
    let missing = || services.iter().filter(|it| is_old(it)).map(Owner::name).collect();
    load(
        missing,
        SERVICES_PER_CALL,
        |names| async move { ecs.reload_traffic(cluster, &names).await },
    )
    .await
}
