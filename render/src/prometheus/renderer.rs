//! One URL's answers, in which only the owners whose records have changed are rendered again.

use std::sync::Arc;

use model::{Records, TaskId};

use super::owners::{join, of_owner};
use super::scrape::Scraped;
use super::shape::Shape;
use super::size::OwnerTargets;
use crate::filter::Filter;
use crate::memo::Memo;

/// Gives the JSON of `build`.
pub struct Renderer {
    filter: Filter,
    shape: Shape,
    limit: Option<usize>,
    owners: Memo<OwnerJson>,
}

struct OwnerJson {
    targets: Vec<(TaskId, Box<[u8]>)>,
    /// As the size rule counts them.
    bytes: usize,
}

impl Renderer {
    /// For a server that can send `limit` bytes.
    pub fn new(filter: Filter, shape: Shape, limit: Option<usize>) -> Self {
        Self { filter, shape, limit, owners: Memo::default() }
    }

    /// The answer for `records`.
    pub fn render(&mut self, records: &Records) -> Vec<u8> {
        let selection = self.filter.apply(records);
        let rendered = self.owners.renew(records, selection.by_owner(), |revisions| {
            let owner = of_owner(revisions, &self.shape, self.limit, None, to_json);
            let targets = owner.targets.into_iter().map(|(task, json)| (task.clone(), json));
            Arc::new(OwnerJson { targets: targets.collect(), bytes: owner.bytes })
        });
        let owners = selection.by_owner().zip(&rendered).map(|(revisions, rendered)| {
            let mut owner = OwnerTargets::new(revisions, self.limit);
            owner.targets.extend(rendered.targets.iter().map(|(task, json)| (task, &**json)));
            owner.bytes = rendered.bytes;
            owner
        });
        let targets = join(owners.collect(), self.limit, None);
        let mut parts = vec![&b"["[..]];
        parts.extend(targets.into_iter().flat_map(|(_, json)| [b",", json]).skip(1));
        parts.push(b"]");
        parts.concat()
    }

    /// Roughly the memory that it holds.
    pub fn size(&self) -> usize {
        self.owners.size(|owner| owner.targets.iter().map(|(_, json)| json.len()).sum())
    }
}

fn to_json(target: Scraped) -> Box<[u8]> {
    serde_json::to_vec(&target.group).expect("a group has only strings")[..].into()
}
