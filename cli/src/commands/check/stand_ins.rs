//! Values for the labels that only a deploy knows. Leaving such a label out, or giving it a value of
//! the wrong form, would show problems that the deploy will not have.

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

/// Gives the unknown parts of each such label the first value that it accepts. If none will do, the problem is real.
pub fn choose(
    files: &mut Files,
    render: impl Fn(&Files) -> anyhow::Result<Fleet>,
) -> anyhow::Result<()> {
    let unknown_part = Regex::new(r"\$\{[^}]*\}|\{\{.*?\}\}")?;
    // One label's value decides whether another is read at all, so each has its own turns.
    let mut open = Vec::from_iter(open_labels(files).into_iter().map(|it| (it, FORMS.iter())));
    while !open.is_empty() {
        let (fleet, mut has_changed) = (render(files)?, false);
        open.retain_mut(|((place, original), forms)| {
            if !is_refused(files, place, &fleet) {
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

/// Each with its text as far as that is known.
fn open_labels(files: &Files) -> Vec<(Place, String)> {
    let all = files.definitions.iter().enumerate().flat_map(|(index, named)| {
        named.doubts.iter().filter(|it| it.is_stand_in).filter_map(move |doubt| {
            let (name, key) = doubt.warning.container.as_ref().zip(doubt.warning.label.clone())?;
            let mut containers = named.definition.containers.iter().enumerate();
            let (at, container) = containers.find(|(_, it)| it.name == *name)?;
            let text = container.labels.get(&key)?.clone();
            Some(((index, at, key), text))
        })
    });
    all.collect()
}

fn is_refused(files: &Files, (definition, container, key): &Place, fleet: &Fleet) -> bool {
    let Named { service, definition, .. } = &files.definitions[*definition];
    let container = &definition.containers[*container].name;
    let place = [service, container, key].map(Some);
    let mut problems = fleet.notices.problems.distinct();
    problems.any(|it| place_of(it) == place && it.reason != Reason::UnknownLabel)
}

fn place_of<R>(notice: &Notice<R>) -> [Option<&String>; 3] {
    [&notice.service, &notice.container, &notice.label].map(Option::as_ref)
}
