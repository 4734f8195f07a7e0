//! Identifiers, checked once where they enter.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Text that is not the identifier that it should be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{value:?} is not {expected}")]
pub struct InvalidId {
    value: String,
    expected: &'static str,
}

macro_rules! identifier {
    ($(#[$doc:meta])* $name:ident, $expected:literal, $is_valid:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            /// The identifier as AWS writes it.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = InvalidId;

            fn try_from(value: String) -> Result<Self, InvalidId> {
                if $is_valid(value.as_str()) {
                    Ok(Self(value))
                } else {
                    Err(InvalidId { value, expected: $expected })
                }
            }
        }

        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(value: &str) -> Result<Self, InvalidId> {
                value.to_owned().try_into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

identifier!(
    /// A task's id: 32 hex digits today, a dashed UUID on old accounts.
    TaskId,
    "a task id (at most 64 letters, digits and dashes)",
    |id: &str| (1..=64).contains(&id.len()) && id.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
);

identifier!(
    /// `arn:<partition>:ecs:<region>:<account>:cluster/<name>`.
    ClusterArn,
    "a cluster ARN (arn:aws:ecs:<region>:<account>:cluster/<name>)",
    |arn| is_arn(arn, "ecs", "cluster/")
);

identifier!(
    /// `arn:<partition>:servicediscovery:<region>:<account>:service/<id>`.
    ServiceArn,
    "a Cloud Map service ARN (arn:aws:servicediscovery:<region>:<account>:service/<id>)",
    |arn| is_arn(arn, "servicediscovery", "service/")
);

/// Whether ECS allows `text` as the name of a cluster or a service.
pub fn is_ecs_name(text: &str) -> bool {
    (1..=255).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

fn is_arn(arn: &str, service: &str, resource: &str) -> bool {
    arn.len() <= 400
        && arn.bytes().all(|byte| byte.is_ascii_graphic())
        && field(arn, 0) == "arn"
        && field(arn, 2) == service
        && field(arn, 5).strip_prefix(resource).is_some_and(|name| !name.is_empty())
}

fn field(arn: &str, index: usize) -> &str {
    arn.splitn(6, ':').nth(index).unwrap_or_default()
}

fn last_segment(arn: &str) -> &str {
    arn.rsplit('/').next().unwrap_or(arn)
}

impl TaskId {
    /// The id in a task ARN of either format, or a bare id.
    pub fn from_arn(arn: &str) -> Result<Self, InvalidId> {
        last_segment(arn).parse()
    }
}

impl ClusterArn {
    /// A cluster in AWS's example account, for previews and tests.
    pub fn example(name: &str) -> Self {
        Self(format!("arn:aws:ecs:us-east-1:123456789012:cluster/{name}"))
    }

    /// The cluster's short name.
    pub fn name(&self) -> &str {
        last_segment(&self.0)
    }

    /// The name in a cluster's ARN, or the name itself.
    pub fn name_in(name_or_arn: &str) -> &str {
        last_segment(name_or_arn)
    }

    /// Whether `text` could be a cluster's name or its ARN.
    pub fn is_name_or_arn(text: &str) -> bool {
        is_ecs_name(text) || text.parse::<Self>().is_ok()
    }

    /// The cluster's region.
    pub fn region(&self) -> &str {
        field(&self.0, 3)
    }

    /// The cluster's account.
    pub fn account(&self) -> &str {
        field(&self.0, 4)
    }

    /// Whether `name_or_arn` names this cluster.
    pub fn is(&self, name_or_arn: &str) -> bool {
        self.0 == name_or_arn || self.name() == name_or_arn
    }

    /// The ARN up to and with the colon after the account, which all ECS ARNs of the cluster share.
    pub fn arn_prefix(&self) -> &str {
        &self.0[..self.0.len() - field(&self.0, 5).len()]
    }

    /// The ARN of one of the cluster's tasks.
    pub fn task_arn(&self, task: &TaskId) -> String {
        format!("{}task/{}/{task}", self.arn_prefix(), self.name())
    }

    /// The ARN of one of the cluster's services.
    pub fn service_arn(&self, service: &str) -> String {
        format!("{}service/{}/{service}", self.arn_prefix(), self.name())
    }
}

impl ServiceArn {
    /// The service's id, `srv-...`.
    pub fn id(&self) -> &str {
        last_segment(&self.0)
    }

    /// The account that owns the service's namespace.
    pub fn account(&self) -> &str {
        field(&self.0, 4)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_task_arn_formats_give_the_id() {
        for arn in ["arn:aws:ecs:eu-west-1:1:task/shop/ab-12", "arn:aws:ecs:eu-west-1:1:task/ab-12"]
        {
            assert_eq!(TaskId::from_arn(arn).unwrap().as_str(), "ab-12");
        }
    }

    #[test]
    fn a_cluster_arn_keeps_its_partition() {
        let cluster: ClusterArn = "arn:aws-cn:ecs:cn-north-1:42:cluster/shop".parse().unwrap();
        assert_eq!(cluster.service_arn("api"), "arn:aws-cn:ecs:cn-north-1:42:service/shop/api");
        assert_eq!((cluster.region(), cluster.account()), ("cn-north-1", "42"));
    }

    #[test]
    fn other_text_is_refused_by_name() {
        for text in ["", "shop", "arn:aws:ecs:r:1:cluster/", "arn:aws:ecs:r:1:task/x"] {
            let error = text.parse::<ClusterArn>().unwrap_err().to_string();
            assert!(error.starts_with(&format!("{text:?} is not a cluster ARN")), "{error}");
        }
        assert!("a/b".parse::<TaskId>().is_err());
    }
}
