//! `shard=i/n`, for answers too large for Lambda and for sharded Prometheus servers.

use std::str::FromStr;

use model::TaskId;

/// One of `count` parts of the fleet. Together they hold every task exactly once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    index: u32,
    count: u32,
}

impl Default for Shard {
    fn default() -> Self {
        Self { index: 0, count: 1 }
    }
}

impl Shard {
    /// Whether the task is in this shard. A task never changes shard while the count is the same.
    pub fn holds(self, task: &TaskId) -> bool {
        self.count == 1 || crc32fast::hash(task.as_str().as_bytes()) % self.count == self.index
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (index, count) = text.split_once('/')?;
            Some(Self { index: index.parse().ok()?, count: count.parse().ok()? })
        };
        parse().filter(|shard| shard.index < shard.count).ok_or_else(|| {
            format!(
                "The parameter shard is {text:?}: write i/n with i from 0 to n-1, as in shard=0/4."
            )
        })
    }
}
