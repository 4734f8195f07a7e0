//! The calls that arrive, and what a test can do to them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

/// One call, as the simulator received it.
#[derive(Clone, Debug)]
pub struct Call {
    /// The access key that signed it.
    pub caller: String,
    /// As IAM names it: `ecs:DescribeTasks`.
    pub action: String,
    /// The JSON body, or a Query request's form as an object.
    pub input: Value,
}

/// What a test does to one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interference {
    /// It fails with this error code and has no effect. `InternalFailure` is a 500.
    Fail(&'static str),
    /// It arrives this much later.
    Delay(Duration),
    /// It never arrives.
    Hang,
    /// It has its effect, and the reply never arrives.
    LoseReply,
}

pub(crate) type Interferer = Arc<dyn Fn(&Call) -> Option<Interference> + Send + Sync>;

/// The calls received so far, failed ones too.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Calls {
    /// By caller and action.
    pub counts: BTreeMap<(String, String), u64>,
    /// How many ECS's token buckets refused.
    pub throttled: u64,
}

impl Calls {
    /// How many calls have a caller and an action that start so. `""` matches all.
    pub fn count(&self, caller: &str, action: &str) -> u64 {
        let matching = self
            .counts
            .iter()
            .filter(|((by, of), _)| by.starts_with(caller) && of.starts_with(action));
        matching.map(|(_, count)| count).sum()
    }
}
