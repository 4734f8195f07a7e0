//! All containers' objects as one document: which revision and which owner gets each name.

pub mod assemble;
mod claim;
pub mod document;
pub mod groups;
pub mod report;
pub mod revision;
mod scope;
