//! Which labels a caller may filter on. A filter reveals a label's value, one guess at a time.

use render::secrets::{self, Consumer};

use super::denial::Denial;

/// Whose secrets a caller may learn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rights {
    All,
    Of(Consumer),
    None,
}

impl Rights {
    /// Whether a URL may test the labels with these `keys`.
    pub fn check(self, keys: &[String]) -> Result<(), Denial> {
        for key in keys {
            if let Some(reader) = secrets::reader_of(key)
                && self != Self::All
                && self != Self::Of(reader)
            {
                return Err(Denial::OthersLabel { key: key.clone(), reader });
            }
        }
        Ok(())
    }
}
