//! Task records in, Prometheus and Traefik documents out. It has no SDK and does no I/O.

mod filter;
pub mod fleet;
mod health;
mod left_out;
mod memo;
mod notices;
mod overlap;
mod places;
pub mod prometheus;
pub mod secrets;
mod shares;
pub mod traefik;
mod typo;

pub use filter::{Filter, Selection};
pub use left_out::record_problems;
pub use notices::{Grouped, Notices};
pub use places::Places;
