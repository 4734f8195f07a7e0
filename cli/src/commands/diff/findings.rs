//! The differences, each once however many tasks have it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Serialize, Serializer};

use super::url_labels::UrlLabels;
use crate::report::{Text, Tone, count};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    Lost,
    Changed,
    /// Another provider, or the static configuration, names an object `@ecs`.
    Rename,
    Added,
}

/// Why something differs, and what to do about it.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Cause {
    /// `<cluster>/<service>`.
    pub service: Option<String>,
    /// The code of the problem, if there is one.
    pub reason: Option<String>,
    #[serde(rename = "cause")]
    pub message: String,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Finding {
    kind: Kind,
    /// `http router api`.
    object: String,
    /// What would become of it. It never holds a middleware's value.
    difference: String,
    #[serde(flatten)]
    cause: Cause,
}

#[derive(Default, Serialize)]
pub struct Findings {
    /// How many of the consumer's routers and targets there were to compare.
    pub compared: usize,
    /// The objects that were not compared, because their tasks have just started or stopped.
    pub left_aside: BTreeSet<String>,
    /// Prometheus's jobs that scrape no task.
    pub ignored_jobs: BTreeSet<String>,
    /// Prometheus's jobs whose configuration could not be read.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub jobs_with_unknown_settings: BTreeSet<String>,
    #[serde(skip)]
    pub url_labels: UrlLabels,
    /// Each with the addresses that it concerns.
    #[serde(serialize_with = "as_list")]
    differences: BTreeMap<Finding, BTreeSet<String>>,
}

impl Cause {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), ..Self::default() }
    }

    pub fn of(self, service: impl ToString) -> Self {
        Self { service: Some(service.to_string()), ..self }
    }
}

impl Findings {
    /// Adds a difference, and returns its set of addresses for the caller to add to.
    pub fn add(
        &mut self,
        kind: Kind,
        object: impl ToString,
        difference: impl Into<String>,
        cause: Cause,
    ) -> &mut BTreeSet<String> {
        let (object, difference) = (object.to_string(), difference.into());
        self.differences.entry(Finding { kind, object, difference, cause }).or_default()
    }

    /// Whether the findings would stay the same if more of ECS's tasks were known.
    pub fn is_about_known_tasks(&self) -> bool {
        let has_added = self.differences.keys().any(|it| it.kind == Kind::Added);
        self.left_aside.is_empty() && self.ignored_jobs.is_empty() && !has_added
    }

    pub fn are_harmless(&self) -> bool {
        self.differences.keys().all(|it| it.kind == Kind::Added)
    }

    pub fn write(&self, text: &mut Text) {
        for (Finding { kind, object, difference, cause }, addresses) in &self.differences {
            let tone = if *kind == Kind::Added { Tone::Doubtful } else { Tone::Bad };
            let addresses = match (addresses.first(), addresses.len()) {
                (None, _) => String::new(),
                (Some(first), 1) => format!(" ({first})"),
                (Some(first), all) => format!(" ({first} and {} more)", all - 1),
            };
            text.row(tone, &kind.to_string(), &format!("{object}: {difference}{addresses}"));
            let service = cause.service.as_ref().map(|it| format!("{it}: ")).unwrap_or_default();
            let reason = cause.reason.as_ref().map(|it| format!(" [{it}]")).unwrap_or_default();
            text.row(Tone::Plain, "", &format!("{service}{}{reason}", cause.message));
        }
        let total = |kind| self.differences.keys().filter(|it| it.kind == kind).count();
        let [lost, changed, to_rename, added] =
            [Kind::Lost, Kind::Changed, Kind::Rename, Kind::Added].map(total);
        text.gap();
        text.line(&format!(
            "{} compared: {lost} lost, {changed} changed, {to_rename} to rename, {added} added",
            self.compared
        ));
        if !self.left_aside.is_empty() {
            text.line(&format!(
                "{} left aside, of no running task or of one that has just started, such as {}",
                self.left_aside.len(),
                self.left_aside.first().map_or("", String::as_str)
            ));
        }
        if !self.jobs_with_unknown_settings.is_empty() {
            text.line(&format!(
                "The settings of the jobs {:?} are not known. Each is taken to set the scheme, path \
                 and parameters that most of its targets have.",
                Vec::from_iter(&self.jobs_with_unknown_settings)
            ));
        }
        if !self.ignored_jobs.is_empty() {
            let jobs = count(self.ignored_jobs.len(), "job");
            text.line(&format!(
                "{jobs} with no task among the targets: {:?}",
                Vec::from_iter(&self.ignored_jobs)
            ));
        }
    }
}

fn as_list<S: Serializer>(
    differences: &BTreeMap<Finding, BTreeSet<String>>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Entry<'a> {
        #[serde(flatten)]
        finding: &'a Finding,
        addresses: &'a BTreeSet<String>,
    }
    serializer
        .collect_seq(differences.iter().map(|(finding, addresses)| Entry { finding, addresses }))
}
