//! What is wrong with one label. It becomes a problem once its cost is known.

use std::fmt::Display;

use model::{Problem, Reason};

const DROPS_A_ROUTER: &str = " A router that it may belong to is left out, as its rule is unknown \
                              or names no exact host, and the container's other routers are closed.";

const CLOSES_THE_OTHERS: &str =
    " The container's other routers are closed, since they could lead past its middlewares.";

#[derive(Debug)]
pub(crate) struct LabelError {
    pub key: String,
    pub reason: Reason,
    /// The rest of a sentence that starts with the key.
    rest: String,
    /// Whether it costs a router that cannot answer 503, and so closes the container's others.
    pub drops_a_router: bool,
}

impl LabelError {
    pub fn new(key: &str, reason: Reason, rest: impl Display) -> Self {
        Self { key: key.to_owned(), reason, rest: rest.to_string(), drops_a_router: false }
    }
}

impl From<LabelError> for Problem {
    fn from(error: LabelError) -> Self {
        let mut problem = Self::about(&error.key, error.reason, error.rest);
        if error.drops_a_router {
            let is_refused = error.reason == Reason::HostNotAllowed;
            problem.message.push_str(if is_refused { CLOSES_THE_OTHERS } else { DROPS_A_ROUTER });
        }
        problem
    }
}
