//! What becomes of each of the user's task definitions.

use model::{AllowList, ClusterArn, NetworkMode, Owner, Reason};
use render::fleet::{Fleet, Service};
use render::traefik::Options;
use serde::Serialize;
use shared::Snapshot;

use super::terminal::{self, Text, Tone, count};
use super::{services, unserved};
use crate::input::{CLUSTER, Files, Named};

/// What one definition gives.
#[derive(Serialize)]
pub struct Outcome<'a> {
    file: &'a str,
    network_mode: NetworkMode,
    #[serde(rename = "service")]
    name: &'a str,
    #[serde(flatten)]
    pub service: Service<'a>,
    /// Why something is in no answer, where that is no problem.
    notes: Vec<String>,
}

/// Each definition's part of `fleet`, with what only the definition shows.
pub fn outcomes<'a>(
    files: &'a Files,
    fleet: &'a Fleet,
    snapshot: &Snapshot,
    options: &Options,
    allow_list: &AllowList,
) -> Vec<Outcome<'a>> {
    let mut services = fleet.services();
    let outcomes = files.definitions.iter().map(|named| {
        let Named { file, service: name, definition, .. } = named;
        let mut service = services.remove(&(CLUSTER.to_owned(), name.clone())).unwrap_or_default();
        service.problems.extend(unserved::misspelt_prefixes(definition, allow_list));
        let doubts = named.doubts.iter().filter(|it| it.matters(definition, allow_list));
        let (cluster, group) = (ClusterArn::example(CLUSTER), Owner::group_of(name));
        service.warnings.extend(doubts.map(|it| it.warning.clone().of_owner(&cluster, &group)));
        for problem in service.problems.iter_mut().filter(|_| named.is_mode_assumed) {
            if problem.reason == Reason::PortNotBound {
                problem.message += " The file names no network mode: for Fargate, pass \
                                    --network-mode awsvpc.";
            }
        }
        let notes = match snapshot.records.iter().find(|it| it.service() == Some(name)) {
            Some(record) => unserved::notes(record, &service, options),
            None if service.problems.is_empty() && service.warnings.is_empty() => {
                vec![format!("{} {}", unserved::NO_LABELS, unserved::IMAGE_LABELS)]
            }
            None => Vec::new(),
        };
        Outcome { file, network_mode: definition.network_mode, name, service, notes }
    });
    outcomes.collect()
}

/// Names each unreadable file on standard error.
pub fn complain(files: &Files) {
    files.unreadable.iter().for_each(|it| terminal::error(&it.cause.in_file(&it.file)));
}

/// The outcomes, and their totals.
pub fn write(files: &Files, outcomes: &[Outcome], text: &mut Text) {
    for Outcome { file, network_mode, name, service, notes } in outcomes {
        text.heading(&format!("{file}: {name} ({network_mode})"));
        services::write(service, text);
        notes.iter().for_each(|note| text.row(Tone::Plain, "note", note));
    }
    let mut totals = services::totals(outcomes.iter().map(|it| &it.service));
    if !files.unreadable.is_empty() {
        totals = format!("{totals}, {}", count(files.unreadable.len(), "unreadable file"));
    }
    text.gap();
    text.line(&totals);
}
