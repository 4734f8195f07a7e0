//! What a URL asks for: its own parameters, and for Traefik's routes the stack's defaults too.

use render::fleet::Fleet;
use render::prometheus::Shape;
use render::traefik::{Options, Version};
use render::{Filter, Limit};
use shared::settings::Variable;
use shared::{SettingError, Settings, Snapshot};

use super::parameters::{self, Mistake, Pairs, Parameters};
use super::response::{fits_as_base64, gzip};
use crate::route::Route;

/// Lambda itself allows 10,240 bytes for the request line and headers together.
const MAX_QUERY_BYTES: usize = 8192;

/// `/traefik` has no safe default for these. Without a cluster, staging could serve production's
/// hosts, and a wrong guess at the version either closes valid routes or freezes Traefik.
const REQUIRED: [&str; 2] = ["version", "cluster"];

/// What the parameters ask for.
#[derive(Clone, Debug, Default)]
pub struct Query {
    /// Which tasks are counted and scraped.
    pub filter: Filter,
    /// Which containers Traefik gets.
    pub traefik_filter: Filter,
    /// How their labels are read.
    pub traefik: Options,
    /// Which labels Prometheus's targets get.
    pub(crate) shape: Shape,
    /// The parameters behind `traefik_filter` and `traefik`.
    pub(crate) traefik_pairs: Pairs,
    /// The keys of the labels that the URL itself tests.
    pub(crate) own_label_keys: Vec<String>,
}

/// A sentence about a wrong parameter.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct QueryError {
    pub(super) message: String,
    /// For `/traefik`, the parameters to use, with a placeholder for each value that we cannot
    /// know.
    pub(super) correction: Option<String>,
}

impl QueryError {
    pub(super) fn new(message: String) -> Self {
        Self { message, correction: None }
    }
}

impl Query {
    /// Reads the part of a URL after `?`.
    pub fn parse(route: Route, text: &str, settings: &Settings) -> Result<Self, QueryError> {
        if text.len() > MAX_QUERY_BYTES {
            return Err(QueryError::new(format!(
                "The URL's parameters have {} bytes: use at most {MAX_QUERY_BYTES}.",
                text.len()
            )));
        }
        let own = parameters::split(text);
        Self::of(route, &own, settings).map_err(|Mistake { parameter, message }| QueryError {
            message,
            correction: (route == Route::Traefik).then(|| correct(own, &parameter, settings)),
        })
    }

    /// Checks the stack's own defaults, so that a poll is not blamed for them.
    pub fn check_defaults(settings: &Settings) -> Result<(), SettingError> {
        let defaults = parameters::split(&settings.traefik_parameters);
        Parameters::read(Route::Traefik, &defaults, settings).map(drop).map_err(|mistake| {
            let rest = format!("has a wrong {:?}. {}", mistake.parameter, mistake.message);
            Variable::TraefikParameters.error(rest)
        })
    }

    fn of(route: Route, own: &Pairs, settings: &Settings) -> Result<Self, Mistake> {
        let asked = Parameters::read(route, own, settings)?;
        let own_label_keys = asked.label_keys().map(str::to_owned).collect();
        let Parameters { filter, shape, .. } = asked;
        let mut query = Self { filter, shape, own_label_keys, ..Self::default() };
        if route == Route::Prometheus {
            return Ok(query);
        }

        // Routes depend on each other, so a report on one service is still computed from all.
        let mut own = own.clone();
        own.retain(|(name, _)| route != Route::Status || name != "service");
        query.traefik_pairs = with_defaults(own, settings);
        let routing = Parameters::read(route, &query.traefik_pairs, settings)?;
        query.traefik_filter = routing.filter;
        query.traefik = routing.traefik;
        if route == Route::Traefik {
            query.require_all()?;
            query.filter = query.traefik_filter.clone();
        }
        Ok(query)
    }

    fn require_all(&self) -> Result<(), Mistake> {
        let missing = self.missing();
        let Some(parameter) = missing.first() else { return Ok(()) };
        let message = format!(
            "/traefik needs version and cluster, and has no {}: add to the URL, or to the stack's \
             TraefikParameters, the release of your oldest Traefik, such as 3.7, and the cluster that \
             it serves, or * for all.",
            missing.join(" or ")
        );
        Err(Mistake { parameter: (*parameter).to_owned(), message })
    }

    /// The parameters that `/traefik` needs, and that neither the URL nor the stack gives.
    pub fn missing(&self) -> Vec<&'static str> {
        REQUIRED.into_iter().filter(|name| !has(&self.traefik_pairs, name)).collect()
    }

    /// The values that a report assumes for the missing parameters, each as `name=value`.
    pub fn assumed(&self) -> Vec<String> {
        let assume = |name| match name {
            "version" => format!("version={}", Version::NEWEST),
            _ => format!("{name}=*"),
        };
        self.missing().into_iter().map(assume).collect()
    }

    /// The query string of a `/traefik` URL that gives these routes. A missing parameter gets its
    /// value from `fill`, or else a placeholder.
    pub fn traefik_parameters(&self, fill: impl Fn(&str) -> Option<String>) -> String {
        join(&self.traefik_pairs, &self.missing(), fill)
    }

    /// Both answers and all their problems, from a server with this `limit`. Assumes that Traefik
    /// asks for gzip and Prometheus does not.
    pub fn fleet(&self, snapshot: &Snapshot, limit: Limit) -> Fleet {
        let Snapshot { records, home, .. } = snapshot;
        let build = |options: &Options| {
            Fleet::of(
                records,
                &self.filter,
                &self.traefik_filter,
                &self.shape,
                options,
                home,
                limit,
            )
        };
        let mut fleet = build(&self.traefik);
        if limit == Limit::Lambda && !fits_as_base64(&gzip(|to| fleet.configuration.write(to))) {
            drop(fleet);
            fleet = build(&self.traefik.clone().within(limit));
        }
        let unrecorded = snapshot.unrecorded().filter(|it| self.filter.may_keep(it));
        fleet.notices.problems.extend(unrecorded.cloned());
        fleet
    }

    /// The label keys that the answer depends on.
    pub(crate) fn label_keys(&self) -> impl Iterator<Item = &str> {
        let filtered = self.filter.labels.iter().chain(&self.traefik_filter.labels);
        filtered.map(|(key, _)| key.as_str()).chain(self.traefik.label_keys())
    }
}

/// A parameter in the URL replaces all of the stack's defaults of that name.
fn with_defaults(mut own: Pairs, settings: &Settings) -> Pairs {
    let mut all = parameters::split(&settings.traefik_parameters);
    all.retain(|(name, _)| !has(&own, name));
    all.append(&mut own);
    all
}

fn has(pairs: &Pairs, name: &str) -> bool {
    pairs.iter().any(|(it, _)| it == name)
}

/// A corrected query string: the URL's own parameters without `wrong`, plus those that it needs.
fn correct(mut own: Pairs, wrong: &str, settings: &Settings) -> String {
    let known = parameters::names(Route::Traefik);
    own.retain(|(name, _)| name != wrong && known.contains(&name.as_str()));
    let all = with_defaults(own.clone(), settings);
    let mut to_fill = Vec::from_iter(REQUIRED.into_iter().filter(|name| !has(&all, name)));
    // Keep a placeholder for the wrong parameter. Just dropping a filter or a supplier would not
    // fix the URL.
    if known.contains(&wrong) && !to_fill.contains(&wrong) {
        to_fill.push(wrong);
    }
    join(&own, &to_fill, |name| match (name, &settings.clusters[..]) {
        ("cluster", [only]) => Some(only.clone()),
        _ => None,
    })
}

/// A query string with `pairs` and the `to_fill` names. A name for which `fill` has no value gets a
/// placeholder, which is refused if it is sent unchanged.
fn join(pairs: &Pairs, to_fill: &[&str], fill: impl Fn(&str) -> Option<String>) -> String {
    let encode = |value: &str| String::from_iter(form_urlencoded::byte_serialize(value.as_bytes()));
    let given = pairs.iter().map(|(name, value)| format!("{name}={}", encode(value)));
    let filled = to_fill.iter().map(|name| match fill(name) {
        Some(value) => format!("{name}={}", encode(&value)),
        None => format!("{name}=<{}>", name.to_uppercase()),
    });
    Vec::from_iter(given.chain(filled)).join("&")
}
