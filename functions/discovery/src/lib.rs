//! The read path: Cloud Map records in, Prometheus and Traefik documents out. It never calls ECS.

mod auth;
mod catalogs;
mod http;
mod route;
mod router_log;

pub use self::auth::Caller;
pub use self::catalogs::{Catalogs, ReadError};
pub use self::http::query::{Query, QueryError};
pub use self::http::response::{HttpError, SweepAge, is_failure};
pub use self::http::routes::{Discovery, ServerMemory};
pub use self::http::view::{View, ViewError};
pub use self::http::{function_url, status};
pub use self::route::Route;
