//! Cloud Map's rate limits. AWS documents those of `DiscoverInstances`; the others are reported.

use std::time::Duration;

use super::ECS;
use crate::Simulator;
use crate::bucket::Limit;
use crate::protocol::{AwsError, refuse};
use crate::world::World;

const LIMITS: [Limit; 6] = [
    Limit { name: "DiscoverInstances", burst: 2000.0, per_second: 1000.0 },
    Limit { name: "RegisterInstance", burst: 100.0, per_second: 50.0 },
    Limit { name: "DeregisterInstance", burst: 100.0, per_second: 50.0 },
    Limit { name: "GetService", burst: 50.0, per_second: 50.0 },
    Limit { name: "ListInstances", burst: 50.0, per_second: 50.0 },
    Limit { name: "ListServices", burst: 10.0, per_second: 2.0 },
];

impl Simulator {
    /// From now on Cloud Map has rate limits, from which ECS's own registrations draw too.
    pub fn limit_cloud_map_rates(&self) {
        self.world().cloud_map.has_rate_limits = true;
    }

    /// For `time`, ECS makes this many registrations and as many deregistrations a second, for
    /// tasks that the simulator does not model.
    pub fn add_ecs_registrations(&self, per_second: u32, time: Duration) {
        self.change(|world| {
            for n in 0..per_second * time.as_secs() as u32 {
                world.after(Duration::from_secs(n.into()) / per_second, |world| {
                    for operation in ["RegisterInstance", "DeregisterInstance"] {
                        let _ = world.take_cloud_map_token(ECS, operation);
                    }
                });
            }
        });
    }

    /// How many of the calls of `caller` Cloud Map's rate limits refused. ECS is the caller `ecs`.
    pub fn throttled_by_cloud_map(&self, caller: &str) -> u64 {
        self.world().cloud_map.throttled.get(caller).copied().unwrap_or_default()
    }
}

impl World {
    pub fn take_cloud_map_token(&mut self, caller: &str, operation: &str) -> Result<(), AwsError> {
        let limit = LIMITS.iter().find(|it| it.name == operation && self.cloud_map.has_rate_limits);
        if limit.is_none_or(|limit| self.buckets.take(*limit, self.now)) {
            return Ok(());
        }
        *self.cloud_map.throttled.entry(caller.to_owned()).or_default() += 1;
        let code = if operation == "DiscoverInstances" {
            "RequestLimitExceeded"
        } else {
            "ThrottlingException"
        };
        refuse(code, "Rate exceeded")
    }
}
