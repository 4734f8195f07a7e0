//! What one poll leaves for the next.

pub mod rendered;
pub mod snapshot;
