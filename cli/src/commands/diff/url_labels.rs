//! Which `labels=` and `meta=` a Prometheus job needs in its URL to keep its series.

use std::collections::BTreeSet;

use model::Records;
use render::prometheus::Shape;

/// The labels that the manual's snippet asks for.
const USUAL: &str = "cluster,service,container,task";

/// What the compared targets have been found to need.
#[derive(Default)]
pub struct UrlLabels {
    /// Entries of `labels=`.
    pub entries: BTreeSet<String>,
    /// Whether a job relabels from one of our meta labels.
    pub needs_meta: bool,
}

impl UrlLabels {
    /// The part of the URL after `?`.
    pub fn parameters(&self) -> String {
        let encode =
            |it: &String| String::from_iter(form_urlencoded::byte_serialize(it.as_bytes()));
        let entries = Vec::from_iter(self.entries.iter().map(encode)).join(",");
        let entries = if entries.is_empty() { USUAL } else { &entries };
        let meta = if self.needs_meta { "" } else { "&meta=none" };
        format!("labels={entries}{meta}")
    }
}

/// A shape with every label that `labels=` could give for `records`.
pub fn widest_shape(records: &Records) -> Shape {
    let tags = records.iter().flat_map(|task| task.tags.keys().chain(task.service_tags.keys()));
    let tags = BTreeSet::from_iter(tags).into_iter().map(|key| format!("tag.{key}"));
    let mut shape = Shape::default();
    for entry in Shape::facts().map(str::to_owned).chain(tags) {
        // A tag that would be refused can give no label.
        let _ = shape.set("labels", &entry);
    }
    shape
}
