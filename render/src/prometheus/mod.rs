//! `/prometheus`: http_sd target groups from records. No I/O.
//!
//! Prometheus rejects the whole answer over one invalid label name, and drops a target without a
//! trace over a bad duration, so both are checked here.

mod conventions;
mod duration;
mod endpoint;
mod keys;
mod labels;
mod owners;
mod renderer;
mod scrape;
mod shape;
mod shard;
mod size;

use model::TaskId;

use self::owners::{join, of_owner};
use self::scrape::Scraped;
use crate::filter::Selection;
use crate::notices::Notices;

pub use self::endpoint::Target;
pub(crate) use self::keys::may_hold_a_secret;
pub use self::labels::TargetLabels;
pub use self::renderer::Renderer;
pub use self::scrape::TargetGroup;
pub use self::shape::Shape;
pub use self::shard::Shard;

/// The target groups for `selection`, for a server that can send `limit` bytes.
pub fn build(
    selection: &Selection,
    shape: &Shape,
    limit: Option<usize>,
    notices: Option<&mut Notices>,
) -> Vec<TargetGroup> {
    let groups = by_task(selection, shape, limit, notices, |it| it.group);
    groups.into_iter().map(|(_, group)| group).collect()
}

/// What `keep` makes of each target, by task.
pub(crate) fn by_task<'a, T>(
    selection: &'a Selection,
    shape: &Shape,
    limit: Option<usize>,
    mut notices: Option<&mut Notices>,
    keep: fn(Scraped) -> T,
) -> Vec<(&'a TaskId, T)> {
    let owners = selection
        .by_owner()
        .map(|revisions| of_owner(revisions, shape, limit, notices.as_deref_mut(), keep))
        .collect();
    join(owners, limit, notices)
}
