//! Plays a company's schedule: the install into a running fleet, the scheduled sweeps, and its
//! troubles.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use cloudmap_sd_tests::{SWEEP, Stack, definition};
use serde_json::json;
use shared::Marker;
use shared::settings::{PlacementKind, Variable};
use simulator::{ServiceSpec, Simulator, TaskSpec};
use tokio::time::{sleep, timeout};

use crate::functions::Functions;
use crate::poller::{Poll, Route, poll};
use crate::schedule::Schedule;
use crate::troubles::{INSTALL, Loss, SWEEP_INTERVAL, Troubles};

pub const CATALOG: &str = "cloudmap-sd";
/// The service that scales out and in all at once.
pub const SURGE: &str = "surge";
const SURGE_TASKS: usize = 200;

pub struct Company<'a> {
    pub schedule: &'a Schedule,
    pub troubles: &'a Troubles,
    pub aws: &'a Simulator,
    pub functions: &'a Functions,
    /// The stack whose discovery function is polled.
    pub polled: &'a RefCell<Rc<Stack>>,
}

/// The stack, with these parameters.
pub fn deploy(
    aws: &Simulator,
    schedule: &Schedule,
    placement: PlacementKind,
    shards: u16,
    label_prefixes: &str,
) -> Rc<Stack> {
    let settings = [
        (Variable::Shards, &*shards.to_string()),
        (Variable::TagPrefixes, if schedule.copies_tags { "team" } else { "" }),
        (Variable::LabelPrefixes, label_prefixes),
        // With no cache, every poll of `in-place` lists the services, which their limit forbids.
        (Variable::CacheSeconds, if schedule.troubles.is_some() { "1" } else { "0" }),
    ];
    Rc::new(Stack::deploy(aws.clone(), placement, &settings))
}

impl Company<'_> {
    pub async fn play(&self) {
        let aws = self.aws;
        aws.limit_cloud_map_rates();
        self.troubles.outages.iter().for_each(|it| aws.add_outage(it.outage.clone()));
        // Neither has a label, so neither may get a record or hold back a marker.
        aws.run_daemon("shop", "agent");
        let job = aws.register_definition(definition("job", "awsvpc", &json!({})));
        let tags = [("team".to_owned(), "shop".to_owned())].into();
        aws.run_task("bank", &job, TaskSpec { tags, ..TaskSpec::default() });
        futures::join!(self.sweep(), self.update(), self.lose(), self.surge());
    }

    async fn until(&self, time: Duration) {
        sleep(time.saturating_sub(self.aws.elapsed())).await;
    }

    async fn sweep(&self) {
        self.until(INSTALL).await;
        while self.aws.elapsed() < self.troubles.end() + SWEEP_INTERVAL {
            self.aws.send_message(SWEEP);
            sleep(SWEEP_INTERVAL).await;
        }
    }

    async fn update(&self) {
        let Some(update) = &self.troubles.update else { return };
        self.until(update.annotator_at.min(update.discovery_at)).await;
        let updated =
            deploy(self.aws, self.schedule, update.placement, update.shards, update.label_prefixes);
        let annotator = async {
            self.until(update.annotator_at).await;
            self.functions.stack.replace(updated.clone());
            // The stack's custom resource.
            sleep(Duration::from_secs(2)).await;
            self.aws.send_message(SWEEP);
        };
        let discovery = async {
            self.until(update.discovery_at).await;
            self.polled.replace(updated.clone());
        };
        futures::join!(annotator, discovery);
    }

    async fn lose(&self) {
        if let Some((at, loss)) = self.troubles.loss {
            self.until(at).await;
            match loss {
                Loss::Marker => self.aws.put_instance(CATALOG, "tasks-0", Marker::ID, None),
                Loss::Shard(n) => {
                    self.aws.recreate_cloud_map_service(CATALOG, &format!("tasks-{n}"))
                }
            }
        }
        if let Some(full) = &self.troubles.full_quota {
            self.until(full.start).await;
            let held = self.aws.instances(CATALOG).len();
            self.aws.set_conditions(|it| it.namespace_quota = held.max(1));
            self.until(full.end).await;
            self.aws
                .set_conditions(|it| it.namespace_quota = self.schedule.conditions.namespace_quota);
        }
    }

    /// ECS meanwhile uses just under half of each of Cloud Map's limits.
    async fn surge(&self) {
        let (aws, Some(at)) = (self.aws, self.troubles.surge) else { return };
        self.until(at).await;
        let labels =
            json!({ "prometheus.io/port": "9106", "traefik.enable": "true", "team": "shop" });
        let arn = aws.register_definition(definition(SURGE, "awsvpc", &labels));
        aws.deploy(&ServiceSpec::new("shop", SURGE, &arn));
        aws.set_conditions(|it| it.start_up = 0..=0);
        let tasks: Vec<_> =
            (0..SURGE_TASKS).map(|_| aws.start_task("shop", SURGE, TaskSpec::default())).collect();
        aws.set_conditions(|it| it.start_up = self.schedule.conditions.start_up.clone());
        aws.add_ecs_registrations(22, Duration::from_secs(90));
        sleep(Duration::from_secs(60)).await;
        tasks.iter().for_each(|task| aws.stop_task(task));
    }

    /// Polls as Traefik would, but skips most polls while Cloud Map does not change.
    pub async fn keep_polling(
        &self,
        polls: &RefCell<Vec<Poll>>,
        refusals: &RefCell<Vec<Duration>>,
    ) {
        let mut seen = 0;
        self.until(INSTALL).await;
        while self.aws.elapsed() < self.troubles.end() + 2 * SWEEP_INTERVAL {
            let stack = self.polled.borrow().clone();
            match poll(&stack, Route::Traefik).await {
                Some(poll) => polls.borrow_mut().push(poll),
                None => refusals.borrow_mut().push(self.aws.elapsed()),
            }
            sleep(Duration::from_secs(3)).await;
            seen = timeout(Duration::from_secs(25), self.aws.instances_changed(seen))
                .await
                .unwrap_or(seen);
        }
        std::future::pending().await
    }
}
