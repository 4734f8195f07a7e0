//! What every AWS client of ours has in common.

pub mod cloud_map;
mod config;
mod discovered;
mod error;
mod pacer;
mod plain_http;
pub(crate) mod role;

pub use config::{Clock, bounded, loader, own_retry_budget};
pub use error::{AwsError, causes, optional};
pub use pacer::Pacer;
pub use plain_http::{JsonApi, QueryApi, put, signed};
