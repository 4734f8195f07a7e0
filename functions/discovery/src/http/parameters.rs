//! All of a URL's parameters: its [`Query`], the catalogs to read, and the targets' labels.

use std::collections::BTreeSet;

use render::prometheus::Shape;

use super::query::{Query, QueryError, check_filter};
use crate::catalogs::Catalogs;
use crate::catalogs::places::Places;
use crate::route::Route;

/// What a URL asks for.
#[derive(Clone, Debug, Default)]
pub struct Parameters {
    /// Which containers, and how their labels are read.
    pub query: Query,
    pub(crate) places: Places,
    pub(crate) shape: Shape,
}

impl Parameters {
    /// Reads the part of a URL after `?`.
    pub fn parse(route: Route, text: &str, catalogs: &Catalogs) -> Result<Self, QueryError> {
        let shaping = if route == Route::Prometheus { &Shape::PARAMETERS[..] } else { &[] };
        let (settings, names) =
            (catalogs.store().settings(), [shaping, &Places::PARAMETERS].concat());
        let query = Query::beside(&names, route, text, &settings.allow_list)?;
        if !catalogs.has_sources() {
            query.check_clusters(settings)?;
        }
        let (mut parameters, mut seen) = (Self { query, ..Self::default() }, BTreeSet::new());
        let Self { places, shape, .. } = &mut parameters;
        for (name, value) in form_urlencoded::parse(text.as_bytes()) {
            let set = match &*name {
                "account" => check_filter(&name, &value).map(|it| places.accounts.push(it)),
                "region" => check_filter(&name, &value).map(|it| places.regions.push(it)),
                other if !shaping.contains(&other) => Ok(()),
                _ if seen.insert(name.clone()) => shape.set(&name, &value),
                _ => Err(format!("The parameter {name} is given twice: give it once.")),
            };
            set.map_err(QueryError)?;
        }
        Ok(parameters)
    }
}
