//! Faults that last, and are aimed at one operation, cluster, service or definition.

use std::ops::Range;
use std::time::Duration;

use crate::protocol::{last_segment, text, texts};
use crate::world::World;
use crate::{Call, Interference, Simulator};

/// A fault that hits every call that it matches, for a time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outage {
    /// The start of the actions that it hits, such as `ecs:` or `ecs:DescribeTasks`.
    pub action: &'static str,
    /// What the calls must be about.
    pub aim: Aim,
    /// What happens to them.
    pub effect: Interference,
    /// The start of the callers' access keys.
    pub callers: &'static str,
    /// From the simulator's start.
    pub during: Range<Duration>,
}

/// What an outage is aimed at. A call that also names something else fails as a whole.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Aim {
    /// Every call of the action.
    Operation,
    /// A cluster, by name.
    Cluster(String),
    /// An ECS service by name, and the Cloud Map services in which it publishes its tasks.
    Service(String),
    /// Every revision of a family.
    Definition(String),
}

impl Outage {
    /// One that hits every caller, for ever.
    pub fn new(action: &'static str, aim: Aim, effect: Interference) -> Self {
        Self { action, aim, effect, callers: "", during: Duration::ZERO..Duration::MAX }
    }
}

impl Simulator {
    /// Adds an outage.
    pub fn add_outage(&self, outage: Outage) {
        self.world().outages.push(outage);
    }

    /// Ends every outage.
    pub fn end_outages(&self) {
        self.world().outages.clear();
    }
}

impl World {
    pub fn outage_of(&self, call: &Call) -> Option<Interference> {
        let input = &call.input;
        let is_about = |aim: &Aim| match aim {
            Aim::Operation => true,
            Aim::Cluster(name) => last_segment(text(input, "cluster")) == name,
            Aim::Definition(family) => {
                text(input, "taskDefinition").contains(&format!("/{family}:"))
            }
            Aim::Service(name) => {
                texts(input, "services").contains(&name.as_str())
                    || ["Id", "ServiceId"].iter().any(|it| self.publishes(name, text(input, it)))
            }
        };
        let hits = |it: &&Outage| {
            it.during.contains(&self.now)
                && call.action.starts_with(it.action)
                && call.caller.starts_with(it.callers)
                && is_about(&it.aim)
        };
        self.outages.iter().find(hits).map(|outage| outage.effect)
    }
}
