//! Whether a container is meant for Traefik at all.

use model::{Container, Labels, Reason, TaskRecord, strip_prefix};

use super::error::LabelError;
use super::v1;
use crate::traefik::options::Options;
use crate::traefik::syntax::scalar;

/// Whether a container gets traffic, and if not, why. It prints as a phrase for people.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Exposure {
    /// It is a server of its services.
    #[strum(to_string = "it is routed")]
    Routed,
    /// It has no `traefik.enable`, and `exposedByDefault` is off.
    #[strum(to_string = "it has no traefik.enable=true")]
    NotEnabled,
    /// It has `traefik.enable=false`.
    #[strum(to_string = "it opts out with traefik.enable=false")]
    OptedOut,
    /// Its labels fail `constraints`.
    #[strum(to_string = "its labels do not meet the constraints")]
    FailsConstraints,
    /// It is not running, is unhealthy, or waits for its health check.
    #[strum(to_string = "it is not ready: it must be running, and healthy if it has a check")]
    NotReady,
    /// It has a problem, which is reported.
    #[strum(to_string = "it is held back by a problem")]
    HeldBack,
}

/// Decides from `traefik.enable` and the URL whether the container's labels are read. If the
/// container is admitted and anything was added to `errors`, the container is held back.
pub(crate) fn admit(
    record: &TaskRecord,
    container: &Container,
    options: &Options,
    errors: &mut Vec<LabelError>,
) -> Result<(), Exposure> {
    let labels = &container.labels;
    if record.has_lost_all_labels(container) {
        return Err(Exposure::HeldBack);
    }
    let mut unreadable = Vec::new();
    let enable = read_enable(labels, &mut unreadable);
    if enable == Some(false) {
        return Err(Exposure::OptedOut);
    } else if options.constraints.as_ref().is_some_and(|it| !it.admit(labels)) {
        return Err(Exposure::FailsConstraints);
    }
    // If `traefik.enable` is unreadable, admit the container so that its routers fail closed,
    // unless the value was clearly meant to be off.
    let means_off =
        |error: &LabelError| labels.get(&error.key).is_some_and(|it| scalar::means_off(it));
    let is_admitted = enable.unwrap_or(match &unreadable[..] {
        [] => options.exposed_by_default,
        all => !all.iter().all(means_off),
    });
    errors.append(&mut unreadable);
    if is_admitted {
        return Ok(());
    }
    // Traefik 1 exposed containers by default, so its labels count without traefik.enable.
    errors.extend(v1::as_only_route(labels));
    Err(if errors.is_empty() { Exposure::NotEnabled } else { Exposure::HeldBack })
}

/// Traefik decodes every key that starts with `traefik.enable`, and skips the container if one
/// fails.
fn read_enable(labels: &Labels, errors: &mut Vec<LabelError>) -> Option<bool> {
    let mut enable = None;
    for (key, value) in labels {
        let Some(rest) = strip_prefix(key, "traefik.enable") else { continue };
        if !rest.is_empty() || !key.starts_with("traefik.") {
            let rest = "is not a Traefik label: the nearest is traefik.enable";
            errors.push(LabelError::new(key, Reason::UnknownLabel, rest));
        } else if let Some(value) = scalar::boolean(value) {
            enable = Some(value);
        } else {
            let rest = format!("is {value:?}, but must be true or false");
            errors.push(LabelError::new(key, Reason::InvalidLabel, rest));
        }
    }
    enable
}
