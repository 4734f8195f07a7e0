//! The AWS services that we call, at wire level, so that the real SDK talks to them, in process or on
//! loopback. `docs/dev/simulation.md` lists what it enforces and assumes.
//!
//! Where AWS's behaviour is unknown it takes the reading that is less convenient for us. It shares
//! no code with the product. Its clock is tokio's, so a paused runtime makes it virtual, and all
//! its chance comes from one seed. It panics when its own Rust API is misused.

mod accounts;
mod bucket;
mod calls;
mod cloud_map;
mod cloudformation;
mod conditions;
mod dispatch;
mod ecs;
mod history;
mod monitoring;
mod outage;
mod protocol;
mod secrets;
mod sqs;
mod transport;
mod world;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

pub use calls::{Call, Calls, Interference};
pub use cloud_map::{Attributes, Instance, InstanceChange};
pub use conditions::{Conditions, Fault, Faults, Injected};
pub use ecs::{ConnectPort, Launch, Quirks, Registry, ServiceSpec, Stage, TaskFacts, TaskSpec};
pub use monitoring::matches_pattern;
pub use outage::{Aim, Outage};
pub use sqs::{Batch, DEAD_LETTER_QUEUE_URL, QUEUE_URL, Queue, STOP_QUEUE_URL};
pub use transport::Endpoint;

use world::World;

/// The simulated account, unless it was added to another.
pub const ACCOUNT: &str = "123456789012";
/// The simulated region.
pub const REGION: &str = "us-east-1";

/// One simulated account. Clones share it.
#[derive(Clone)]
pub struct Simulator(Arc<Shared>);

struct Shared {
    world: Mutex<World>,
    born: Instant,
    interferer: Mutex<Option<calls::Interferer>>,
    /// Wakes those who wait for something to happen.
    changed: Notify,
}

impl Default for Simulator {
    fn default() -> Self {
        Self::new(Conditions::default(), 0)
    }
}

impl std::fmt::Debug for Simulator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Simulator")
    }
}

impl Simulator {
    /// An empty account whose clock is behind that of other processes, to which its tasks seem old.
    pub fn started_ago(time: Duration) -> Self {
        let simulator = Self::default();
        simulator.world().epoch -= time;
        simulator
    }

    /// An empty account.
    pub fn new(conditions: Conditions, seed: u64) -> Self {
        Self(Arc::new(Shared {
            world: Mutex::new(World::new(conditions, seed)),
            born: Instant::now(),
            interferer: Mutex::new(None),
            changed: Notify::new(),
        }))
    }

    /// Changes the conditions from now on.
    pub fn set_conditions(&self, change: impl FnOnce(&mut Conditions)) {
        change(&mut self.world().conditions);
    }

    /// The time since the simulator was made.
    pub fn elapsed(&self) -> Duration {
        self.world().now
    }

    /// Jumps ahead, so that a test on the real clock need not wait for a delayed message.
    pub fn skip(&self, time: Duration) {
        self.change(|world| world.skipped += time);
    }

    /// Whether nothing is under way: no message, operation or task transition.
    pub fn is_quiet(&self) -> bool {
        let world = self.world();
        world.next_action().is_none() && world.queue.is_empty()
    }

    /// The faults that have happened so far.
    pub fn injected(&self) -> Vec<Injected> {
        self.world().injected.clone()
    }

    /// Waits until `ready` gives something. Otherwise it says how long the world will stay as it
    /// is, unless somebody changes it.
    async fn wait_for<T>(
        &self,
        mut ready: impl FnMut(&mut World) -> Result<T, Option<Duration>>,
    ) -> T {
        loop {
            let mut changed = std::pin::pin!(self.0.changed.notified());
            changed.as_mut().enable();
            let checked = ready(&mut self.world());
            match checked {
                Ok(value) => return value,
                Err(Some(wait)) => drop(tokio::time::timeout(wait, changed).await),
                Err(None) => changed.await,
            }
        }
    }

    /// The world as of now.
    fn world(&self) -> MutexGuard<'_, World> {
        let mut world = self.0.world.lock().unwrap_or_else(PoisonError::into_inner);
        let now = self.0.born.elapsed() + world.skipped;
        world.advance_to(now);
        world
    }

    fn change<T>(&self, change: impl FnOnce(&mut World) -> T) -> T {
        let result = change(&mut self.world());
        self.0.changed.notify_waiters();
        result
    }
}
