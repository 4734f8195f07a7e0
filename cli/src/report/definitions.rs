//! What becomes of each of the user's task definitions.

use std::collections::{BTreeMap, BTreeSet};

use model::{AllowList, ClusterArn, NetworkMode, Owner, Reason};
use render::fleet::{Fleet, Service};
use render::traefik::Options;
use serde::Serialize;
use shared::Snapshot;

use super::terminal::{self, Text, Tone, count};
use super::{services, unserved};
use crate::input::{Files, Named, Skipped};

/// What one definition gives.
#[derive(Serialize)]
pub struct CheckedDefinition<'a> {
    #[serde(skip)]
    pub named: &'a Named,
    file: &'a str,
    network_mode: NetworkMode,
    pub cluster: &'a str,
    #[serde(rename = "service")]
    pub name: &'a str,
    #[serde(flatten)]
    pub service: Service<'a>,
    /// Why something is not served, in cases that are not problems.
    pub notes: Vec<String>,
}

/// Each definition's part of `fleet`, with what only the definition shows.
pub fn outcomes<'a>(
    files: &'a Files,
    cluster: &'a ClusterArn,
    fleet: &'a Fleet,
    snapshot: &Snapshot,
    options: &Options,
    allow_list: &AllowList,
) -> Vec<CheckedDefinition<'a>> {
    let mut services = fleet.services();
    let cluster_name = fleet.home.name_of(cluster);
    let in_cluster = snapshot.records.iter().filter(|record| record.cluster == *cluster);
    let records: BTreeMap<_, _> = in_cluster.map(|record| (&record.group, record)).collect();
    let outcomes = files.definitions.iter().map(|named| {
        let Named { file, service: name, definition, .. } = named;
        let mut service =
            services.remove(&(cluster_name.to_owned(), name.clone())).unwrap_or_default();
        // The renderer reports some of these too, but cannot suggest the right key. Replace its
        // problems.
        for problem in unserved::misspelt_prefixes(definition, allow_list) {
            service
                .problems
                .retain(|it| it.label != problem.label || it.container != problem.container);
            service.problems.push(problem);
        }
        let caveats = named.caveats.iter().filter(|it| it.matters(definition, allow_list));
        let group = Owner::group_of(name);
        service.warnings.extend(caveats.map(|it| it.warning.clone().of_owner(cluster, &group)));
        for problem in service.problems.iter_mut().filter(|_| named.is_mode_assumed) {
            if problem.reason == Reason::PortNotBound {
                problem.message += " The file names no network mode: for Fargate, pass \
                                    --network-mode awsvpc.";
            }
        }
        let notes = match records.get(&group) {
            Some(record) => unserved::notes(record, &service, options),
            None if service.problems.is_empty() && service.warnings.is_empty() => {
                vec![format!("{} {}", unserved::NO_LABELS, unserved::IMAGE_LABELS)]
            }
            None => Vec::new(),
        };
        CheckedDefinition {
            named,
            file,
            network_mode: definition.network_mode,
            cluster: cluster_name,
            name,
            service,
            notes,
        }
    });
    outcomes.collect()
}

/// Names each unreadable file on standard error.
pub fn print_unreadable(unreadable: &[Skipped]) {
    unreadable.iter().for_each(|it| terminal::error(&it.cause.in_file(&it.file)));
}

pub fn write(outcomes: &[CheckedDefinition], text: &mut Text) {
    for CheckedDefinition { file, network_mode, name, service, notes, .. } in outcomes {
        text.heading(&format!("{file}: {name} ({network_mode})"));
        services::write(service, text);
        notes.iter().for_each(|note| text.row(Tone::Plain, "note", note));
    }
}

/// `5 targets, 2 routes, 1 problem, 1 unreadable file`.
pub fn totals<'a>(
    services: impl Iterator<Item = &'a Service<'a>> + Clone,
    unreadable: &[Skipped],
) -> String {
    let files = BTreeSet::from_iter(unreadable.iter().map(|it| &it.file));
    match files.len() {
        0 => services::totals(services),
        number => format!("{}, {}", services::totals(services), count(number, "unreadable file")),
    }
}
