//! Where records are kept. Nothing outside this folder asks which placement is in use, or what a
//! site is.

mod catalog;
pub(crate) mod entry;
mod in_place;
pub(crate) mod instances;
pub(crate) mod interface;
mod service_list;
pub(crate) mod site;

use std::sync::Arc;

use self::catalog::Catalog;
use self::in_place::InPlace;
use self::instances::Instances;
use self::interface::Placement;
use crate::settings::PlacementKind;

pub use catalog::preview;
pub use interface::{Goal, Standing, Step};
pub use site::{Scope, Site};

pub(crate) fn choose(instances: Arc<Instances>) -> Box<dyn Placement> {
    match instances.settings.placement {
        PlacementKind::Catalog => Box::new(Catalog::new(instances)),
        PlacementKind::InPlace => Box::new(InPlace::new(instances)),
    }
}
