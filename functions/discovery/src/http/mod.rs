//! From a request to its answer, whatever server it came through.

mod answers;
pub mod function_url;
mod gaps;
mod metrics;
mod parameters;
pub mod query;
pub mod response;
pub mod routes;
pub mod status;
pub mod view;
