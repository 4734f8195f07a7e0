//! All containers' objects as one document: which revision and which owner gets each name.

pub mod assemble;
mod claim;
mod document;
mod groups;
mod report;
pub mod revision;
mod scope;
pub mod shares;
mod weighted;

pub use document::{Configuration, Route};
pub(crate) use groups::{Claims, Trust};
pub(crate) use report::Reporter;
pub(crate) use revision::{Readiness, Revision};
