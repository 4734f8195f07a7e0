//! What a seed does to a whole company's account: lasting outages, updates of the stack, and losses.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use shared::settings::PlacementKind;
use simulator::{Aim, Interference, Outage};

use crate::choice::pick;
use crate::scheduler::Service;

/// The fleet has been running for this long when the stack is installed.
pub const INSTALL: Duration = Duration::from_secs(60);
/// The shortest `SweepMinutes`.
pub const SWEEP_INTERVAL: Duration = Duration::from_secs(120);
/// The cluster that outages are aimed at. It holds a small part of the fleet.
pub const UNLUCKY_CLUSTER: &str = "lab";

const DENIED: Interference = Interference::Fail("AccessDeniedException");
const THROTTLED: Interference = Interference::Fail("ThrottlingException");
const REFUSED: Interference = Interference::Fail("ClientException");

#[derive(Clone, Debug)]
pub struct Troubles {
    pub outages: Vec<Trouble>,
    pub update: Option<Update>,
    pub loss: Option<(Duration, Loss)>,
    /// While the catalog's quota is what it holds.
    pub full_quota: Option<Range<Duration>>,
    /// When hundreds of tasks start at once, and later stop, while ECS is busy in Cloud Map too.
    pub surge: Option<Duration>,
}

/// An outage, and what `docs/dev/failing-calls.md` lets it cost.
#[derive(Clone, Debug)]
pub struct Trouble {
    pub outage: Outage,
    /// The services whose tasks need the call.
    pub victims: Vec<String>,
    /// Whether a first marker may wait for it even at install.
    pub delays_marker: bool,
}

/// An update of the stack's parameters.
#[derive(Clone, Debug)]
pub struct Update {
    pub annotator_at: Duration,
    /// The two functions are not updated together.
    pub discovery_at: Duration,
    pub placement: PlacementKind,
    pub shards: u16,
    pub label_prefixes: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    Marker,
    Shard(u16),
}

impl Troubles {
    pub fn draw(
        rng: &mut Rng,
        services: &[Service],
        placement: PlacementKind,
        shards: u16,
    ) -> Self {
        let mut troubles =
            Self { outages: Vec::new(), update: None, loss: None, full_quota: None, surge: None };
        let (is_catalog, at) = (placement == PlacementKind::Catalog, moment(rng, 20..120));
        match rng.u8(..16) {
            0 if is_catalog => return Self { surge: Some(at), ..troubles },
            1..=6 => troubles.update = Some(update(rng, at, placement, shards)),
            7 | 8 => troubles.loss = Some((at, Loss::Marker)),
            9 | 10 => troubles.loss = Some((at, Loss::Shard(rng.u16(..shards)))),
            11 | 12 if is_catalog => {
                troubles.full_quota = Some(at..at + 4 * SWEEP_INTERVAL);
                troubles.loss = rng.bool().then_some((at, Loss::Marker));
            }
            _ => {}
        }
        troubles.outages = (0..pick(rng, &[1, 1, 2])).map(|_| trouble(rng, services)).collect();
        troubles
    }

    /// Half of the time, service deployments cannot be read for minutes. That costs no task.
    pub fn add_outage_of_shares(&mut self, rng: &mut Rng) {
        let action = pick(rng, &["ecs:DescribeServiceDeployments", "ecs:ListServiceDeployments"]);
        let effect = pick(rng, &[DENIED, THROTTLED, Interference::Hang]);
        let outage = lasting(rng, Outage::new(action, Aim::Operation, effect));
        let trouble = Trouble { outage, victims: Vec::new(), delays_marker: false };
        self.outages.extend((rng.bool() && self.surge.is_none()).then_some(trouble));
    }

    /// When the last of them is over.
    pub fn end(&self) -> Duration {
        let outages = self.outages.iter().map(|it| it.outage.during.end);
        let quota = self.full_quota.iter().map(|it| it.end);
        outages.chain(quota).fold(INSTALL + 2 * SWEEP_INTERVAL, Duration::max)
    }
}

fn moment(rng: &mut Rng, seconds: Range<u64>) -> Duration {
    INSTALL + Duration::from_millis(rng.u64(seconds.start * 1000..seconds.end * 1000))
}

fn update(rng: &mut Rng, at: Duration, placement: PlacementKind, shards: u16) -> Update {
    let other = if placement == PlacementKind::Catalog {
        PlacementKind::InPlace
    } else {
        PlacementKind::Catalog
    };
    let (placement, shards, label_prefixes) = pick(
        rng,
        &[
            (other, shards, ""),
            (placement, shards + 3, ""),
            (placement, shards + 3, "team"),
            (placement, shards, "team"),
        ],
    );
    let discovery_at = at + Duration::from_secs(rng.u64(..30)) - Duration::from_secs(10);
    Update { annotator_at: at, discovery_at, placement, shards, label_prefixes }
}

fn trouble(rng: &mut Rng, services: &[Service]) -> Trouble {
    let those = |is_victim: &dyn Fn(&Service) -> bool| {
        services.iter().filter(|it| is_victim(it)).map(|it| it.name.clone()).collect::<Vec<_>>()
    };
    let (one, all) = (services[rng.usize(..services.len())].name.clone(), those(&|_| true));
    let curable = pick(rng, &[THROTTLED, Interference::Hang]);
    let any = pick(rng, &[DENIED, curable]);
    let (action, aim, effect, victims) = match rng.u8(..14) {
        0..=2 => (
            "ecs:",
            Aim::Cluster(UNLUCKY_CLUSTER.to_owned()),
            any,
            those(&|it| it.cluster == UNLUCKY_CLUSTER),
        ),
        3 | 4 => ("ecs:", Aim::Definition(one.clone()), pick(rng, &[REFUSED, curable]), vec![one]),
        5 => ("ecs:DescribeServices", Aim::Service(one), any, Vec::new()),
        6 => ("servicediscovery:GetService", Aim::Service(one), any, Vec::new()),
        7 | 8 => ("ecs:DescribeServices", Aim::Operation, any, Vec::new()),
        9 => ("ecs:ListClusters", Aim::Operation, any, Vec::new()),
        10 => ("ec2:", Aim::Operation, any, those(&|it| it.network_mode == "bridge")),
        11 => ("servicediscovery:RegisterInstance", Aim::Operation, THROTTLED, all),
        12 => ("ecs:DescribeTaskDefinition", Aim::Operation, pick(rng, &[REFUSED, curable]), all),
        _ => (pick(rng, &["ecs:DescribeTasks", "sqs:SendMessage"]), Aim::Operation, curable, all),
    };
    let is_final = effect == DENIED || effect == REFUSED;
    let delays_marker = action == "ecs:ListClusters"
        || (!victims.is_empty() && (!is_final || aim == Aim::Operation));
    Trouble { outage: lasting(rng, Outage::new(action, aim, effect)), victims, delays_marker }
}

fn lasting(rng: &mut Rng, mut outage: Outage) -> Outage {
    let start = if rng.u8(..3) == 0 { Duration::ZERO } else { moment(rng, 0..120) };
    (outage.callers, outage.during) =
        ("worker", start..start + Duration::from_secs(rng.u64(180..540)));
    outage
}
