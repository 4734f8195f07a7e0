//! Task records in, Prometheus and Traefik documents out. It has no SDK and does no I/O.

mod filter;
pub mod fleet;
mod health;
mod left_out;
mod notices;
mod overlap;
mod places;
pub mod prometheus;
pub mod secrets;
mod size;
pub mod traefik;
mod typo;
mod weights;

pub use filter::{Filter, Selection};
pub use left_out::record_problems;
pub use notices::{Grouped, Notices};
pub use places::Places;
pub use size::{LAMBDA_BYTES, Limit};
