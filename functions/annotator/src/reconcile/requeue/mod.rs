//! The looks that follow a look, and their way onto the queue.

mod outbox;
mod rules;

pub(super) use outbox::Outbox;
pub(super) use rules::{Requeue, after_full_site, after_refused_write, before_writing};
