//! What one seed decides: the fleet, what happens to it, and what goes wrong.

use std::time::Duration;

use fastrand::Rng;
use shared::settings::PlacementKind;
use simulator::{Conditions, Fault, Faults, Quirks};

use crate::choice::pick;
use crate::scheduler::{Happening, Service};
use crate::troubles::{Troubles, UNLUCKY_CLUSTER};

/// How much goes wrong, which decides what is promised.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FaultProfile {
    /// Nothing: every service has a server in every poll.
    Calm,
    /// Only events are lost: right after one sweep.
    Lossy,
    /// Anything but a lost event or a read over 10 s stale: right once the queue drains.
    Rough,
    /// Anything: right after one sweep.
    Hostile,
}

#[derive(Clone, Debug)]
pub struct Schedule {
    pub seed: u64,
    pub placement: PlacementKind,
    pub shards: u16,
    pub profile: FaultProfile,
    pub conditions: Conditions,
    /// The chance that an invocation dies at one of its calls.
    pub crashes: f64,
    /// The pauses between the sweeps that run beside the two workers.
    pub sweeps: Vec<Duration>,
    pub services: Vec<Service>,
    /// The recheck for tags also repairs other things, and would hide a fault in them.
    pub copies_tags: bool,
    pub quirks: Quirks,
    /// Only in a company's schedule.
    pub troubles: Option<Troubles>,
}

impl Schedule {
    /// One seed in four is a company's, and one in five has deploys that shift traffic.
    pub fn from_seed(seed: u64) -> Self {
        let schedule = Self::of_a_team(seed);
        let schedule = if seed % 4 == 3 { schedule.widen() } else { schedule };
        if seed % 5 == 4 { schedule.with_shifts() } else { schedule }
    }

    /// Each third service gets such a deploy, under some reading of what AWS leaves open.
    fn with_shifts(mut self) -> Self {
        let rng = &mut Rng::with_seed(self.seed.rotate_left(16));
        for service in self.services.iter_mut().step_by(3) {
            let index = rng.usize(..service.story.len());
            service.story[index] = pick(rng, &[Happening::Deploy, Happening::Rollback]);
            service.shifts = true;
        }
        self.quirks = Quirks {
            no_current_deployment: rng.bool(),
            other_numbers: rng.u8(..4) == 0,
            no_weights: rng.u8(..6) == 0,
            weights_lag: Duration::from_secs(pick(rng, &[0, 0, 0, 0, 0, 20])),
            idle_source: rng.u8(..4) == 0,
        };
        self.troubles.iter_mut().for_each(|it| it.add_outage_of_shares(rng));
        self
    }

    /// Three clusters and ten or more services, under lasting faults. It has fewer brief ones, so
    /// that more can be promised of the services that no fault is aimed at.
    fn widen(mut self) -> Self {
        let rng = &mut Rng::with_seed(self.seed.rotate_left(32));
        self.services = (0..rng.usize(10..=13)).map(|index| service(rng, index)).collect();
        for (index, service) in self.services.iter_mut().enumerate() {
            service.cluster = if index < 2 { UNLUCKY_CLUSTER } else { ["shop", "bank"][index % 2] };
            service.story.truncate(1);
        }
        let troubles = Troubles::draw(rng, &self.services, self.placement, self.shards);
        self.profile = pick(
            rng,
            &[FaultProfile::Calm, FaultProfile::Calm, FaultProfile::Lossy, FaultProfile::Rough],
        );
        if troubles.surge.is_some() {
            self.profile = FaultProfile::Calm;
        }
        self.conditions.faults = faults(rng, self.profile);
        self.conditions.page_size = pick(rng, &[10, 100, 100]);
        let crashes = if self.profile == FaultProfile::Rough { self.crashes } else { 0.0 };
        Self { crashes, sweeps: Vec::new(), troubles: Some(troubles), ..self }
    }

    /// One or two services of one cluster, under brief faults that aim to find races.
    fn of_a_team(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let profile = pick(
            rng,
            &[FaultProfile::Calm, FaultProfile::Rough, FaultProfile::Rough, FaultProfile::Hostile],
        );
        let sweeps = (0..pick(rng, &[0, 0, 1, 3]))
            .map(|_| Duration::from_millis(rng.u64(..60_000)))
            .collect();
        Self {
            seed,
            placement: pick(rng, &[PlacementKind::Catalog, PlacementKind::InPlace]),
            shards: rng.u16(1..=2),
            profile,
            conditions: Conditions {
                latency: 10..=50,
                page_size: pick(rng, &[2, 100, 100]),
                faults: faults(rng, profile),
                ..Conditions::assumed()
            },
            crashes: if profile == FaultProfile::Calm { 0.0 } else { pick(rng, &[0.0, 0.02, 0.1]) },
            sweeps,
            services: (0..pick(rng, &[1, 1, 2])).map(|index| service(rng, index)).collect(),
            copies_tags: rng.bool(),
            quirks: Quirks::default(),
            troubles: None,
        }
    }
}

/// Each schedule has some faults often and others never: that finds more than all of them thinly.
fn faults(rng: &mut Rng, profile: FaultProfile) -> Faults {
    let lost = if profile == FaultProfile::Hostile { 0.3 } else { 0.0 };
    let most = [
        (Fault::LostEvent, lost),
        (Fault::RepeatedMessage, 0.2),
        (Fault::LateEvent, 0.4),
        (Fault::RedrivenEvent, 0.2),
        (Fault::StaleRead, 0.5),
        (Fault::LateTags, 1.0),
        (Fault::SlowOperation, 0.15),
        (Fault::FailedOperation, 0.1),
        (Fault::Throttle, 0.1),
        (Fault::ServerError, 0.1),
        (Fault::Hang, 0.05),
    ];
    let chances = most.map(|(fault, most)| (fault, most * pick(rng, &[0.0, 0.3, 1.0])));
    let seconds = if profile == FaultProfile::Hostile { pick(rng, &[10, 60]) } else { 10 };
    match profile {
        FaultProfile::Calm => Faults::default(),
        FaultProfile::Lossy => {
            Faults { chances: [(Fault::LostEvent, 0.3)].into(), ..Faults::default() }
        }
        _ => Faults { chances: chances.into(), staleness: Duration::from_secs(seconds) },
    }
}

fn service(rng: &mut Rng, index: usize) -> Service {
    use Happening::*;
    let network_mode = pick(rng, &["awsvpc", "awsvpc", "bridge"]);
    let (connect_ports, registry) = pick(rng, &[(1, false), (2, false), (0, true), (1, true)]);
    let happenings =
        [Deploy, Deploy, Rollback, ScaleUp, ScaleDown, CrashLoop, Sickness, Outage, CircuitBreaker];
    Service {
        name: format!("service-{index}"),
        cluster: "shop",
        network_mode,
        health_check: rng.bool(),
        connect_ports,
        registry,
        shifts: false,
        size: pick(rng, &[1, 1, 2]),
        story: (0..rng.usize(1..=2)).map(|_| pick(rng, &happenings)).collect(),
    }
}
