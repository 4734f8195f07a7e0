//! The read path: Cloud Map records in, Prometheus and Traefik documents out. It never calls ECS.

mod answers;
mod auth;
mod filter;
pub mod function_url;
mod gaps;
mod metrics;
pub mod notices;
pub mod prometheus;
mod query;
mod reader;
mod routes;
mod secret;
pub mod status;
pub mod traefik;

pub use filter::Filter;
pub use query::{Query, QueryError};
pub use reader::ReadError;
pub use routes::{Discovery, Refusal, Route, SweepAge};
