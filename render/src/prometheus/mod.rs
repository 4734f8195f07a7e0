//! `/prometheus`: http_sd target groups from records. No I/O.
//!
//! Prometheus rejects the whole answer over one invalid label name, and drops a target without a
//! trace over a bad duration, so both are checked here.

mod answer;
mod conventions;
mod duration;
mod endpoint;
mod keys;
mod labels;
mod members;
mod scrape;
mod shape;
mod shard;

pub use self::answer::build;
pub(crate) use self::answer::{Report, build_with_report};
pub use self::endpoint::Target;
pub(crate) use self::keys::may_hold_a_secret;
pub use self::labels::TargetLabels;
pub use self::shape::Shape;
pub use self::shard::Shard;
