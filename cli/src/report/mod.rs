//! What we show, on a terminal and on the page.

mod bill;
pub mod definitions;
mod notices;
pub mod page;
pub mod progress;
pub mod services;
pub mod terminal;
pub mod unserved;

pub use bill::Bill;
pub use notices::{assumptions, distinct, no_sweep, within_service, write_table};
pub use services::{describe_deployment, describe_route, describe_source, describe_target};
pub use terminal::{Exit, Text, Tone, count};
