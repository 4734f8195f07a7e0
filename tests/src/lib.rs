//! What the tests, the simulation and the benchmarks stand on: a simulated stack, the Lambda Runtime
//! API for the built binaries, and real Prometheus and Traefik. It panics at whatever goes wrong.

mod lambda;
mod process;
mod programs;
mod stack;
mod web;

pub use lambda::{Lambda, binary, forget_test_variables, url_event};
pub use process::{Process, command_json, project_root, tool};
pub use programs::{Prometheus, Traefik};
pub use stack::{NAMESPACE, SWEEP, Stack, TOKEN, definition};
pub use web::{Answer, App, Server, eventually, free_port, http_get};
