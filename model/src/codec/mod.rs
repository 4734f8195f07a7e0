//! A record as the attributes of one Cloud Map instance. `docs/reference/record-format.md` describes it.
//!
//! Every stored record must open in every later release: add fields, and change none.

mod attributes;
mod body;
mod encode;
mod format;
mod packing;
pub mod service;

pub use attributes::{Attributes, fit, label_attributes};
pub use body::{decode, decode_traffic, is_current, strip};
pub use encode::{CLUSTER_NAME, Encoder, SERVICE_NAME, TooLarge, encode};
pub use format::{DecodeError, FIRST_VERSION, FORMAT, MAJOR_VERSION, check_format};
pub use packing::{get_json, put_json};
