//! Checks a declared endpoint, and turns it into a port and the settings of its scrape.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use model::{
    Container, PortError, Problem, Protocol, Reason, ResolvedPort, TaskRecord, Warning,
    WarningReason,
};
use serde::Serialize;

use super::conventions::{Declared, Label};
use super::duration;
use super::keys::Field;
use super::labels::{self, TargetLabels};
use crate::secrets::mask;

/// Prometheus's defaults. It drops a target whose interval is shorter than its timeout.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_INTERVAL: Duration = Duration::from_mins(1);

/// The interval and timeout of the Helm chart's job for `prometheus.io/scrape-slow`.
const SLOW: [&str; 2] = ["5m", "30s"];

/// An endpoint's settings, which are the same in every task of a revision.
#[derive(Default)]
pub(crate) struct Endpoint<'a> {
    pub name: Option<&'a str>,
    port_key: String,
    port: Option<&'a str>,
    scheme: Option<String>,
    path: Option<String>,
    parameters: BTreeMap<String, String>,
    interval: Option<String>,
    timeout: Option<String>,
    /// The user's own target labels, including `job`.
    labels: TargetLabels,
}

/// A scrape target, in the form that reports show.
#[derive(Clone, Debug, Serialize)]
pub struct Target {
    /// The container's name.
    pub container: String,
    /// The URL with its parameters' values masked, and with Prometheus's defaults for what no label
    /// sets.
    pub url: String,
    /// How often, if a label says so.
    pub interval: Option<String>,
    /// The target's own labels, without the meta labels.
    pub labels: TargetLabels,
}

impl<'a> Endpoint<'a> {
    /// Returns `None` if the endpoint opts out, and an error if it cannot be scraped. Lesser
    /// problems go into `problems`, and the endpoint is still scraped.
    pub fn check(
        declared: Declared<'a>,
        problems: &mut Vec<Problem>,
        warnings: &mut Vec<Warning>,
    ) -> Result<Option<Self>, Problem> {
        let switch = |field| declared.fields.get(&field).map(|label| label.boolean()).transpose();
        let is_slow = switch(Field::Slow)?.is_some();
        if switch(Field::Scrape)? == Some(false) && !is_slow {
            return Ok(None);
        }
        switch(Field::Dynamic)?;
        let mut labels = labels::of_user(&declared.common_labels, problems)?;
        labels.extend(labels::of_user(&declared.labels, problems)?);
        if let Some(job) = declared.text(Field::Job) {
            labels.insert("job".into(), job.value.trim().into());
        }
        let mut endpoint = Self {
            name: declared.name,
            port_key: declared.port_key.clone(),
            port: declared.fields.get(&Field::Port).map(|label| label.value),
            labels,
            ..Self::default()
        };
        endpoint.set_url(&declared)?;
        endpoint.set_timing(&declared, warnings)?;
        if is_slow {
            [endpoint.interval, endpoint.timeout] = SLOW.map(|it| Some(it.to_owned()));
        }
        Ok(Some(endpoint))
    }

    /// Its labels in http_sd: the user's own, and those that steer the scrape.
    pub fn target_labels(&self) -> impl Iterator<Item = (Cow<'static, str>, String)> {
        let settings = [
            ("__scheme__", &self.scheme),
            ("__metrics_path__", &self.path),
            ("__scrape_interval__", &self.interval),
            ("__scrape_timeout__", &self.timeout),
        ];
        let settings =
            settings.into_iter().filter_map(|(name, it)| Some((name.into(), it.clone()?)));
        let parameters =
            self.parameters.iter().map(|(name, it)| (format!("__param_{name}").into(), it.clone()));
        settings.chain(parameters).chain(self.labels.clone())
    }

    pub fn target(&self, container: &Container, address: SocketAddr) -> Target {
        let scheme = self.scheme.as_deref().unwrap_or("http");
        let path = self.path.as_deref().unwrap_or("/metrics");
        let mut url = format!("{scheme}://{address}{path}");
        if !self.parameters.is_empty() {
            url.push('?');
            let start = url.len();
            form_urlencoded::Serializer::for_suffix(&mut url, start).extend_pairs(&self.parameters);
        }
        Target {
            container: container.name.clone(),
            url: mask(&url),
            interval: self.interval.clone(),
            labels: self.labels.clone(),
        }
    }

    /// For a port where Service Connect answers with TLS: a problem, unless the scrape uses HTTPS.
    pub fn behind_tls(&self, port: ResolvedPort) -> Option<Problem> {
        (self.scheme.as_deref() != Some("https")).then(|| {
            let message = format!(
                "Service Connect answers on the port {} with TLS, so a scrape in the clear fails: \
                 serve the metrics on a port that it does not publish, or set its \
                 ingressPortOverride.",
                port.container_port
            );
            Problem::new(Reason::ServiceConnectTls, message).at_label(&self.port_key)
        })
    }

    /// Its port in one task.
    pub fn port<'c>(
        &self,
        record: &TaskRecord,
        container: &'c Container,
    ) -> Result<ResolvedPort<'c>, Problem> {
        let label = Label { key: &self.port_key, value: "" };
        let refuse = |error: PortError| label.problem(error.reason(), error.quoting(mask));
        let mappings = || container.mappings(Protocol::Tcp);
        let own_name =
            self.name.filter(|name| mappings().any(|it| it.name.as_deref() == Some(name)));
        let resolve = |text: &str| container.resolve_port(record.network_mode, text, Protocol::Tcp);
        if let Some(text) = self.port.or(own_name) {
            return resolve(text).map_err(refuse);
        }
        let Some(first) = mappings().next() else {
            let rest = "is not set, and the container has no TCP port mapping: set it";
            return Err(label.problem(Reason::NoPort, rest));
        };
        if mappings().any(|it| it.container_port != first.container_port || it.range_end.is_some())
        {
            let ports: Vec<_> = mappings().map(|it| it.container_port.to_string()).collect();
            let rest = format!(
                "is not set, and the container maps several TCP ports ({}): set it",
                ports.join(", ")
            );
            return Err(label.problem(Reason::AmbiguousPort, rest));
        }
        resolve(&first.container_port.to_string()).map_err(refuse)
    }

    fn set_url(&mut self, declared: &Declared) -> Result<(), Problem> {
        if let Some(label) = declared.text(Field::Scheme) {
            let scheme = label.value.trim().to_ascii_lowercase();
            if scheme != "http" && scheme != "https" {
                let rest = format!("is {:?}: use http or https", mask(label.value));
                return Err(label.problem(Reason::InvalidLabel, rest));
            }
            self.scheme = Some(scheme);
        }
        if let Some(label) = declared.text(Field::Path) {
            // Split off the query, because Prometheus would escape a question mark in the path.
            let (path, query) =
                label.value.trim().split_once('?').unwrap_or((label.value.trim(), ""));
            if path.contains("://") {
                let rest = "is a whole URL: give only its path, such as /metrics";
                return Err(label.problem(Reason::InvalidLabel, rest));
            }
            self.path = Some(format!("/{}", path.strip_prefix('/').unwrap_or(path)));
            for (name, value) in form_urlencoded::parse(query.as_bytes()) {
                self.set_parameter(*label, &name, &value)?;
            }
        }
        let mut parameters = declared.params.iter();
        parameters.try_for_each(|(name, label)| self.set_parameter(*label, name, label.value))
    }

    /// http_sd passes a parameter as a label, so it can have only one value, and its name must be a
    /// valid label name.
    fn set_parameter(&mut self, label: Label, name: &str, value: &str) -> Result<(), Problem> {
        let rest = if name.is_empty() || !name.chars().all(labels::is_name_character) {
            "whose name http_sd cannot carry: use letters, digits and underscores"
        } else if self.parameters.insert(name.to_owned(), value.to_owned()).is_some() {
            "a second time, and http_sd carries one value: set it once"
        } else {
            return Ok(());
        };
        let rest =
            format!("sets the URL parameter {name:?} {rest}, or use the scrape config's params");
        Err(label.problem(Reason::InvalidLabel, rest))
    }

    fn set_timing(
        &mut self,
        declared: &Declared,
        warnings: &mut Vec<Warning>,
    ) -> Result<(), Problem> {
        let read = |field| {
            let Some(label) = declared.fields.get(&field) else { return Ok(None) };
            let text = label.value.trim().to_owned();
            let Some(length) = duration::parse(&text) else {
                let rest = format!(
                    "is {:?}: use whole numbers with units, such as 30s or 1m30s",
                    label.value
                );
                return Err(label.problem(Reason::InvalidLabel, rest));
            };
            Ok(Some((text, length)))
        };
        let interval: Option<(String, Duration)> = read(Field::Interval)?;
        (self.interval, self.timeout) = match (interval, read(Field::Timeout)?) {
            (Some((every, interval)), Some((text, timeout))) if timeout > interval => {
                let rest = format!(
                    "is {text:?}, which is longer than the interval of {every}: shorten it"
                );
                return Err(declared.fields[&Field::Timeout].problem(Reason::InvalidLabel, rest));
            }
            (Some((every, _)), Some((text, _))) => (Some(every), Some(text)),
            // Set the timeout too: the job's own may be longer than this interval, or too short for
            // the exporter.
            (Some((every, _)), None) => (Some(every.clone()), Some(every)),
            // Set the interval too: the job's own may be shorter than this timeout.
            (None, Some((text, timeout))) if timeout > DEFAULT_TIMEOUT => {
                let every = if timeout > DEFAULT_INTERVAL { text.clone() } else { "1m".to_owned() };
                let rest = format!(
                    "is {text}, and a timeout cannot exceed the interval, so the endpoint is \
                     scraped every {every}: set its interval too"
                );
                let key = declared.fields[&Field::Timeout].key;
                warnings.push(Warning::about(key, WarningReason::ImpliedInterval, rest));
                (Some(every), Some(text))
            }
            (None, timeout) => (None, timeout.map(|(text, _)| text)),
        };
        Ok(())
    }
}
