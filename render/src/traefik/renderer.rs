//! One URL's answers, in which only the revisions whose records have changed are decoded and
//! written again. The claims are settled anew each time.

use model::{Home, Records};

use super::merge::{Detail, Exposed, merge};
use super::options::Options;
use crate::filter::Filter;
use crate::memo::Memo;

/// What a decoded router, service or middleware takes, roughly.
const BYTES_PER_OBJECT: usize = 2048;

/// Gives the bytes of `build`'s document.
pub struct Renderer {
    filter: Filter,
    options: Options,
    revisions: Memo<[Exposed]>,
}

impl Renderer {
    /// For a URL with these parameters.
    pub fn new(filter: Filter, options: Options) -> Self {
        Self { filter, options, revisions: Memo::default() }
    }

    /// The answer for `records`.
    pub fn render(&mut self, records: &Records, home: &Home) -> Vec<u8> {
        let selection = self.filter.apply(records);
        let revisions = selection.revisions.chunks(1);
        let exposed = self.revisions.renew(records, revisions, |revision| {
            Exposed::all(&revision[0], &self.options, home, None).into()
        });
        let exposed = exposed.iter().map(AsRef::as_ref);
        merge(&selection, exposed, &self.options, home, Detail::None).to_bytes()
    }

    /// Roughly the memory that it holds.
    pub fn size(&self) -> usize {
        let size = |it: &Exposed| it.definition.objects.len() * BYTES_PER_OBJECT;
        self.revisions.size(|containers| containers.iter().map(size).sum())
    }
}
