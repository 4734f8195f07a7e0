//! Where records are kept: in our own catalog, or in place on ECS's instances. Code outside this
//! folder does not depend on the placement. The exception is the reader of other stacks, which
//! reads only catalogs.

mod catalog;
mod entry;
mod in_place;
mod instances;
mod interface;
mod scope;
mod service_list;

use std::sync::Arc;

use self::catalog::Catalog;
use self::in_place::InPlace;
use crate::settings::PlacementKind;

pub use catalog::preview;
pub use entry::{Entry, digest};
pub(crate) use instances::Instances;
pub(crate) use interface::Placement;
pub use interface::{Current, Goal, Step};
pub use scope::{CloudMapService, Scope};
pub(crate) use scope::{Listing, ServiceToRead};

pub(crate) fn choose(instances: Arc<Instances>) -> Box<dyn Placement> {
    match instances.settings.placement {
        PlacementKind::Catalog => Box::new(Catalog::new(instances)),
        PlacementKind::InPlace => Box::new(InPlace::new(instances)),
    }
}
