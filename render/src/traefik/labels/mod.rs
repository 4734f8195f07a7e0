//! One container's labels as routers, services and middlewares, whatever other containers say.

mod decode;
pub mod definition;
pub mod exposure;
mod hold_back;
mod middleware;
pub mod object;
mod schema;
pub mod server;
mod tree;
