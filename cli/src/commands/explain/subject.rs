//! From what the user typed to the tasks that it names, and all that ECS says about them.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use annotator::ecs::{Ecs, Lifecycle, TASKS_PER_CALL, Task};
use annotator::{Wanted, look_up};
use anyhow::ensure;
use model::{ClusterArn, TaskId, TaskRecord, is_ecs_name};
use render::fleet::Fleet;
use shared::{Settings, Store};

use super::place::{Place, TaskIds};

/// What the user asks about.
#[derive(Clone)]
pub enum Subject {
    Named(Name),
    Place(Place),
}

/// A service or a task, perhaps with its cluster.
#[derive(Clone)]
pub struct Name {
    cluster: Option<String>,
    name: String,
}

/// One task of the subject.
pub enum Found<'a> {
    /// ECS no longer knows the task, but its record remains.
    Gone(&'a TaskRecord),
    /// Starting or stopping, or left out by the stack's settings.
    PassedOver(Box<Task>),
    Running(Box<(Task, Wanted)>),
}

impl FromStr for Subject {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let resource = text.split_once(":task/").or_else(|| text.split_once(":service/"));
        let path = resource.map_or(text, |(_, path)| path);
        let (cluster, name) = path.split_once('/').map_or((None, path), |(a, b)| (Some(a), b));
        if is_ecs_name(name) && cluster.is_none_or(is_ecs_name) {
            let (cluster, name) = (cluster.map(str::to_owned), name.to_owned());
            return Ok(Self::Named(Name { cluster, name }));
        }
        Place::parse(text).map(Self::Place).ok_or(
            "use a service's name, CLUSTER/SERVICE, a task's id, the ARN of either, a host name or \
             an address",
        )
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(Name { cluster: Some(cluster), name }) => write!(f, "{cluster}/{name}"),
            Self::Named(Name { name, .. }) => f.write_str(name),
            Self::Place(place) => place.fmt(f),
        }
    }
}

impl Subject {
    pub async fn find<'a>(
        &self,
        ecs: &Ecs,
        records: &'a [Arc<TaskRecord>],
        store: &Store,
        fleet: &Fleet,
    ) -> anyhow::Result<Vec<Found<'a>>> {
        // A shared namespace also holds the records of tasks that our ECS cannot describe.
        let account = store.account().await?;
        let records = records.iter().map(Arc::as_ref).filter(|it| it.cluster.account() == account);
        let mut records = Vec::from_iter(records);
        let settings = store.settings();
        let place = match self {
            Self::Named(name) => return name.find(ecs, records, settings).await,
            Self::Place(place) => place,
        };
        let ids = place.find(ecs, &records, fleet, &settings.allow_list).await?;
        records.retain(|it| ids.get(it.cluster.as_str()).is_some_and(|ids| ids.contains(&it.id)));
        describe(ecs, ids, records, settings).await
    }
}

impl Name {
    /// The tasks that ECS lists for the subject, and those that have a record under its name. It
    /// also searches the clusters that the stack ignores, since that may be the answer.
    async fn find<'a>(
        &self,
        ecs: &Ecs,
        mut records: Vec<&'a TaskRecord>,
        settings: &Settings,
    ) -> anyhow::Result<Vec<Found<'a>>> {
        let clusters = match &self.cluster {
            Some(cluster) => vec![cluster.clone()],
            None => ecs.clusters().await?,
        };
        records.retain(|it| {
            (it.id.as_str() == self.name || it.owner().name() == self.name)
                && self.cluster.as_ref().is_none_or(|cluster| it.cluster.is(cluster))
        });
        let mut all = TaskIds::new();
        let mut is_service = false;
        for cluster in &clusters {
            let recorded = records.iter().filter(|it| it.cluster.is(cluster));
            let ids = all.entry(cluster.clone()).or_default();
            ids.extend(recorded.map(|it| it.id.clone()));
            match self.task_id() {
                Some(id) => ids.extend([id]),
                None => {
                    let listed = ecs.list_all_tasks(cluster, Some(&self.name)).await?;
                    is_service |= listed.is_some();
                    ids.extend(listed.into_iter().flatten().map(|(_, id)| id));
                }
            }
        }
        let found = describe(ecs, all, records, settings).await?;
        let searched: Vec<_> = clusters.iter().map(|it| ClusterArn::name_in(it)).collect();
        ensure!(
            is_service || !found.is_empty(),
            "ECS has no {} {:?} in the clusters {searched:?}: check the name, --region and --profile.",
            if self.task_id().is_some() { "task" } else { "service" },
            self.name
        );
        Ok(found)
    }

    /// 32 hex digits, with dashes on old accounts. ECS refuses anything else as a task's id.
    fn task_id(&self) -> Option<TaskId> {
        let digits = self.name.replace('-', "");
        let is_id = digits.len() == 32 && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
        self.name.parse().ok().filter(|_| is_id)
    }
}

/// What ECS says about the tasks with these `ids`, and which of `records` it no longer knows.
async fn describe<'a>(
    ecs: &Ecs,
    ids: TaskIds,
    records: Vec<&'a TaskRecord>,
    settings: &Settings,
) -> anyhow::Result<Vec<Found<'a>>> {
    let mut tasks = Vec::new();
    for (cluster, ids) in &ids {
        for chunk in Vec::from_iter(ids).chunks(TASKS_PER_CALL) {
            tasks.extend(ecs.describe_tasks(cluster, chunk).await?);
        }
    }
    tasks.sort_by(|a, b| (&a.cluster, &a.id).cmp(&(&b.cluster, &b.id)));

    let gone = records.into_iter().filter(|record| !tasks.iter().any(|it| it.id == record.id));
    let mut found: Vec<_> = gone.map(Found::Gone).collect();
    for task in tasks {
        let is_wanted = settings.watches(&task.cluster) && task.is_recorded_at(ecs.now(), settings);
        if task.lifecycle != Lifecycle::Running || !is_wanted {
            found.push(Found::PassedOver(Box::new(task)));
            continue;
        }
        for wanted in look_up(ecs, &settings.allow_list, &task.cluster, &[&task]).await {
            let wanted = wanted.and_then(|it| it.deployment_error.clone().map_or(Ok(it), Err))?;
            found.push(Found::Running(Box::new((task.clone(), wanted))));
        }
    }
    Ok(found)
}
