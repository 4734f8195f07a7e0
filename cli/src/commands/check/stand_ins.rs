//! Values for the labels that only a deploy knows. Leaving such a label out, or giving it a value of
//! the wrong form, would show problems that the deploy will not have.

use model::WarningReason::RejectedRule;
use model::{Notice, Reason};
use render::Notices;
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

/// Gives each such label the first value that it accepts. If none will do, the problem is real.
pub fn choose(
    files: &mut Files,
    render: impl Fn(&Files) -> anyhow::Result<Fleet>,
) -> anyhow::Result<()> {
    let open = open_labels(files);
    if open.is_empty() {
        return Ok(());
    }
    for form in FORMS.map(Some).into_iter().chain([None]) {
        let fleet = render(files)?;
        let refused = open.iter().filter(|(place, _)| is_refused(files, place, &fleet));
        let refused = Vec::from_iter(refused);
        if refused.is_empty() {
            break;
        }
        for ((definition, container, key), original) in refused {
            let Named { service, definition, .. } = &mut files.definitions[*definition];
            let container = &mut definition.containers[*container];
            let port = container.ports.first().map_or(80, |it| it.container_port.get()).to_string();
            let value = form.map(|it| it.replace("PORT", &port).replace("NAME", service));
            container.labels.insert(key.clone(), value.unwrap_or_else(|| original.clone()));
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
    let Notices { problems, warnings, .. } = &fleet.notices;
    problems.distinct().any(|it| place_of(it) == place && it.reason != Reason::UnknownLabel)
        || warnings.distinct().any(|it| place_of(it) == place && it.reason == RejectedRule)
}

fn place_of<R>(notice: &Notice<R>) -> [Option<&String>; 3] {
    [&notice.service, &notice.container, &notice.label].map(Option::as_ref)
}
