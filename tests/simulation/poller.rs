//! Polls both routes after every change in Cloud Map, and keeps what it saw beside the truth.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cloudmap_sd_tests::Stack;
use simulator::TaskFacts;

/// One 200.
#[derive(Clone, Debug)]
pub struct Poll {
    pub route: Route,
    pub started: Duration,
    pub finished: Duration,
    /// The tasks in the answer.
    pub served: BTreeSet<String>,
    /// The percentage that each one's deployment has of Traefik's requests.
    pub shares: BTreeMap<String, u16>,
    /// The tasks that the route should have, when the answer came. For Traefik that leaves out
    /// those whose share ECS may be moving, which `share_checks` is for.
    pub due: BTreeSet<String>,
    /// The tasks that were ready then.
    pub ready: BTreeSet<String>,
    /// The names of Traefik's HTTP routers.
    pub routers: BTreeSet<String>,
    /// How long the function may reuse a read.
    pub cache: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    Prometheus,
    Traefik,
}

impl Route {
    fn address(self, task: &TaskFacts) -> String {
        let port = if self == Self::Prometheus { 9106 } else { 8080 };
        let port =
            task.host_ports.get(&("app".to_owned(), port, "tcp".to_owned())).unwrap_or(&port);
        format!("{}:{port}", task.address.expect("an address"))
    }
}

/// `None` for a 503.
pub async fn poll(stack: &Stack, route: Route) -> Option<Poll> {
    let started = stack.aws.elapsed();
    let answer =
        stack.get(if route == Route::Prometheus { "/prometheus" } else { "/traefik" }).await;
    if answer.status == 503 {
        return None;
    }
    let shares = if route == Route::Traefik { answer.shares() } else { BTreeMap::new() };
    let addresses = if route == Route::Traefik { answer.servers() } else { answer.targets() };
    let mut tasks = stack.aws.tasks();
    tasks.retain(|task| task.group.starts_with("service:"));
    let ids = |keep: &dyn Fn(&TaskFacts) -> bool| {
        tasks.iter().filter(|it| keep(it)).map(|it| it.id.clone()).collect()
    };
    let served: BTreeSet<_> = ids(&|task| addresses.contains(&route.address(task)));
    assert_eq!(served.len(), addresses.len(), "an address is no task's: {addresses:?}");
    let shares =
        tasks.iter().filter_map(|it| Some((it.id.clone(), *shares.get(&route.address(it))?)));
    let has_all = |task: &TaskFacts| task.shares.last().is_none_or(|(_, share)| *share == 100);
    let is_contested = |task: &TaskFacts| {
        let mut others =
            tasks.iter().filter(|it| it.group == task.group && it.last_status != "STOPPED");
        !task.shares.is_empty() && others.any(|it| !has_all(it) || it.shares != task.shares)
    };
    let due = ids(&|task| {
        if route == Route::Prometheus { task.live } else { task.ready && !is_contested(task) }
    });
    let document = answer.json();
    let routers = document["http"]["routers"].as_object().into_iter().flat_map(|it| it.keys());
    Some(Poll {
        route,
        started,
        finished: stack.aws.elapsed(),
        served,
        shares: shares.collect(),
        due,
        ready: ids(&|task| task.ready),
        routers: routers.cloned().collect(),
        cache: stack.settings().cache,
    })
}

/// An answer changes only when Cloud Map does, so this sees every answer that a consumer could.
/// It also polls every 5 s for as long as the last poll failed or lacked a task.
pub async fn keep_polling(stack: &Stack, polls: &RefCell<Vec<Poll>>) {
    let mut seen = 0;
    loop {
        let (prometheus, traefik) =
            futures::join!(poll(stack, Route::Prometheus), poll(stack, Route::Traefik));
        let whole = [&prometheus, &traefik]
            .iter()
            .all(|it| it.as_ref().is_some_and(|it| it.due.is_subset(&it.served)));
        polls.borrow_mut().extend(prometheus.into_iter().chain(traefik));
        let changed = stack.aws.instances_changed(seen);
        seen = if whole {
            changed.await
        } else {
            tokio::time::timeout(Duration::from_secs(5), changed).await.unwrap_or(seen)
        };
    }
}
