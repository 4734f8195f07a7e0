//! Calls that keep failing cost only what needs them.

mod clusters;
mod deployments;
mod each_call;
mod first_marker;
mod full_catalog;
mod load;
mod reader;
mod replies;

use cloudmap_sd_tests::{SWEEP, Stack};
use simulator::{Aim, Interference, Outage};
use strum::IntoEnumIterator;

use crate::SECOND;

pub const DENIED: Interference = Interference::Fail("AccessDeniedException");
pub const THROTTLED: Interference = Interference::Fail("ThrottlingException");

/// Fails the annotator's calls from now on.
pub fn fail(stack: &Stack, action: &'static str, aim: Aim, effect: Interference) {
    let mut outage = Outage::new(action, aim, effect);
    outage.callers = "annotator";
    stack.aws.add_outage(outage);
}

/// A sweep as the schedule starts it, with the time to give up on what fails.
async fn scheduled_sweep(stack: &Stack) {
    stack.aws.send_message(SWEEP);
    stack.run_for(120 * SECOND).await;
}

/// The same stack with cold functions.
pub fn cold(stack: &Stack) -> Stack {
    let settings =
        shared::settings::Variable::iter().filter_map(|it| Some((it, stack.variables.get(it)?)));
    Stack::deploy(stack.aws.clone(), stack.settings().placement, &Vec::from_iter(settings))
}
