//! Reads one list of URL parameters. A mistake is refused, because ignoring it would give a 200
//! with the wrong content.

use std::collections::BTreeSet;

use model::{ClusterArn, is_ecs_name};
use render::prometheus::Shape;
use render::{Filter, traefik};
use shared::Settings;

use super::metrics;
use crate::route::Route;

const FILTERS: [&str; 6] = ["cluster", "service", "namespace", "label", "account", "region"];

/// Decoded names and values, in their order.
pub(crate) type Pairs = Vec<(String, String)>;

/// What a list of parameters sets.
#[derive(Clone, Default)]
pub(super) struct Parameters {
    pub filter: Filter,
    pub traefik: traefik::Options,
    pub shape: Shape,
}

/// A parameter that cannot be used.
pub(super) struct Mistake {
    pub parameter: String,
    /// A sentence that names the fix.
    pub message: String,
}

pub(super) fn split(text: &str) -> Pairs {
    form_urlencoded::parse(text.as_bytes()).into_owned().collect()
}

/// The names that `route` takes.
pub(super) fn names(route: Route) -> Vec<&'static str> {
    match route {
        Route::Prometheus => [&["shard"][..], &Shape::PARAMETERS, &FILTERS].concat(),
        Route::Metrics => {
            [&Shape::PARAMETERS[..], &traefik::Options::PARAMETERS, &FILTERS].concat()
        }
        Route::Status => [&["meta"][..], &traefik::Options::PARAMETERS, &FILTERS].concat(),
        Route::Traefik => [&traefik::Options::PARAMETERS[..], &FILTERS].concat(),
    }
}

impl Parameters {
    pub fn read(route: Route, pairs: &Pairs, settings: &Settings) -> Result<Self, Mistake> {
        let known = names(route);
        let mut parameters = Self::default();
        let mut seen = BTreeSet::new();
        for (name, value) in pairs {
            let set = if !known.contains(&name.as_str()) {
                Err(format!("/{route} has no parameter {name:?}: use {}.", known.join(", ")))
            } else if FILTERS.contains(&name.as_str()) {
                parameters.add_filter(name, value)
            } else if !traefik::Options::is_repeatable(name) && !seen.insert(name) {
                Err(format!("The parameter {name} is given twice: give it once."))
            } else if name == "shard" {
                value.parse().map(|shard| parameters.filter.shard = shard)
            } else if Shape::PARAMETERS.contains(&name.as_str()) {
                parameters
                    .shape
                    .set(name, value)
                    .and_then(|()| parameters.check_tags(route, settings))
            } else {
                parameters.traefik.set(name, value).map_err(|error| error.to_string())
            };
            set.and_then(|()| parameters.check_labels(settings))
                .map_err(|message| Mistake { parameter: name.clone(), message })?;
        }
        parameters.check_names()?;
        parameters.check_clusters(settings)?;
        Ok(parameters)
    }

    /// The label keys that it tests.
    pub fn label_keys(&self) -> impl Iterator<Item = &str> {
        self.filter.labels.iter().map(|(key, _)| key.as_str()).chain(self.traefik.label_keys())
    }

    fn add_filter(&mut self, name: &str, value: &str) -> Result<(), String> {
        // Most likely a variable that was not set, and the answer would be an empty fleet.
        if value.is_empty() {
            return Err(format!(
                "The parameter {name} is empty: give it a value, or leave it out."
            ));
        }
        let filter = &mut self.filter;
        match name {
            "label" => {
                let (key, value) = value.split_once('=').ok_or_else(|| {
                    format!("The parameter label is {value:?}: write label=key=value.")
                })?;
                filter.labels.push((key.to_owned(), value.to_owned()));
            }
            _ if value.contains(',') => {
                return Err(format!(
                    "The parameter {name} is {value:?}: for several, repeat it, as in \
                     {name}=a&{name}=b."
                ));
            }
            "cluster" if value == "*" => filter.keeps_any_cluster = true,
            "cluster" => filter.clusters.push(value.to_owned()),
            "service" => filter.services.push(value.to_owned()),
            "account" => filter.places.accounts.push(value.to_owned()),
            "region" => filter.places.regions.push(value.to_owned()),
            _ => filter.namespaces.push(value.to_owned()),
        }
        Ok(())
    }

    fn check_labels(&self, settings: &Settings) -> Result<(), String> {
        match self.label_keys().find(|key| !settings.allow_list.allows_label(key)) {
            Some(key) => Err(format!(
                "The URL names the label {key:?}, which is not copied to Cloud Map, so no container \
                 would seem to have it: add its prefix to CLOUDMAP_SD_LABEL_PREFIXES."
            )),
            None => Ok(()),
        }
    }

    fn check_tags(&self, route: Route, settings: &Settings) -> Result<(), String> {
        for (name, tag) in self.shape.names() {
            match tag {
                Some(key) if !settings.allow_list.allows_tag(key) => {
                    return Err(format!(
                        "The URL names the tag {key:?}, which is not copied to Cloud Map: add its \
                         prefix to CLOUDMAP_SD_TAG_PREFIXES."
                    ));
                }
                Some(key) if route == Route::Metrics && metrics::OWN_LABELS.contains(&name) => {
                    return Err(format!(
                        "The tag {key:?} gives the label {name}, which our metrics have already: use \
                         another tag."
                    ));
                }
                None if route == Route::Metrics => {
                    return Err(format!(
                        "The parameter labels has {name:?}: on /metrics, name only tags, as in tag.team."
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Refuses a filter if none of its values is a name that AWS allows. It would never match
    /// anything.
    fn check_names(&self) -> Result<(), Mistake> {
        let check = |parameter: &str, values: &[String], is_possible: fn(&str) -> bool, form| {
            let impossible = values.first().filter(|_| !values.iter().any(|it| is_possible(it)));
            let Some(value) = impossible else { return Ok(()) };
            let message = format!(
                "The parameter {parameter} is {value:?}, which is not a valid name: use {form}."
            );
            Err(Mistake { parameter: parameter.to_owned(), message })
        };
        let Filter { clusters, services, namespaces, .. } = &self.filter;
        let is_cluster = ClusterArn::is_name_or_arn;
        let is_namespace = |it: &str| it.len() <= 1024 && it.bytes().all(|b| b.is_ascii_graphic());
        check("cluster", clusters, is_cluster, "its ARN or its name, with no quotes or brackets")?;
        check("service", services, is_ecs_name, "its name alone, with no quotes or brackets")?;
        check("namespace", namespaces, is_namespace, "its name, in ASCII with no spaces")
    }

    /// Refuses a filter that names only clusters that the stack ignores, since it would never match
    /// anything. The check is skipped if there are sources, which may have other clusters.
    fn check_clusters(&self, settings: &Settings) -> Result<(), Mistake> {
        let may_be_one = |a: &String, b: &String| {
            let names = |arn: &str, name| arn.parse::<ClusterArn>().is_ok_and(|it| it.is(name));
            a == b || names(a, b) || names(b, a)
        };
        let (named, watched) = (&self.filter.clusters, &settings.clusters);
        let keeps_all = named.is_empty() || self.filter.keeps_any_cluster;
        let may_have_any = watched.is_empty() || !settings.sources.is_empty();
        if keeps_all
            || may_have_any
            || named.iter().any(|a| watched.iter().any(|b| may_be_one(a, b)))
        {
            return Ok(());
        }
        let message = format!(
            "The parameter cluster is {:?}, which the stack ignores: use one of {watched:?}, or \
             add it to CLOUDMAP_SD_CLUSTERS.",
            named[0]
        );
        Err(Mistake { parameter: "cluster".to_owned(), message })
    }
}
