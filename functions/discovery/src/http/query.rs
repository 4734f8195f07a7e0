//! A route's URL parameters. A mistake in them is refused: ignored, it would be a wrong 200.

use std::collections::BTreeSet;

use model::{ClusterArn, is_ecs_name};
use render::fleet::Fleet;
use render::prometheus::Shape;
use render::{Filter, traefik};
use shared::{Settings, Snapshot};

use crate::catalogs::places::Places;
use crate::route::Route;

/// Lambda itself allows 10,240 bytes for the request line and headers together.
const MAX_QUERY_BYTES: usize = 8192;

const FILTERS: [&str; 6] = ["cluster", "service", "namespace", "label", "account", "region"];

/// What the parameters ask for.
#[derive(Clone, Debug, Default)]
pub struct Query {
    /// Which containers.
    pub filter: Filter,
    /// How to read Traefik labels.
    pub traefik: traefik::Options,
    /// Which catalogs.
    pub(crate) places: Places,
    /// Which labels Prometheus's targets get.
    pub(crate) shape: Shape,
}

/// A sentence about a wrong parameter.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct QueryError(pub(super) String);

impl Query {
    /// Reads the part of a URL after `?`.
    pub fn parse(route: Route, text: &str, settings: &Settings) -> Result<Self, QueryError> {
        if text.len() > MAX_QUERY_BYTES {
            return Err(QueryError(format!(
                "The URL's parameters have {} bytes: use at most {MAX_QUERY_BYTES}.",
                text.len()
            )));
        }
        let own = match route {
            Route::Prometheus => [&["shard"][..], &Shape::PARAMETERS].concat(),
            _ => traefik::Options::names(),
        };
        let (mut query, mut seen) = (Self::default(), BTreeSet::new());
        for (name, value) in form_urlencoded::parse(text.as_bytes()) {
            let set = if FILTERS.contains(&&*name) {
                query.add_filter(&name, &value)
            } else if !own.contains(&&*name) {
                let known = [&own[..], &FILTERS].concat().join(", ");
                Err(format!("/{route} has no parameter {name:?}: use {known}."))
            } else if name != traefik::Options::SUPPLIER && !seen.insert(name.clone()) {
                Err(format!("The parameter {name} is given twice: give it once."))
            } else if name == "shard" {
                value.parse().map(|shard| query.filter.shard = shard)
            } else if route == Route::Prometheus {
                query.shape.set(&name, &value)
            } else {
                query.traefik.set(&name, &value).map_err(|error| error.to_string())
            };
            set.map_err(QueryError)?;
        }

        query.check_names().map_err(QueryError)?;
        if settings.sources.is_empty() {
            query.check_clusters(settings)?;
        }
        let unseen = query.label_keys().find(|key| !settings.allow_list.allows_label(key));
        if let Some(key) = unseen {
            return Err(QueryError(format!(
                "The URL names the label {key:?}, which is not copied to Cloud Map, so no container \
                 would seem to have it: add its prefix to CLOUDMAP_SD_LABEL_PREFIXES."
            )));
        }
        Ok(query)
    }

    /// Both answers and all their problems, from a server that can send `limit` bytes.
    pub fn fleet(&self, snapshot: &Snapshot, limit: Option<usize>) -> Fleet {
        let Snapshot { records, home, .. } = snapshot;
        let mut fleet = Fleet::of(records, &self.filter, &self.traefik, home, limit);
        let unrecorded = snapshot.unrecorded().filter(|it| self.filter.may_keep(it));
        fleet.notices.problems.extend(unrecorded.cloned());
        fleet
    }

    /// Refuses a URL that names only clusters that the stack ignores.
    fn check_clusters(&self, settings: &Settings) -> Result<(), QueryError> {
        let may_be_one = |a: &String, b: &String| {
            let names = |arn: &str, name| arn.parse::<ClusterArn>().is_ok_and(|it| it.is(name));
            a == b || names(a, b) || names(b, a)
        };
        let (named, watched) = (&self.filter.clusters, &settings.clusters);
        let is_watched = |name| watched.iter().any(|it| may_be_one(it, name));
        if named.is_empty() || watched.is_empty() || named.iter().any(is_watched) {
            return Ok(());
        }
        Err(QueryError(format!(
            "The parameter cluster is {:?}, which the stack ignores: use one of {watched:?}, or \
             add it to CLOUDMAP_SD_CLUSTERS.",
            named[0]
        )))
    }

    /// A filter none of whose values AWS allows as a name would give an empty fleet for ever.
    fn check_names(&self) -> Result<(), String> {
        let check = |parameter, values: &[String], is_possible: fn(&str) -> bool, form| {
            let impossible = values.first().filter(|_| !values.iter().any(|it| is_possible(it)));
            let Some(value) = impossible else { return Ok(()) };
            Err(format!(
                "The parameter {parameter} is {value:?}, which no {parameter} can be called: use {form}."
            ))
        };
        let Filter { clusters, services, namespaces, .. } = &self.filter;
        let is_cluster = ClusterArn::is_name_or_arn;
        let is_namespace = |it: &str| it.len() <= 1024 && it.bytes().all(|b| b.is_ascii_graphic());
        check("cluster", clusters, is_cluster, "its ARN or its name, with no quotes or brackets")?;
        check("service", services, is_ecs_name, "its name alone, with no quotes or brackets")?;
        check("namespace", namespaces, is_namespace, "its name, in ASCII with no spaces")
    }

    /// The label keys that it tests.
    pub(crate) fn label_keys(&self) -> impl Iterator<Item = &str> {
        self.filter.labels.iter().map(|(key, _)| key.as_str()).chain(self.traefik.label_keys())
    }

    fn add_filter(&mut self, name: &str, value: &str) -> Result<(), String> {
        let list = match (name, value.split_once('=')) {
            ("label", Some((key, value))) => {
                self.filter.labels.push((key.to_owned(), value.to_owned()));
                return Ok(());
            }
            ("label", None) if !value.is_empty() => {
                return Err(format!("The parameter label is {value:?}: write label=key=value."));
            }
            ("cluster", _) => &mut self.filter.clusters,
            ("service", _) => &mut self.filter.services,
            ("account", _) => &mut self.places.accounts,
            ("region", _) => &mut self.places.regions,
            _ => &mut self.filter.namespaces,
        };
        list.push(check_filter(name, value)?);
        Ok(())
    }
}

/// One alternative of a filter.
fn check_filter(name: &str, value: &str) -> Result<String, String> {
    // Most likely a variable that was not set, and the answer would be an empty fleet.
    if value.is_empty() {
        return Err(format!("The parameter {name} is empty: give it a value, or leave it out."));
    }
    if value.contains(',') {
        return Err(format!(
            "The parameter {name} is {value:?}: for several, repeat it, as in {name}=a&{name}=b."
        ));
    }
    Ok(value.to_owned())
}
