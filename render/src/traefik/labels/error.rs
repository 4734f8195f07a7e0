//! What is wrong with one label. It becomes a [`Problem`] once its consequences are known.

use std::fmt::Display;

use model::{Problem, Reason};

#[derive(Debug)]
pub(crate) struct LabelError {
    pub key: String,
    pub reason: Reason,
    /// The rest of a sentence that starts with the key.
    rest: String,
    /// A further sentence for the message, if the error affects more than its own object.
    pub consequence: &'static str,
}

impl LabelError {
    pub fn new(key: &str, reason: Reason, rest: impl Display) -> Self {
        Self { key: key.to_owned(), reason, rest: rest.to_string(), consequence: "" }
    }
}

impl From<LabelError> for Problem {
    fn from(error: LabelError) -> Self {
        let mut problem = Self::about(&error.key, error.reason, error.rest);
        problem.message.push_str(error.consequence);
        problem
    }
}
