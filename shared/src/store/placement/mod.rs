//! Where records are kept. Nothing outside this folder asks which placement is in use, or what a
//! site is, but for the reader of other stacks, which takes only catalogs.

mod catalog;
mod entry;
mod in_place;
mod instances;
mod interface;
mod service_list;
mod site;

use std::sync::Arc;

use self::catalog::Catalog;
use self::in_place::InPlace;
use crate::settings::PlacementKind;

pub use catalog::preview;
pub use entry::{Entry, digest};
pub(crate) use instances::Instances;
pub(crate) use interface::Placement;
pub use interface::{Current, Goal, Step};
pub(crate) use site::{Listing, ServiceToRead};
pub use site::{Scope, Site};

pub(crate) fn choose(instances: Arc<Instances>) -> Box<dyn Placement> {
    match instances.settings.placement {
        PlacementKind::Catalog => Box::new(Catalog::new(instances)),
        PlacementKind::InPlace => Box::new(InPlace::new(instances)),
    }
}
