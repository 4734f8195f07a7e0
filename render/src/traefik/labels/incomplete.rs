//! Reports labels whose values are missing from a record, because they were too large or their key
//! misspells `traefik`. Any of them may have been a guard, so each is an error.

use model::{Labels, LeftOut, Reason, misspells_traefik};

use super::error::LabelError;

const TOO_LARGE: &str = "does not fit in a Cloud Map instance (5,000 characters), even compressed: \
                         shorten it, or move its middleware to Traefik's file provider";

/// Adds an error for each such label. It replaces whatever the decoder made of the missing value.
pub(crate) fn report(labels: &Labels, errors: &mut Vec<LabelError>) {
    for (key, value) in labels {
        if value == LeftOut::VALUE {
            errors.retain(|error| error.key != *key);
            errors.push(LabelError::new(key, Reason::LabelsTooLarge, TOO_LARGE));
        } else if misspells_traefik(key) {
            let rest = "is not a Traefik label: start it with traefik";
            errors.push(LabelError::new(key, Reason::UnknownLabel, rest));
        }
    }
}
