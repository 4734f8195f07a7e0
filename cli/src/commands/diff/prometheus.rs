//! Prometheus's active targets against ours.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;
use jiff::SignedDuration;
use render::Limit;
use render::prometheus::{self, Shape};
use render::secrets::mask;
use reqwest::Url;
use serde::Deserialize;

use super::consumer::{ApiAnswer, Consumer};
use super::findings::{Cause, Findings, Kind};
use super::job::JobSettings;
use super::ours::Ours;
use super::url_labels::{self, UrlLabels};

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

/// One of our targets.
#[derive(Deserialize)]
struct TargetGroup {
    targets: [String; 1],
    labels: Labels,
    /// The labels that `labels=` could add to it.
    #[serde(skip)]
    possible_labels: Labels,
}

fn our_targets(ours: &Ours, widest: &Shape) -> serde_json::Result<Vec<TargetGroup>> {
    let selection = ours.query.filter.apply(&ours.snapshot.records);
    let build = |shape| {
        let json = prometheus::build(&selection, shape, Limit::Uncompressed);
        serde_json::from_slice::<Vec<TargetGroup>>(&json)
    };
    let identity = |group: &TargetGroup| {
        let label = |name| group.labels.get(name).cloned();
        ["__meta_ecs_task_arn", "__meta_ecs_container_name"].map(label)
    };
    let possible = build(widest)?.into_iter().map(|group| (identity(&group), group.labels));
    let possible: BTreeMap<_, _> = possible.collect();
    let mut groups = build(&Shape::default())?;
    for group in &mut groups {
        let Some(labels) = possible.get(&identity(group)) else { continue };
        let added = widest.names().filter_map(|(name, _)| labels.get_key_value(name));
        group.possible_labels = added.map(|(name, value)| (name.clone(), value.clone())).collect();
    }
    Ok(groups)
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
    answer: &ApiAnswer,
    jobs: &[String],
    ours: &Ours,
    findings: &mut Findings,
) -> anyhow::Result<()> {
    let targets = Vec::<Target>::deserialize(&answer.document["data"]["activeTargets"]);
    let targets = choose(
        targets.map_err(|_| answer.is_not_of(Consumer::Prometheus))?,
        jobs,
        answer,
        ours,
        findings,
    )?;
    ours.ensure_same_fleet(answer, targets.iter().map(|it| it.scrape_url.as_str()))?;
    findings.compared += targets.len();

    let widest = url_labels::widest_shape(&ours.snapshot.records);
    let groups = our_targets(ours, &widest)?;
    let mut by_address = BTreeMap::<_, Vec<_>>::new();
    for group in &groups {
        by_address.entry(group.targets[0].as_str()).or_default().push(group);
    }
    let cause = |server: &str, otherwise| {
        let Some(containers) = ours.behind(server) else { return Some(Cause::new(BY_NAME)) };
        ours.cause((Consumer::Prometheus, answer), &containers, otherwise)
    };
    let mut paired = Vec::new();
    let requests = Vec::from_iter(targets.iter().filter_map(|it| Some((it, it.request()?))));
    let mut settings = JobSettings::by_job(&answer.about);
    let defaults = JobSettings::default();
    for job in BTreeSet::from_iter(targets.iter().map(|target| &target.scrape_pool)) {
        if !settings.contains_key(job) {
            let of_job = requests.iter().filter(|(target, _)| target.scrape_pool == *job);
            let of_job = Vec::from_iter(of_job.map(|(_, request)| request));
            settings.insert(job.clone(), guess_settings(&of_job, &by_address));
            findings.jobs_with_unknown_settings.insert(job.clone());
        }
    }
    let asked = BTreeSet::from_iter(requests.iter().map(|(_, request)| request));
    for (target, request) in &requests {
        let job = format!("job {}", target.scrape_pool);
        let address = &request.address;
        let candidates = by_address.get(address.as_str()).map_or(&[][..], Vec::as_slice);
        // Do not pair this target with an endpoint that matches another target exactly.
        let of_job = settings.get(&target.scrape_pool).unwrap_or(&defaults);
        let is_free = |it: &&&TargetGroup| !asked.contains(&request_of(it, of_job));
        let exact = candidates.iter().find(|it| request_of(it, of_job) == *request);
        match exact.or_else(|| candidates.iter().find(is_free)) {
            Some(group) => {
                paired.push(std::ptr::from_ref(*group));
                target.note_needs(group, &widest, &mut findings.url_labels);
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
        if let Some((kind, cause)) = ours.only_ours(answer, &address, UNSCRAPED) {
            let object = format!("endpoint {path}");
            findings.add(kind, object, "would be scraped", cause).insert(address);
        } else {
            findings.left_aside.insert(format!("target {address}"));
        }
    }
    Ok(())
}

/// Guesses the settings of a job whose configuration is not known. Each is the most common value
/// among the targets for which our labels do not set it.
fn guess_settings(requests: &[&Request], ours: &BTreeMap<&str, Vec<&TargetGroup>>) -> JobSettings {
    let without = |prefix: &'static str| {
        let lacks_it =
            move |group: &&TargetGroup| !group.labels.keys().any(|it| it.starts_with(prefix));
        requests.iter().filter(move |request| {
            ours.get(request.address.as_str()).is_some_and(|groups| groups.iter().any(lacks_it))
        })
    };
    let defaults = JobSettings::default();
    JobSettings {
        scheme: most_common(without("__scheme__").map(|it| &it.scheme), defaults.scheme),
        path: most_common(without("__metrics_path__").map(|it| &it.path), defaults.path),
        parameters: most_common(without("__param_").map(|it| &it.parameters), defaults.parameters),
    }
}

/// `default` wins a tie.
fn most_common<'a, T: Clone + Ord + 'a>(values: impl Iterator<Item = &'a T>, default: T) -> T {
    let mut counts = BTreeMap::<_, usize>::new();
    for value in values {
        *counts.entry(value).or_default() += 1;
    }
    let winner = counts.into_iter().max_by_key(|(value, count)| (*count, **value == default));
    winner.map_or(default, |(value, _)| value.clone())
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
    answer: &ApiAnswer,
    ours: &Ours,
    findings: &mut Findings,
) -> anyhow::Result<Vec<Target>> {
    let origin = &answer.origin;
    let all = BTreeSet::from_iter(targets.iter().map(|it| it.scrape_pool.clone()));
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

fn request_of(TargetGroup { targets, labels, .. }: &TargetGroup, job: &JobSettings) -> Request {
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

/// How `target` would change, each difference with its fix.
fn differences(
    target: &Target,
    theirs: &Request,
    group: &TargetGroup,
    job: &JobSettings,
) -> Vec<(String, String)> {
    let ours = request_of(group, job);
    let mut found = Vec::new();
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
            // Their relabelling changes the value, and will go on doing so after the switch.
            Some(ours) if target.discovered_labels.get(name) == Some(ours) => {}
            // Prometheus 2.42 shows the relabelled value among the discovered ones too.
            Some(_) if target.sources(value).any(|it| it != name && has(group, it, value)) => {}
            Some(ours) => found.push((
                format!("the label {name} would be {ours:?}"),
                set(&format!("prometheus.labels.{name}")),
            )),
            // The URL that we suggest asks for it with labels=.
            None if group.possible_labels.get(name) == Some(value) => {}
            None if target.comes_from_discovery(name, value, group) => found.push((
                format!("the label {name} would be lost"),
                format!(
                    "Relabel it from one of our __meta_* labels, or set prometheus.labels.{name}."
                ),
            )),
            None => {}
        }
    }
    let new =
        group.labels.keys().filter(|it| !it.starts_with("__") && !target.labels.contains_key(*it));
    for name in new.filter(|it| !target.discovered_labels.contains_key(*it)) {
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

    /// Adds what our URL must have to give this target its labels.
    fn note_needs(&self, ours: &TargetGroup, widest: &Shape, needs: &mut UrlLabels) {
        for (name, tag) in widest.names().filter(|(name, _)| !ours.labels.contains_key(*name)) {
            if self.labels.get(name).is_some_and(|it| ours.possible_labels.get(name) == Some(it)) {
                needs
                    .entries
                    .insert(tag.map_or_else(|| name.to_owned(), |key| format!("tag.{key}")));
            }
        }
        let mut discovered = self.discovered_labels.keys();
        needs.needs_meta |=
            discovered.any(|it| it.starts_with("__meta_") && ours.labels.contains_key(it));
    }

    /// The discovered labels that have `value`.
    fn sources(&self, value: &str) -> impl Iterator<Item = &str> {
        self.discovered_labels.iter().filter(move |(_, it)| *it == value).map(|(name, _)| &**name)
    }

    /// Whether the label would be lost with the current discovery: it comes from there directly, or
    /// from a meta label that we lack.
    fn comes_from_discovery(&self, name: &str, value: &str, ours: &TargetGroup) -> bool {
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
