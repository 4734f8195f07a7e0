//! Cloud Map's documented limits.

use super::Attributes;
use crate::protocol::{AwsError, refuse};

pub(super) fn check_instance(id: &str, attributes: &Attributes) -> Result<(), AwsError> {
    let invalid = |what: String| refuse("InvalidInput", what);
    if !(1..=64).contains(&id.len())
        || !id.chars().all(|c| c.is_ascii_alphanumeric() || "_/:.@-".contains(c))
    {
        return invalid(format!("The instance id {id:?} is not valid"));
    }
    for (key, value) in attributes {
        if !(1..=255).contains(&key.len()) || !key.chars().all(|c| matches!(c, '!'..='~')) {
            return invalid(format!("The attribute key {key:?} is not valid"));
        }
        let printable = value.chars().all(|c| matches!(c, ' '..='~' | '\t'));
        if value.len() > 1024 || !printable || value.starts_with([' ', '\t']) {
            return invalid(format!("The value of the attribute {key:?} is not valid"));
        }
    }
    if attributes.keys().filter(|key| !key.starts_with("AWS_")).count() > 30 {
        return invalid("An instance has at most 30 custom attributes".to_owned());
    }
    if attributes.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() > 5000 {
        return invalid("An instance's attributes have at most 5,000 characters".to_owned());
    }
    Ok(())
}

pub(super) fn check_room(
    in_service: usize,
    in_namespace: usize,
    namespace_quota: usize,
) -> Result<(), AwsError> {
    if in_service >= 1000 || in_namespace >= namespace_quota {
        return refuse("ResourceLimitExceeded", "The limit on the number of instances is reached");
    }
    Ok(())
}
