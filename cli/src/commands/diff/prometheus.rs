//! Prometheus's active targets against ours.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;
use jiff::SignedDuration;
use render::prometheus::{self, TargetGroup};
use render::secrets::mask;
use reqwest::Url;
use serde::Deserialize;

use super::consumer::{Consumer, Reading};
use super::findings::{Cause, Findings, Kind};
use super::job::JobSettings;
use super::ours::Ours;

type Labels = BTreeMap<String, String>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Target {
    scrape_pool: String,
    scrape_url: String,
    scrape_interval: Option<String>,
    labels: Labels,
    /// Before relabelling.
    discovered_labels: Labels,
}

/// What a scrape asks for.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Request {
    address: String,
    scheme: String,
    path: String,
    parameters: Labels,
}

pub fn compare(
    reading: &Reading,
    jobs: &[String],
    ours: &Ours,
    findings: &mut Findings,
) -> anyhow::Result<()> {
    let targets = Vec::<Target>::deserialize(&reading.document["data"]["activeTargets"]);
    let targets = choose(
        targets.map_err(|_| reading.is_not_of(Consumer::Prometheus))?,
        jobs,
        reading,
        ours,
        findings,
    )?;
    ours.ensure_same_fleet(reading, targets.iter().map(|it| it.scrape_url.as_str()))?;
    findings.compared += targets.len();

    let selection = ours.query.filter.apply(&ours.snapshot.records);
    let groups = prometheus::build(&selection, &prometheus::Shape::default(), None, None);
    let mut by_address = BTreeMap::<_, Vec<_>>::new();
    groups.iter().for_each(|it| by_address.entry(it.targets[0].as_str()).or_default().push(it));
    let cause = |server: &str, otherwise| {
        let Some(containers) = ours.behind(server) else { return Some(Cause::new(BY_NAME)) };
        ours.cause((Consumer::Prometheus, reading), &containers, otherwise)
    };
    let (mut paired, requests) =
        (Vec::new(), targets.iter().filter_map(|it| Some((it, it.request()?))));
    let requests = Vec::from_iter(requests);
    let (settings, defaults) = (JobSettings::by_job(&reading.about), JobSettings::default());
    let asked = BTreeSet::from_iter(requests.iter().map(|(_, request)| request));
    for (target, request) in &requests {
        let (job, address) = (format!("job {}", target.scrape_pool), &request.address);
        let candidates = by_address.get(address.as_str()).map_or(&[][..], Vec::as_slice);
        // An endpoint that another target has exactly does not stand in for this one.
        let of_job = settings.get(&target.scrape_pool).unwrap_or(&defaults);
        let is_free = |it: &&&TargetGroup| !asked.contains(&request_of(it, of_job));
        let exact = candidates.iter().find(|it| request_of(it, of_job) == *request);
        match exact.or_else(|| candidates.iter().find(is_free)) {
            Some(group) => {
                paired.push(std::ptr::from_ref(*group));
                for (difference, fix) in differences(target, request, group, of_job) {
                    let cause = Cause::new(fix).of(owner_of(group));
                    findings.add(Kind::Changed, &job, difference, cause).insert(address.clone());
                }
            }
            None => match cause(&target.scrape_url, NO_ENDPOINT) {
                Some(cause) => {
                    let addresses = findings.add(Kind::Lost, job, "would not scrape", cause);
                    addresses.insert(address.clone());
                }
                None => {
                    findings.left_aside.insert(format!("target {address}"));
                }
            },
        }
    }
    let paired = BTreeSet::from_iter(paired);
    for group in groups.iter().filter(|it| !paired.contains(&std::ptr::from_ref(*it))) {
        let Request { address, path, .. } = request_of(group, &defaults);
        if let Some((kind, cause)) = ours.only_ours(reading, &address, UNSCRAPED) {
            let object = format!("endpoint {path}");
            findings.add(kind, object, "would be scraped", cause).insert(address);
        } else {
            findings.left_aside.insert(format!("target {address}"));
        }
    }
    Ok(())
}

const BY_NAME: &str = "It is scraped by a name, and we give addresses: look for it among the added \
                       targets, whose instance label will differ.";
const NO_ENDPOINT: &str =
    "No label declares this endpoint: add prometheus.endpoints.<name>.port, and .path if need be.";
const UNSCRAPED: &str = "Its labels declare an endpoint that the compared jobs lack: if that is \
                         not meant, filter it out or set prometheus.io/scrape=false.";

/// The targets of `jobs`, or else of each job that scrapes a task.
fn choose(
    mut targets: Vec<Target>,
    jobs: &[String],
    reading: &Reading,
    ours: &Ours,
    findings: &mut Findings,
) -> anyhow::Result<Vec<Target>> {
    let (origin, all) =
        (&reading.origin, BTreeSet::from_iter(targets.iter().map(|it| it.scrape_pool.clone())));
    ensure!(!all.is_empty(), "{origin} has no active target, so there is nothing to compare.");
    let is_of =
        |it: &Target, job: &String| it.scrape_pool == *job || it.labels.get("job") == Some(job);
    let is_task = |it: &Target| ours.behind(&it.scrape_url).map(|it| !it.is_empty());
    for job in jobs {
        ensure!(
            targets.iter().any(|it| is_of(it, job)),
            "{origin} has no target of the job {job:?}: use one of {:?}.",
            Vec::from_iter(&all)
        );
        ensure!(
            targets.iter().any(|it| is_of(it, job) && is_task(it) != Some(false)),
            "No target of the job {job:?} is a running task: check --region and --profile."
        );
    }
    if jobs.is_empty() {
        let of_tasks = targets.iter().filter(|it| is_task(it) == Some(true));
        let chosen = BTreeSet::from_iter(of_tasks.map(|it| it.scrape_pool.clone()));
        ensure!(
            !chosen.is_empty(),
            "No target in {origin} is a running task: check --region and --profile, or name a --job."
        );
        findings.ignored_jobs = &all - &chosen;
        targets.retain(|it| chosen.contains(&it.scrape_pool));
    } else {
        targets.retain(|it| jobs.iter().any(|job| is_of(it, job)));
    }
    Ok(targets)
}

fn request_of(TargetGroup { targets, labels }: &TargetGroup, job: &JobSettings) -> Request {
    let label = |name, default: &str| labels.get(name).map_or(default, String::as_str).to_owned();
    let parameters = labels.iter().filter_map(|(name, value)| {
        Some((name.strip_prefix("__param_")?.to_owned(), value.clone()))
    });
    // Prometheus escapes the path in its URL.
    let mut url = Url::parse("http://unused").expect("a URL");
    url.set_path(&label("__metrics_path__", &job.path));
    Request {
        address: targets[0].clone(),
        scheme: label("__scheme__", &job.scheme),
        path: url.path().to_owned(),
        parameters: job.parameters.clone().into_iter().chain(parameters).collect(),
    }
}

fn owner_of(group: &TargetGroup) -> String {
    let label = |name| group.labels.get(name).map_or("", String::as_str);
    format!(
        "{}/{}",
        label("__meta_ecs_cluster"),
        model::Owner::name_in(label("__meta_ecs_task_group"))
    )
}

/// Each with its fix.
fn differences(
    target: &Target,
    theirs: &Request,
    group: &TargetGroup,
    job: &JobSettings,
) -> Vec<(String, String)> {
    let (ours, mut found) = (request_of(group, job), Vec::new());
    let set = |label: &str| format!("Set {label} on its container, or else in the job.");
    for (field, theirs, ours) in
        [("scheme", &theirs.scheme, &ours.scheme), ("path", &theirs.path, &ours.path)]
    {
        if theirs != ours {
            found.push((
                format!("the {field} {} would be {}", mask(theirs), mask(ours)),
                set(&format!("prometheus.io/{field}")),
            ));
        }
    }
    if theirs.parameters != ours.parameters {
        found.push((
            "the URL's parameters would differ".to_owned(),
            set("prometheus.io/param_<name>"),
        ));
    }
    if let Some((theirs, ours)) =
        target.scrape_interval.as_ref().zip(group.labels.get("__scrape_interval__"))
    {
        let [a, b] = [theirs, ours].map(|it| it.parse::<SignedDuration>().map_err(|_| it));
        if a != b {
            let fix = "A label of its container sets that: change or remove it.";
            found.push((format!("the interval {theirs} would be {ours}"), fix.to_owned()));
        }
    }
    for (name, value) in &target.labels {
        match group.labels.get(name.as_str()) {
            Some(ours) if ours == value => {}
            // Their relabelling has the last word, as it will after the switch.
            Some(ours) if target.discovered_labels.get(name) == Some(ours) => {}
            // Prometheus 2.42 shows the relabelled value among the discovered ones too.
            Some(_) if target.sources(value).any(|it| it != name && has(group, it, value)) => {}
            Some(ours) => found.push((
                format!("the label {name} would be {ours:?}"),
                set(&format!("prometheus.labels.{name}")),
            )),
            None if target.owes_to_discovery(name, value, group) => found.push((
                format!("the label {name} would be lost"),
                format!(
                    "Relabel it from one of our __meta_* labels, or set prometheus.labels.{name}."
                ),
            )),
            None => {}
        }
    }
    let new = group
        .labels
        .keys()
        .filter(|it| !it.starts_with("__") && !target.labels.contains_key(&***it));
    for name in new.filter(|it| !target.discovered_labels.contains_key(&***it)) {
        let fix = "A label of its container sets it, and its series would start anew: drop it by relabelling.";
        found.push((format!("the label {name} would be new"), fix.to_owned()));
    }
    found
}

fn has(group: &TargetGroup, label: &str, value: &str) -> bool {
    group.labels.get(label).is_some_and(|it| it == value)
}

impl Target {
    fn request(&self) -> Option<Request> {
        let url = Url::parse(&self.scrape_url).ok()?;
        Some(Request {
            address: format!("{}:{}", url.host_str()?, url.port_or_known_default()?),
            scheme: url.scheme().to_owned(),
            path: url.path().to_owned(),
            parameters: url.query_pairs().into_owned().collect(),
        })
    }

    /// The discovered labels that have `value`.
    fn sources(&self, value: &str) -> impl Iterator<Item = &str> {
        self.discovered_labels.iter().filter(move |(_, it)| *it == value).map(|(name, _)| &**name)
    }

    /// Whether the label comes from today's discovery, directly or by a meta label that we lack.
    fn owes_to_discovery(&self, name: &str, value: &str, ours: &TargetGroup) -> bool {
        let is_default = name == "job" && value == self.scrape_pool;
        // A regex may have taken a part of a meta label.
        let sources = self.discovered_labels.iter().filter(|(_, it)| it.contains(value));
        let (kept, lost): (Vec<_>, Vec<_>) = (sources
            .filter(|(source, _)| source.starts_with("__")))
        .partition(|(source, it)| !source.starts_with("__meta_") || has(ours, source, it));
        !is_default
            && (self.sources(value).any(|it| it == name) || kept.is_empty() && !lost.is_empty())
    }
}
