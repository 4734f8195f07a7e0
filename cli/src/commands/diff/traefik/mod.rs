//! What Traefik has from its ECS provider against our document.

mod comparison;
mod fields;
mod table;

pub use comparison::compare;
