//! The fleet: five Fargate tasks a service, each with a route and a metrics endpoint.

use std::ops::Range;
use std::time::Duration;

use annotator::Annotator;
use cloudmap_sd_tests::{NAMESPACE, SWEEP, Stack, definition};
use futures::future::{Either, join_all, select};
use serde_json::json;
use shared::settings::{PlacementKind, Variable};
use simulator::{Conditions, ConnectPort, Queue, ServiceSpec, Simulator, TaskSpec};
use tokio::runtime::{Builder, Runtime};

pub const TASKS_PER_SERVICE: usize = 5;
const FUNCTION_TIMEOUT: Duration = Duration::from_secs(60);
const LONGEST_SWEEP: Duration = Duration::from_secs(2 * 3600);

pub struct Fleet {
    pub stack: Stack,
    /// How long the first sweep took, on the virtual clock.
    pub backfill: Duration,
    pub backfill_work: Work,
}

/// What the annotator's invocations came to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    pub invocations: u32,
    pub total: Duration,
    pub longest: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Workers {
    Warm,
    /// Every invocation has empty caches.
    Cold,
}

pub fn real_time() -> Runtime {
    Builder::new_multi_thread().enable_all().build().expect("a runtime")
}

pub fn virtual_time() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().expect("a runtime")
}

/// Whether a fleet is past what four shards hold. Its Prometheus then polls with `shard=` too.
pub fn is_large(tasks: usize) -> bool {
    tasks > 3400
}

pub fn service_name(index: usize) -> String {
    format!("service-{index:04}")
}

/// Deploys a new revision of one service.
pub fn deploy(aws: &Simulator, name: &str, health_check: bool) {
    let labels = json!({
        "prometheus.io/port": "8080",
        "prometheus.io/path": "/metrics",
        "traefik.enable": "true",
        format!("traefik.http.routers.{name}.rule"): format!("Host(`{name}.example.com`)"),
        format!("traefik.http.services.{name}.loadbalancer.server.port"): "8080",
    });
    let mut revision = definition(name, "awsvpc", &labels);
    let container = &mut revision["containerDefinitions"][0];
    // ECS fills this in for awsvpc, and Traefik's ECS provider routes to it.
    container["portMappings"][0]["hostPort"] = json!(8080);
    if health_check {
        container["healthCheck"] = json!({ "command": ["CMD", "check"] });
    }
    let connect = vec![ConnectPort::new(NAMESPACE, "http", name)];
    aws.deploy(&ServiceSpec {
        connect,
        ..ServiceSpec::new("default", name, &aws.register_definition(revision))
    });
}

/// Starts these of a fleet's tasks an hour ago, and loses their events.
pub fn start_tasks(aws: &Simulator, tasks: Range<usize>) {
    for name in tasks.step_by(TASKS_PER_SERVICE).map(|it| service_name(it / TASKS_PER_SERVICE)) {
        deploy(aws, &name, false);
        (0..TASKS_PER_SERVICE)
            .for_each(|_| drop(aws.start_task("default", &name, TaskSpec::default())));
    }
    aws.purge_queue();
    aws.skip(Duration::from_secs(3600));
}

impl Fleet {
    /// A fleet that was running before the stack, once the first sweep has recorded it. Call it on
    /// the virtual clock.
    pub async fn new(tasks: usize, placement: PlacementKind) -> Self {
        Self::beside_ecs(tasks, placement, 0).await
    }

    /// The same, while ECS makes this many registrations a second of its own.
    pub async fn beside_ecs(tasks: usize, placement: PlacementKind, per_second: u32) -> Self {
        let aws =
            Simulator::new(Conditions { namespace_quota: 20_000, ..Conditions::default() }, 1);
        start_tasks(&aws, 0..tasks);
        aws.set_conditions(|conditions| {
            *conditions = Conditions { namespace_quota: 20_000, ..Conditions::assumed() }
        });

        let (prometheus, traefik) =
            (aws.put_secret("prometheus", "token"), aws.put_secret("traefik", "token"));
        let settings = [
            (Variable::Shards, if is_large(tasks) { "16" } else { "4" }),
            (Variable::CacheSeconds, ""),
            (Variable::Token, ""),
            (Variable::PrometheusSecret, &prometheus),
            (Variable::TraefikSecret, &traefik),
        ];
        let stack = Stack::deploy(aws.clone(), placement, &settings);
        // The first such question lists the shards, which is not to count against the workers' limit.
        assert!(!stack.has_swept().await);
        if placement == PlacementKind::Catalog {
            aws.limit_cloud_map_rates();
        }
        aws.add_ecs_registrations(per_second, Duration::from_secs(600));
        let started = aws.elapsed();
        aws.send_message(SWEEP);
        let (backfill, backfill_work) = with_workers(&stack, Workers::Warm, async {
            while !stack.has_swept().await {
                if aws.elapsed() - started > LONGEST_SWEEP {
                    let marker = stack.annotator.store().marker().await;
                    panic!("the first sweep of {tasks} tasks did not end: {marker:?}");
                }
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            aws.elapsed() - started
        })
        .await;
        assert_eq!(
            stack.annotator.store().snapshot().await.expect("a read").records.tasks.len(),
            tasks
        );
        Self { stack, backfill, backfill_work }
    }

    /// The same fleet, for use on the real clock.
    pub fn on_the_real_clock(tasks: usize, placement: PlacementKind) -> Self {
        let fleet = virtual_time().block_on(Self::new(tasks, placement));
        fleet.stack.aws.skip(fleet.stack.aws.elapsed());
        fleet
    }
}

/// Runs `story` beside the two workers of each queue, and then lets the queue drain.
pub async fn with_workers<T>(
    stack: &Stack,
    workers: Workers,
    story: impl Future<Output = T>,
) -> (T, Work) {
    let (aws, work) = (&stack.aws, std::cell::Cell::new(Work::default()));
    let start =
        || Annotator::new(&aws.sdk_config("annotator"), &stack.variables).expect("valid settings");
    let worker = async |queue| {
        let mut annotator = start();
        loop {
            let batch = aws.receive_from(queue).await;
            let started = aws.elapsed();
            if let Ok(response) =
                annotator.handle(batch.payload.clone(), FUNCTION_TIMEOUT).await.response
            {
                aws.complete(&batch, &response);
            }
            let (took, Work { invocations, total, longest }) =
                (aws.elapsed() - started, work.get());
            work.set(Work {
                invocations: invocations + 1,
                total: total + took,
                longest: longest.max(took),
            });
            if workers == Workers::Cold {
                annotator = start();
            }
        }
    };
    let story = async {
        let result = story.await;
        while !aws.is_quiet() {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        result
    };
    let workers = join_all([Queue::Main, Queue::Main, Queue::Stops, Queue::Stops].map(worker));
    match select(Box::pin(story), Box::pin(workers)).await {
        Either::Left((result, _)) => (result, work.get()),
        Either::Right(_) => unreachable!("workers never end"),
    }
}
