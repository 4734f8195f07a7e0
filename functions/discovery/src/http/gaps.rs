//! Finds *gaps*: data that a URL needs and that Cloud Map is known to lack. With a gap, a 200 would
//! be incomplete, and the consumer would drop whatever it leaves out.

use std::sync::Arc;

use model::{AllowList, ClusterArn};
use render::Filter;
use shared::{Settings, Snapshot};

use super::query::Query;

const WAIT: &str = "Wait for a sweep, or run `cloudmap-sd sweep`.";

/// Why the records cannot answer `query` yet, with the fix.
pub(crate) fn gap(query: &Query, snapshot: &Snapshot, settings: &Settings) -> Option<String> {
    no_sweep(snapshot, settings)
        .or_else(|| unswept_cluster(&query.filter, snapshot))
        .or_else(|| unread_namespace(&query.filter, snapshot))
        .or_else(|| uncopied_label(query, snapshot, settings))
}

/// If none of a URL's clusters is known, it probably has a typo, and an empty answer would remove
/// every route. `snapshots` has one entry for each catalog that the URL keeps.
pub(crate) fn unknown_clusters(filter: &Filter, snapshots: &[&Arc<Snapshot>]) -> Option<String> {
    let may_have_one = |snapshot: &&Arc<Snapshot>| {
        let Some(listed) = snapshot.coverage().map(|it| &it.clusters) else { return true };
        listed.is_empty()
            || filter.clusters.iter().any(|name| listed.contains(ClusterArn::name_in(name)))
            || snapshot.records.iter().any(|record| filter.keeps_cluster(&record.cluster))
    };
    let names = &filter.clusters;
    if names.is_empty() || filter.keeps_any_cluster || snapshots.iter().any(may_have_one) {
        return None;
    }
    Some(format!(
        "The URL has cluster={}, and the last sweep found no such cluster: correct the name. A new \
         cluster is known once a task of it has a record, or after the next sweep.",
        names.join("&cluster=")
    ))
}

fn no_sweep(snapshot: &Snapshot, settings: &Settings) -> Option<String> {
    let obstacle = snapshot.coverage().and_then(|it| it.obstacles.first());
    snapshot.sweep().is_none().then(|| {
        format!(
            "No sweep has finished for the placement {} with {} shards, so Cloud Map may hold only \
             a part of the fleet. {}",
            settings.placement,
            settings.shards,
            obstacle.map_or(WAIT, |it| &it.message)
        )
    })
}

fn unswept_cluster(filter: &Filter, snapshot: &Snapshot) -> Option<String> {
    let is_elsewhere =
        |it: &str| it.parse::<ClusterArn>().is_ok_and(|it| !snapshot.home.holds(&it));
    let mut names =
        filter.clusters.iter().filter(|it| !is_elsewhere(it)).map(|it| ClusterArn::name_in(it));
    let unswept = &snapshot.coverage()?.unswept;
    let name = names.find(|name| unswept.contains(*name))?;
    let mut failures = snapshot.sweep().into_iter().flat_map(|sweep| &sweep.failures);
    let cause = failures.find(|it| it.cluster.as_deref() == Some(name) && it.service.is_none());
    Some(format!(
        "The URL names the cluster {name:?}, which no sweep has read yet. {}",
        cause.map_or(WAIT, |it| &it.message)
    ))
}

fn unread_namespace(filter: &Filter, snapshot: &Snapshot) -> Option<String> {
    if filter.namespaces.is_empty() {
        return None;
    }
    let otherwise = Filter { namespaces: Vec::new(), ..filter.clone() };
    let mut records = snapshot.records.iter();
    let record = records.find(|it| it.awaits_deployment() && otherwise.keeps(it))?;
    Some(format!(
        "The URL names a namespace, and it is not yet known where ECS publishes the task {} of {}, \
         because ecs:DescribeServices or servicediscovery:GetService is failing. /status has the \
         cause after the next sweep.",
        record.id,
        record.owner()
    ))
}

fn uncopied_label(query: &Query, snapshot: &Snapshot, settings: &Settings) -> Option<String> {
    let added = query.label_keys().find(|key| !AllowList::default().allows_label(key))?;
    // A source may copy other labels than we do.
    let label_prefixes =
        snapshot.coverage().map(|it| it.label_prefixes.clone()).unwrap_or_default();
    let lists = [&settings.allow_list, &AllowList { label_prefixes, ..AllowList::default() }];
    let enough = lists.into_iter().filter(|it| query.label_keys().all(|key| it.allows_label(key)));
    let digests = Vec::from_iter(enough.map(AllowList::digest));
    let mut records = snapshot.records.iter();
    let behind =
        records.find(|it| !digests.contains(&it.allow_list) && query.filter.keeps_task(it))?;
    Some(format!(
        "The URL names the label {added:?}, and the task {} was recorded under other \
         CLOUDMAP_SD_LABEL_PREFIXES, so it may only seem to lack it. Each stack needs its \
         prefix. {WAIT}",
        behind.id
    ))
}
