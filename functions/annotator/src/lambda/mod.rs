//! What Lambda sends: queue messages, direct invocations, and CloudFormation's requests.

pub mod custom_resource;
mod event;
mod invocation;

pub use event::{Message, TaskEvent};
pub use invocation::Handled;
pub(crate) use invocation::Handler;
