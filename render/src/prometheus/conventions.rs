//! Reads the four labelling conventions into one form: our own `prometheus.endpoints.*`, and the
//! three of other tools in [`FLAT`].

use std::collections::{BTreeMap, BTreeSet};

use model::{Labels, Problem, Reason, Warning, WarningReason};

use super::keys::{self, COMMON_LABELS, ENDPOINT_FIELDS, ENDPOINTS, FLAT, Field};
use crate::secrets::mask;

/// A label as written.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Label<'a> {
    pub key: &'a str,
    pub value: &'a str,
}

impl Label<'_> {
    /// `rest` continues a sentence that starts with the label's key.
    pub fn problem(self, reason: Reason, rest: impl std::fmt::Display) -> Problem {
        Problem::new(reason, format!("{} {rest}.", self.key)).at_label(self.key)
    }

    pub fn boolean(self) -> Result<bool, Problem> {
        match self.value.trim().to_ascii_lowercase().as_str() {
            "true" | "1" => Ok(true),
            "false" | "0" => Ok(false),
            _ => {
                let rest = format!("is {:?}: use true or false", mask(self.value));
                Err(self.problem(Reason::InvalidLabel, rest))
            }
        }
    }
}

/// One endpoint as its labels declare it, not yet checked.
#[derive(Clone, Debug, Default)]
pub(crate) struct Declared<'a> {
    /// Its name in `prometheus.endpoints.*`, or the suffix of its port label.
    pub name: Option<&'a str>,
    /// The label that does or would name the port.
    pub port_key: String,
    pub fields: BTreeMap<Field, Label<'a>>,
    pub params: Vec<(&'a str, Label<'a>)>,
    pub labels: Vec<(&'a str, Label<'a>)>,
    /// `prometheus.labels.*`, which the endpoint's own labels override.
    pub common_labels: Vec<(&'a str, Label<'a>)>,
}

/// A container's labels, sorted by convention.
#[derive(Default)]
struct Conventions<'a> {
    named: BTreeMap<&'a str, Declared<'a>>,
    flat: [Declared<'a>; 3],
    /// `ECS_PROMETHEUS_EXPORTER_PORT_<suffix>`.
    suffixed_ports: Vec<(&'a str, Label<'a>)>,
    common_labels: Vec<(&'a str, Label<'a>)>,
    /// The keys that misspelt labels were probably meant to have.
    meant: BTreeSet<String>,
    /// Labels that are overridden by another spelling in the same convention.
    outranked: Vec<(Field, Label<'a>)>,
}

/// The endpoints that `labels` declare. One with a misspelt label is reported and left out: it
/// would be scraped at a port or path that its owner did not mean.
pub(super) fn declared<'a>(
    labels: &'a Labels,
    problems: &mut Vec<Problem>,
    warnings: &mut Vec<Warning>,
) -> Vec<Declared<'a>> {
    let mut conventions = Conventions::default();
    for (key, value) in labels.iter().filter(|(key, _)| keys::is_for_prometheus(key)) {
        let label = Label { key, value };
        if !conventions.add(label) {
            let (rest, meant) = keys::explain_unknown(key, labels);
            problems.push(label.problem(Reason::UnknownLabel, rest));
            conventions.meant.extend(meant);
        }
    }
    let mut ignored = std::mem::take(&mut conventions.outranked);
    let mut in_use = conventions.in_use().into_iter();
    let mut endpoints = in_use.next().unwrap_or_default();
    ignored.extend(in_use.flatten().flat_map(|endpoint| endpoint.fields));
    for (field, label) in ignored.into_iter().filter(|(field, _)| *field != Field::Scrape) {
        // Warn only if the values differ. During a migration, two conventions often say the same.
        let mut set = endpoints.iter().filter_map(|endpoint| endpoint.fields.get(&field));
        if let Some(first) = endpoints.iter().flat_map(|it| it.fields.values()).next()
            && !set.any(|it| it.value.trim() == label.value.trim())
        {
            let rest = format!(
                "has no effect beside {}: remove it, or declare each endpoint as \
                 {ENDPOINTS}<name>.*",
                first.key.escape_debug()
            );
            warnings.push(Warning::about(label.key, WarningReason::IgnoredLabel, rest));
        }
    }
    endpoints.retain(|endpoint| !conventions.is_misspelt(endpoint));
    for endpoint in &mut endpoints {
        endpoint.common_labels.clone_from(&conventions.common_labels);
    }
    endpoints
}

impl<'a> Conventions<'a> {
    /// False if the key is unknown.
    fn add(&mut self, label: Label<'a>) -> bool {
        let after = |prefix| label.key.strip_prefix(prefix);
        if let Some(name) = after(COMMON_LABELS) {
            self.common_labels.push((name, label));
        } else if let Some((name, rest)) = after(ENDPOINTS).and_then(|it| it.split_once('.')) {
            if !self.named.entry(name).or_default().set(rest, label) {
                self.meant.insert(format!("{ENDPOINTS}{name}.port"));
                return false;
            }
        } else if let Some(name) = after(keys::PARAMETER) {
            self.flat[0].params.push((name, label));
        } else if let Some(suffix) = after(keys::SUFFIXED_PORT) {
            self.suffixed_ports.push((suffix, label));
        } else if let Some((convention, field)) = keys::flat(label.key) {
            let is_off =
                matches!(field, Field::Slow | Field::Dynamic) && label.boolean() == Ok(false);
            if !is_off {
                // If a field has two spellings, the usual one sorts last, so it wins.
                let earlier = self.flat[convention].fields.insert(field, label);
                self.outranked.extend(earlier.map(|it| (field, it)));
            }
        } else {
            return false;
        }
        true
    }

    /// The endpoints of each convention that has any, by precedence.
    fn in_use(&self) -> Vec<Vec<Declared<'a>>> {
        let named = self.named.iter().map(|(name, declared)| Declared {
            name: Some(name),
            port_key: format!("{ENDPOINTS}{name}.port"),
            ..declared.clone()
        });
        let [annotated, exporter, agent] = std::array::from_fn(|index| Declared {
            port_key: FLAT[index][0].0.to_owned(),
            ..self.flat[index].clone()
        });
        let alone = |it: Declared<'a>| Vec::from_iter((!it.fields.is_empty()).then_some(it));
        let mut all = vec![named.collect(), alone(annotated), alone(exporter), self.by_port(agent)];
        all.retain(|endpoints| !endpoints.is_empty());
        all
    }

    /// An endpoint for each port that a label of the CloudWatch agent's convention names.
    fn by_port(&self, plain: Declared<'a>) -> Vec<Declared<'a>> {
        let has_own = plain.fields.contains_key(&Field::Port)
            || (self.suffixed_ports.is_empty() && !plain.fields.is_empty());
        let suffixed = self.suffixed_ports.iter().map(|&(suffix, label)| {
            let mut fields = plain.fields.clone();
            fields.insert(Field::Port, label);
            Declared { name: Some(suffix), port_key: label.key.to_owned(), fields, ..plain.clone() }
        });
        let mut ports = BTreeSet::new();
        let all = has_own.then(|| plain.clone()).into_iter().chain(suffixed);
        all.filter(|it| ports.insert(it.fields.get(&Field::Port).map(|it| it.value.trim())))
            .collect()
    }

    fn is_misspelt(&self, endpoint: &Declared) -> bool {
        let convention = |key: &str| keys::flat(key).map(|(convention, _)| convention);
        match endpoint.port_key.strip_suffix("port").filter(|it| it.starts_with(ENDPOINTS)) {
            Some(prefix) => self.meant.iter().any(|key| key.starts_with(prefix)),
            None => {
                let own = convention(&endpoint.port_key).or(convention(FLAT[2][0].0));
                self.meant.iter().any(|key| convention(key) == own)
            }
        }
    }
}

impl<'a> Declared<'a> {
    /// The label for `field`. An empty one counts as absent, as it does in the other tools.
    pub fn text(&self, field: Field) -> Option<&Label<'a>> {
        self.fields.get(&field).filter(|label| !label.value.trim().is_empty())
    }

    /// Stores a label. `rest` is the part of its key after the endpoint's name. Returns false if
    /// that is unknown.
    fn set(&mut self, rest: &'a str, label: Label<'a>) -> bool {
        match (rest.split_once('.'), ENDPOINT_FIELDS.iter().find(|(name, _)| *name == rest)) {
            (Some(("params", name)), _) => self.params.push((name, label)),
            (Some(("labels", name)), _) => self.labels.push((name, label)),
            (_, Some((_, field))) => drop(self.fields.insert(*field, label)),
            _ => return false,
        }
        true
    }
}
