//! The read path: Cloud Map records in, Prometheus and Traefik documents out. It never calls ECS.

mod auth;
mod cache;
mod catalogs;
mod http;
mod route;

pub use self::auth::Caller;
pub use self::cache::snapshot::ReadError;
pub use self::catalogs::Catalogs;
pub use self::http::query::{Query, QueryError};
pub use self::http::reading::{Reading, ReadingError};
pub use self::http::response::{Refusal, SweepAge, is_failure};
pub use self::http::routes::Discovery;
pub use self::http::{function_url, status};
pub use self::route::Route;
