//! Where our side comes from: a stack's Cloud Map, or else ECS itself.

use std::sync::Arc;

use annotator::ecs::Ecs;
use annotator::{Surveyed, survey};
use anyhow::bail;
use discovery::{Catalogs, Query, Route, View};
use model::Home;
use render::Filter;
use shared::settings::Variable;
use shared::{Settings, Snapshot, Variables, placement};

use crate::input::account::Outputs;
use crate::input::running::{Running, RunningTask};
use crate::input::{self, AccountFlags};
use crate::report::progress;

pub struct OurSide {
    ecs: Ecs,
    /// With no stack, it only holds the settings.
    catalogs: Catalogs,
    has_stack: bool,
    outputs: Outputs,
}

pub struct Tasks {
    /// The records that are served, or would be.
    pub snapshot: Snapshot,
    pub running: Running,
    /// Whether `running` has every task of the account's Region.
    pub are_all: bool,
}

impl OurSide {
    pub async fn open(
        account: &AccountFlags,
        label_prefixes: Option<&str>,
    ) -> anyhow::Result<Self> {
        let has_stack = account.names_a_stack();
        let (config, mut variables, outputs) = if has_stack {
            account.load_with_outputs().await?
        } else {
            (account.config().await?, Variables::from_env(), Outputs::new())
        };
        if !has_stack {
            variables.set(Variable::Catalog, "ns-unused");
        }
        if let Some(prefixes) = label_prefixes {
            variables.set(Variable::LabelPrefixes, prefixes);
        }
        let catalogs = Catalogs::new(&config, &variables)?.without_deadline();
        let ecs = Ecs::new(&config, catalogs.store());
        Ok(Self { ecs, catalogs, has_stack, outputs })
    }

    pub fn settings(&self) -> &Settings {
        self.catalogs.store().settings()
    }

    pub fn query(&self, parameters: &str) -> anyhow::Result<Query> {
        // Parse as for `/metrics`, where `service` filters Traefik's routes and no parameter is
        // required.
        input::query(Route::Metrics, parameters, self.settings())
    }

    /// The URL in the stack's `output`, or else a placeholder.
    pub fn url(&self, output: &str, parameters: &str) -> String {
        let url = self.outputs.get(output).cloned();
        let route = output.trim_end_matches("Url").to_lowercase();
        let origin = match route.as_str() {
            _ if self.outputs.is_empty() => "https://URL-OF-THE-STACK",
            // The stack has no Function URL, so `serve` answers.
            "traefik" => "http://127.0.0.1:8470",
            _ => "http://ADDRESS-OF-SERVE:8470",
        };
        let url = url.unwrap_or_else(|| format!("{origin}/{route}"));
        if parameters.is_empty() { url } else { format!("{url}?{parameters}") }
    }

    /// Reads only the tasks that are needed to build our answers.
    pub async fn read(&self, query: &Query) -> anyhow::Result<Tasks> {
        if !self.has_stack {
            let Filter { clusters, keeps_any_cluster, .. } = &query.filter;
            return self.survey(if *keeps_any_cluster { &[] } else { clusters }).await;
        }
        let view = View::of(&self.catalogs, query.clone()).await?;
        // Even an optional source must be read, or its tasks would seem to have stopped.
        if let Some(why) = view.gap().or_else(|| Some(view.failures().next()?.1.into())) {
            bail!("{why}");
        }
        let snapshot = Arc::unwrap_or_clone(view.snapshot());
        let running = snapshot.records.iter().map(RunningTask::from).collect();
        Ok(Tasks { snapshot, running, are_all: false })
    }

    /// Adds the running tasks that have no record, in whichever cluster of the stack's own account
    /// and Region.
    pub async fn complete(&self, tasks: Tasks) -> anyhow::Result<Tasks> {
        let Tasks { snapshot, running, .. } = tasks;
        let of_sources = running.tasks.into_iter();
        let of_sources =
            of_sources.filter(|it| snapshot.home.source_of(&it.owner.cluster).is_some());
        let running = self.survey(&[]).await?.running.tasks.into_iter().chain(of_sources).collect();
        Ok(Tasks { snapshot, running, are_all: true })
    }

    async fn survey(&self, clusters: &[String]) -> anyhow::Result<Tasks> {
        let allow_list = &self.settings().allow_list;
        let surveyed = survey(&self.ecs, allow_list, clusters, progress::bar()?).await?;
        let home = surveyed.first().map(|it| Home::new(it.task.cluster.arn_prefix()));
        let mut snapshot = Snapshot { home: home.unwrap_or_default(), ..Snapshot::default() };
        let settings = self.settings();
        let now = self.ecs.now();
        for Surveyed { task, record, traffic, .. } in &surveyed {
            let is_wanted = settings.watches(&task.cluster) && task.is_recorded_at(now, settings);
            let Some(record) = record.as_ref().filter(|_| is_wanted) else { continue };
            if let Some(traffic) = traffic {
                snapshot.records.add_traffic(record.owner(), traffic);
            }
            match placement::preview(record) {
                Ok(stored) => snapshot.records.tasks.extend(stored.map(Arc::new)),
                Err(too_large) => snapshot.problems.push(too_large.problem().of_task(record)),
            }
        }
        let running = surveyed.iter().map(RunningTask::from).collect();
        Ok(Tasks { snapshot, running, are_all: clusters.is_empty() })
    }
}
