//! A Prometheus job's defaults for targets that do not set their own. They will still apply after
//! the switch to cloudmap-sd.

use std::collections::BTreeMap;

use documents::{Document, Node};
use serde_json::Value;

pub struct JobSettings {
    pub scheme: String,
    pub path: String,
    pub parameters: BTreeMap<String, String>,
}

impl Default for JobSettings {
    fn default() -> Self {
        Self { scheme: "http".into(), path: "/metrics".into(), parameters: BTreeMap::new() }
    }
}

impl JobSettings {
    /// From the answer of `/api/v1/status/config`; nothing if there is none.
    pub fn by_job(answer: &Value) -> BTreeMap<String, Self> {
        let read = || {
            let document = Document::parse(answer["data"]["yaml"].as_str()?.to_owned()).ok()?;
            let jobs = document.root().object("").ok()?.get("scrapeConfigs")?.list("").ok()?;
            Some(jobs.into_iter().filter_map(Self::of).collect())
        };
        read().unwrap_or_default()
    }

    fn of(job: Node) -> Option<(String, Self)> {
        let fields = job.object("").ok()?;
        let [name, scheme, path] =
            ["jobName", "scheme", "metricsPath"].map(|it| fields.text(it).ok()?);
        let parameters = fields.get("params").and_then(|it| it.object("").ok());
        let parameters = parameters.into_iter().flat_map(|it| it.0).filter_map(|(name, values)| {
            Some((name, values.list("").ok()?.last()?.text("").ok()?))
        });
        Some((name?, Self { scheme: scheme?, path: path?, parameters: parameters.collect() }))
    }
}
