//! Problems and warnings on a terminal.

use std::collections::BTreeSet;
use std::fmt::Display;

use model::Notice;

use super::terminal::{Text, count};

/// Why both consumers get a 503.
pub fn no_sweep(placement: impl Display, shards: u16) -> String {
    format!(
        "No sweep has finished for the placement {placement} with {shards} shards, so /prometheus \
         and /traefik answer 503. Wait for one, or run `cloudmap-sd sweep`."
    )
}

/// A sentence about the parameters that were assumed for the routes, if there are any.
pub fn assumptions(assumed: &[String]) -> Option<String> {
    (!assumed.is_empty()).then(|| {
        let assumed = assumed.join(" and ");
        format!(
            "The routes assume {assumed}. Set the real values in Traefik's URL or \
             TraefikParameters."
        )
    })
}

/// Each notice once, however many tasks have it.
pub fn distinct<'a, R: Copy + Ord + 'a>(
    all: impl IntoIterator<Item = &'a Notice<R>>,
) -> BTreeSet<Notice<R>> {
    all.into_iter().map(|notice| Notice { task: None, ..notice.clone() }).collect()
}

/// A notice's sentence, for a reader who knows its service.
pub fn within_service<R: Clone>(notice: &Notice<R>) -> String {
    Notice { service: None, ..notice.clone() }.to_string()
}

pub fn write_table<R: Display>(noun: &str, notices: BTreeSet<Notice<R>>, text: &mut Text) {
    text.heading(&count(notices.len(), noun));
    let rows = notices.into_iter().map(|notice| {
        let owner: Vec<_> = notice.cluster.into_iter().chain(notice.service).collect();
        let container = notice.container.unwrap_or_default();
        [owner.join("/"), container, notice.reason.to_string(), notice.message]
    });
    text.table(["SERVICE", "CONTAINER", "REASON", "WHAT TO CHANGE"], rows);
}
