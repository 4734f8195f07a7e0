//! How a reconcile fails for one task, or for its service.

use model::{Problem, Reason};
use serde::{Deserialize, Serialize};
use shared::aws::{AwsError, causes};

/// AWS's messages have no length limit, and ours must fit in the marker.
const MAX_ANSWER: usize = 400;

/// Our own code for a host whose address override cannot be read.
pub(crate) const INVALID_ADDRESS: &str = "InvalidAddressAttribute";

/// Why something was not done. It is `Clone` because one failed call can fail many tasks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Failure {
    pub reason: Reason,
    /// The call, AWS's answer and the fix.
    pub message: String,
    pub kind: Kind,
    pub part: Part,
}

/// What it takes to fix a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Kind {
    /// Trying again.
    Transient,
    /// Granting a permission. A requeue tries again, in case it is granted and not yet in effect.
    Denied,
    /// A change to the task or the stack. Only the next sweep tries again.
    Permanent,
}

/// What failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Part {
    /// Something that only some tasks need, such as their definition or their host.
    Task,
    /// A call about the whole cluster.
    Cluster,
    /// A read or write of the record, or queueing the requeue that a write needs.
    Store,
}

impl Failure {
    pub fn transient(message: impl Into<String>) -> Self {
        Self {
            reason: Reason::RecordFailed,
            message: message.into(),
            kind: Kind::Transient,
            part: Part::Task,
        }
    }

    /// The sweep as a whole did not finish.
    pub fn of_sweep(message: impl Into<String>) -> Self {
        Self { reason: Reason::SweepFailed, ..Self::transient(message) }
    }

    pub fn out_of_time() -> Self {
        Self::transient("The invocation ran out of time. The next sweep tries again.")
    }

    /// A call about a whole cluster failed. Even a rejected request may work later, so this is
    /// never permanent.
    pub fn of_cluster(error: &AwsError) -> Self {
        let failure = Self::from(error);
        Self { kind: failure.kind.min(Kind::Denied), part: Part::Cluster, ..failure }
    }

    /// The same failure, with `impact` in front of its message to say what it means for the user.
    pub fn with_impact(&self, impact: &str) -> Self {
        Self { message: format!("{impact}: {}", self.message), ..self.clone() }
    }

    pub fn problem(&self) -> Problem {
        Problem::new(self.reason, &self.message)
    }
}

/// A problem is a permanent failure: the task cannot be recorded until something changes.
impl From<Problem> for Failure {
    fn from(Problem { reason, message, .. }: Problem) -> Self {
        Self { reason, message, kind: Kind::Permanent, part: Part::Task }
    }
}

impl From<&AwsError> for Failure {
    fn from(error: &AwsError) -> Self {
        let allow =
            format!("Allow {} to the annotator's role, in every policy that applies", error.action);
        let (kind, fix) = if error.is_denied() {
            (Kind::Denied, allow.as_str())
        } else if error.is("ClientException") || error.is("InvalidInput") {
            (Kind::Permanent, "AWS refuses the request itself: see that what it names exists")
        } else if error.is(INVALID_ADDRESS) {
            (Kind::Permanent, "Correct it with `aws ecs put-attributes`, or delete it")
        } else if error.is_throttled() {
            (Kind::Transient, "If that lasts, find what else uses up the account's rate limit")
        } else {
            (Kind::Transient, "If that lasts, see the AWS Health Dashboard")
        };
        let mut answer = causes(error);
        answer.truncate(answer.floor_char_boundary(MAX_ANSWER));
        let reason =
            if error.is(INVALID_ADDRESS) { Reason::NoAddress } else { Reason::RecordFailed };
        let message = format!("{}. {fix}.", answer.trim_end_matches('.'));
        Self { kind, reason, ..Self::transient(message) }
    }
}

impl From<&shared::Error> for Failure {
    fn from(error: &shared::Error) -> Self {
        let failure = match error {
            shared::Error::Aws(error) => error.into(),
            other => Self::transient(format!("{}.", causes(other))),
        };
        Self { part: Part::Store, ..failure }
    }
}

impl From<shared::Error> for Failure {
    fn from(error: shared::Error) -> Self {
        Self::from(&error)
    }
}
