//! Chooses stand-ins: made-up values for the parts of labels that are known only at deploy time.
//! Leaving such a label out, or giving it a value of the wrong form, would show problems that the
//! deploy will not have.

use std::collections::BTreeSet;

use model::{Notice, Reason};
use regex::{NoExpand, Regex};
use render::fleet::Fleet;

use crate::input::{Files, Named};

/// One value of each form that a label can need. `PORT` and `NAME` are the container's own.
const FORMS: [&str; 11] = [
    "PORT",
    "true",
    "Host(`NAME.unknown`)",
    "HostSNI(`*`)",
    "unknown@file",
    "name:hash",
    "name:realm:hash",
    "192.0.2.0/24",
    "/unknown",
    "1m",
    "http",
];

/// A label with a stand-in: the indexes of its definition and container, and its key.
type Place = (usize, usize, String);

/// Fills the unknown parts of each label with the first of [`FORMS`] that causes no problem. If
/// none works, the problem is real, and the label gets its original text back.
pub fn choose(
    files: &mut Files,
    render: impl Fn(&Files) -> anyhow::Result<Fleet>,
) -> anyhow::Result<()> {
    let unknown_part = Regex::new(r"\$\{[^}]*\}|\{\{.*?\}\}")?;
    // One label's value can decide whether another is read at all, so each label goes through the
    // forms at its own pace.
    let mut unresolved =
        Vec::from_iter(unresolved_labels(files).into_iter().map(|it| (it, FORMS.iter())));
    while !unresolved.is_empty() {
        let fleet = render(files)?;
        let mut has_changed = false;
        let problems = fleet.notices.problems.distinct();
        let refused =
            problems.filter(|it| it.reason != Reason::UnknownLabel).map(place_of).collect();
        unresolved.retain_mut(|((place, original), forms)| {
            if !is_refused(files, place, &refused) {
                return true;
            }
            let Named { service, definition, .. } = &mut files.definitions[place.0];
            let container = &mut definition.containers[place.1];
            let port = container.ports.first().map_or(80, |it| it.container_port.get()).to_string();
            let form = forms.next().map(|it| it.replace("PORT", &port).replace("NAME", service));
            let value = form.as_ref().map(|it| unknown_part.replace_all(original, NoExpand(it)));
            container.labels.insert(place.2.clone(), value.map_or(original.clone(), Into::into));
            has_changed = true;
            form.is_some()
        });
        if !has_changed {
            break;
        }
    }
    Ok(())
}

/// The labels that need a stand-in, each with as much of its text as is known.
fn unresolved_labels(files: &Files) -> Vec<(Place, String)> {
    let all = files.definitions.iter().enumerate().flat_map(|(index, named)| {
        named.caveats.iter().filter(|it| it.is_stand_in).filter_map(move |caveat| {
            let (name, key) =
                caveat.warning.container.as_ref().zip(caveat.warning.label.clone())?;
            let mut containers = named.definition.containers.iter().enumerate();
            let (at, container) = containers.find(|(_, it)| it.name == *name)?;
            let text = container.labels.get(&key)?.clone();
            Some(((index, at, key), text))
        })
    });
    all.collect()
}

fn is_refused(
    files: &Files,
    (definition, container, key): &Place,
    refused: &BTreeSet<[Option<&String>; 3]>,
) -> bool {
    let Named { service, definition, .. } = &files.definitions[*definition];
    let container = &definition.containers[*container].name;
    refused.contains(&[service, container, key].map(Some))
}

fn place_of<R>(notice: &Notice<R>) -> [Option<&String>; 3] {
    [&notice.service, &notice.container, &notice.label].map(Option::as_ref)
}
