//! From a request to its answer, whatever server it came through.

pub mod function_url;
mod gaps;
mod metrics;
mod parameters;
pub mod query;
pub mod reading;
pub mod response;
pub mod routes;
pub mod status;
