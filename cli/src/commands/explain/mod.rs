//! `explain`: follows a task from ECS to both answers, and shows where it drops out.

mod context;
mod place;
mod subject;
mod trace;

use discovery::{Catalogs, View};
use model::Owner;
use render::Limit;
use render::traefik::{Chance, Route};
use serde::Serialize;
use serde_json::json;
use shared::placement::Scope;

use self::context::Context;
use self::subject::Subject;
use self::trace::{StageStatus, Trace};
use crate::input::{AccountFlags, TraefikFlags};
use crate::report::{Exit, Text, Tone, count, describe_route, no_sweep, terminal};

const EXAMPLES: &str = "\
Examples:
  cloudmap-sd explain api --stack cloudmap-sd
  cloudmap-sd explain shop/api --stack cloudmap-sd --traefik-version 3.7
  cloudmap-sd explain api.example.com/admin --stack cloudmap-sd
  cloudmap-sd explain 0f9de17a6465404e8b1b2356dc13c2f8 --stack cloudmap-sd --json";

/// Follow a service's tasks, or one task, from ECS to Prometheus and Traefik
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Explain {
    /// A service's name or a task's id, with or without CLUSTER/ before it; the ARN of either;
    /// a host name, with or without a path; or a task's address
    #[arg(value_name = "SERVICE|TASK|HOST|ADDRESS")]
    subject: Subject,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    account: AccountFlags,
    #[command(flatten)]
    traefik: TraefikFlags,
}

impl Explain {
    pub async fn run(self) -> anyhow::Result<Exit> {
        let (config, variables) = self.account.load().await?;
        let catalogs = Catalogs::new(&config, &variables)?.without_deadline();
        let store = catalogs.store();
        let ecs = annotator::ecs::Ecs::new(&config, store);
        let settings = store.settings();
        let query = self.traefik.query(settings)?;

        let snapshot = store.snapshot().await?;
        let entries = store.read(Scope::Served).await?;
        // Routes depend on the sources' services too.
        let fleet = if settings.sources.is_empty() {
            query.fleet(&snapshot, Limit::Uncompressed)
        } else {
            let view = View::of(&catalogs, query.clone()).await?;
            query.fleet(&view.snapshot(), Limit::Uncompressed)
        };
        let found = self.subject.find(&ecs, &snapshot.records.tasks, store, &fleet).await?;
        let now = shared::aws::Clock::of(&config).now();
        let context = Context { now, store, entries, snapshot: &snapshot, query: &query, fleet };
        let traces: Vec<_> = found.iter().map(|task| context.trace(task)).collect();
        let routers = match &self.subject {
            Subject::Place(place) => place.routers(&context.fleet),
            Subject::Named(_) => Vec::new(),
        };
        let routers =
            Vec::from_iter(routers.into_iter().map(|(route, chance)| Router { chance, route }));

        let mut problems = Vec::new();
        if snapshot.sweep().is_none() {
            problems.push(no_sweep(settings.placement, settings.shards));
        }
        if traces.is_empty() && routers.is_empty() {
            problems.push(format!(
                "ECS has no task of {} that should be running: see its desired count and its events.",
                self.subject
            ));
        }
        if self.json {
            terminal::print_json(
                &json!({ "problems": problems, "routers": routers, "tasks": traces }),
            )?;
        } else {
            write(&self.subject, &problems, &routers, &traces).print()?;
        }
        let mut steps = traces.iter().flat_map(|trace| &trace.steps);
        let is_closed = routers.iter().any(|it| it.chance == Chance::Wins && it.route.fails_closed);
        let has_problem = is_closed || steps.any(|it| it.outcome == StageStatus::Problem);
        Ok(Exit::clean_if(problems.is_empty() && !has_problem))
    }
}

/// A router that can get a request for the host.
#[derive(Serialize)]
struct Router<'a> {
    chance: Chance,
    #[serde(flatten)]
    route: &'a Route,
}

fn write(subject: &Subject, problems: &[String], routers: &[Router], traces: &[Trace]) -> Text {
    let mut text = Text::default();
    problems.iter().for_each(|problem| text.line(problem));
    if !routers.is_empty() {
        text.heading(&format!(
            "The routers for {subject}, in the order in which Traefik tries them"
        ));
    }
    for Router { chance, route } in routers {
        let tone = match chance {
            Chance::Wins if route.fails_closed => Tone::Bad,
            Chance::Wins => Tone::Good,
            Chance::MayWin | Chance::Loses => Tone::Plain,
        };
        let owner = Owner::name_in(&route.group);
        let tls = if route.has_tls { ", over TLS" } else { "" };
        let row = format!("{}/{owner}{tls}: {}", route.cluster, describe_route(route));
        text.row(tone, &chance.to_string(), &row);
    }
    // Show similar traces once. A service of 300 tasks usually has only two or three kinds.
    let mut groups = Vec::<(&Trace, usize)>::new();
    for trace in traces {
        match groups.iter_mut().find(|(first, _)| first.is_like(trace)) {
            Some((_, others)) => *others += 1,
            None => groups.push((trace, 0)),
        }
    }
    for (trace, others) in groups {
        let others = (others > 0).then(|| format!(" (and {} like it)", count(others, "task")));
        let Trace { cluster, service, task, .. } = trace;
        text.heading(&format!("{cluster}/{service}: task {task}{}", others.unwrap_or_default()));
        for step in &trace.steps {
            let (tone, outcome) = match step.outcome {
                StageStatus::Ok => (Tone::Good, "ok"),
                StageStatus::Note => (Tone::Plain, "note"),
                StageStatus::Warning => (Tone::Doubtful, "warning"),
                StageStatus::Problem => (Tone::Bad, "problem"),
            };
            let reason =
                step.reason.as_ref().map(|reason| format!(" [{reason}]")).unwrap_or_default();
            text.row(tone, outcome, &format!("{:11} {}{reason}", step.stage, step.message));
        }
    }
    text
}
