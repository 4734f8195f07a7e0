//! What Cloud Map's rate limits allow, on the virtual clock: the size of `in-place`, and a mass stop.

use std::time::Duration;

use cloudmap_sd_tests::Stack;
use futures::future::join_all;
use shared::settings::PlacementKind::{Catalog, InPlace};
use shared::settings::Variable;
use simulator::{Conditions, Simulator};
use tokio::time::sleep;

use crate::fleet::{Fleet, Workers, virtual_time, with_workers};
use crate::table::{Table, median};

const POLLED_FOR: Duration = Duration::from_secs(240);
/// Both workers for stops together, as `docs/dev/reconciler.md` has it.
const REMOVALS_PER_SECOND: f64 = 20.0;

pub fn measure(table: &mut Table) {
    for (namespaces, services) in [(1, 1000), (1, 2000), (4, 300), (4, 500), (4, 1000)] {
        let (firsts, refused, polls) = virtual_time().block_on(poll_in_place(namespaces, services));
        let [one, other, prometheus] =
            firsts.map(|first| first.map_or("none".to_owned(), |poll| (poll + 1).to_string()));
        let first = format!(
            "the first 200 is poll {one} and {other} of the Traefiks, and {prometheus} of Prometheus"
        );
        let measure =
            format!("`in-place`, {services} Cloud Map services in {namespaces} namespaces");
        table.note(&measure, &format!("{first}; then {refused} of {polls} polls refused"));
    }
    for stopped in [100, 1000] {
        let runs = (0..5).map(|_| virtual_time().block_on(stop_at_once(stopped)));
        let time = median(runs.collect());
        let measure = format!("{stopped} tasks stop at once, until the last is out of the answer");
        let result = format!("{:.1} s", time.as_secs_f64());
        let allowed = 1.2 * stopped as f64 / REMOVALS_PER_SECOND;
        match stopped {
            1000 => {
                let target = format!("the pace and 20%, {allowed:.0} s");
                table.target(&measure, &result, &target, time.as_secs_f64() <= allowed);
            }
            _ => table.note(&measure, &result),
        }
    }
}

/// Two Traefiks every 5 s and a Prometheus every 60 s, each with a cold function of its own.
/// Returns which poll of each got the first 200, and how many of the later polls were refused.
async fn poll_in_place(namespaces: usize, services: usize) -> ([Option<usize>; 3], usize, usize) {
    let (aws, names) = (Simulator::new(Conditions::assumed(), 1), ["a", "b", "c", "d"]);
    (0..services)
        .for_each(|n| drop(aws.cloud_map_service(names[n % namespaces], &format!("s-{n}"))));
    let settings =
        [(Variable::Namespaces, &*names[..namespaces].join(",")), (Variable::CacheSeconds, "")];
    Stack::deploy(aws.clone(), InPlace, &settings).sweep().await;
    aws.limit_cloud_map_rates();

    let started = aws.elapsed();
    let consumer = async |(offset, interval): (u64, u64)| {
        let (stack, mut polls) = (Stack::deploy(aws.clone(), InPlace, &settings), Vec::new());
        sleep(Duration::from_secs(offset)).await;
        while aws.elapsed() < started + POLLED_FOR {
            let (answer, ()) =
                futures::join!(stack.get("/traefik"), sleep(Duration::from_secs(interval)));
            polls.push(answer.status == 200);
        }
        let first = polls.iter().position(|is_ok| *is_ok);
        (first, polls.split_off(first.unwrap_or(polls.len())))
    };
    let consumers = join_all([(0, 5), (2, 5), (20, 60)].map(consumer)).await;
    let polls = || consumers.iter().flat_map(|(_, polls)| polls);
    (
        std::array::from_fn(|index| consumers[index].0),
        polls().filter(|is_ok| !**is_ok).count(),
        polls().count(),
    )
}

async fn stop_at_once(stopped: usize) -> Duration {
    let stack = Fleet::new(1000, Catalog).await.stack;
    let (aws, mut tasks) = (&stack.aws, stack.aws.tasks());
    tasks.sort_by(|a, b| a.group.cmp(&b.group));
    let story = async {
        let started = aws.elapsed();
        tasks[..stopped].iter().for_each(|task| aws.stop_task(&task.id));
        while stack.annotator.store().snapshot().await.expect("a read").records.tasks.len()
            > tasks.len() - stopped
        {
            sleep(Duration::from_millis(100)).await;
        }
        aws.elapsed() - started
    };
    with_workers(&stack, Workers::Warm, story).await.0
}
