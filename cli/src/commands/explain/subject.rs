//! From what the user typed to the tasks that it names, and all that ECS says about them.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use annotator::ecs::{Ecs, Lifecycle, TASKS_PER_CALL, Task};
use annotator::{Wanted, look_up};
use anyhow::ensure;
use model::{TaskId, TaskRecord, is_ecs_name};
use shared::Store;
use shared::aws::AwsError;

/// A service or a task, perhaps with its cluster.
#[derive(Clone)]
pub struct Subject {
    cluster: Option<String>,
    name: String,
}

/// One task of the subject.
pub enum Found<'a> {
    /// ECS does not know it, and this record is left.
    Gone(&'a TaskRecord),
    /// Starting or stopping, or in a cluster that is not watched.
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
        if !is_ecs_name(name) || !cluster.is_none_or(is_ecs_name) {
            return Err("use a service's name, CLUSTER/SERVICE, a task's id, or the ARN of either");
        }
        Ok(Self { cluster: cluster.map(str::to_owned), name: name.to_owned() })
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cluster.iter().try_for_each(|cluster| write!(f, "{cluster}/"))?;
        f.write_str(&self.name)
    }
}

impl Subject {
    /// The tasks that ECS lists for the subject, and those that have a record under its name. It
    /// also searches the clusters that the stack ignores, since that may be the answer.
    pub async fn find<'a>(
        &self,
        ecs: &Ecs,
        records: &'a [Arc<TaskRecord>],
        store: &Store,
    ) -> anyhow::Result<Vec<Found<'a>>> {
        let (settings, account) = (store.settings(), store.account().await?);
        let clusters = match &self.cluster {
            Some(cluster) => vec![cluster.clone()],
            None => ecs.clusters().await?,
        };
        // A shared namespace also holds the records of tasks that our ECS cannot describe.
        let names = |it: &&TaskRecord| {
            (it.id.as_str() == self.name || it.owner().name() == self.name)
                && it.cluster.account() == account
                && self.cluster.as_ref().is_none_or(|cluster| it.cluster.is(cluster))
        };
        let records: Vec<_> = records.iter().map(Arc::as_ref).filter(names).collect();

        let with_tags = !settings.allow_list.tag_prefixes.is_empty();
        let (mut tasks, mut is_service) = (Vec::new(), false);
        for cluster in &clusters {
            let recorded = records.iter().filter(|it| it.cluster.is(cluster));
            let mut ids: BTreeSet<_> = recorded.map(|it| it.id.clone()).collect();
            match self.task_id() {
                Some(id) => ids.extend([id]),
                None => is_service |= self.list(ecs, cluster, &mut ids).await?,
            }
            for chunk in Vec::from_iter(&ids).chunks(TASKS_PER_CALL) {
                tasks.extend(ecs.describe_tasks(cluster, chunk, with_tags).await?);
            }
        }
        tasks.sort_by(|a, b| (&a.cluster, &a.id).cmp(&(&b.cluster, &b.id)));

        let gone = records.into_iter().filter(|record| !tasks.iter().any(|it| it.id == record.id));
        let mut found: Vec<_> = gone.map(Found::Gone).collect();
        for task in tasks {
            if task.lifecycle != Lifecycle::Running || !settings.watches(&task.cluster) {
                found.push(Found::PassedOver(Box::new(task)));
                continue;
            }
            for wanted in look_up(ecs, &settings.allow_list, &task.cluster, &[&task]).await {
                let wanted =
                    wanted.and_then(|it| it.deployment_error.clone().map_or(Ok(it), Err))?;
                found.push(Found::Running(Box::new((task.clone(), wanted))));
            }
        }
        let searched: Vec<_> = clusters.iter().filter_map(|it| it.rsplit('/').next()).collect();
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

    /// Adds the service's tasks to `ids`, and says whether `cluster` has such a service.
    async fn list(
        &self,
        ecs: &Ecs,
        cluster: &str,
        ids: &mut BTreeSet<TaskId>,
    ) -> Result<bool, AwsError> {
        let mut token = None;
        while let Some(page) = ecs.list_tasks(cluster, Some(&self.name), token).await? {
            ids.extend(page.tasks.into_iter().map(|(_, id)| id));
            token = page.next;
            if token.is_none() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
