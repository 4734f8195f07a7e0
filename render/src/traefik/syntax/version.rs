//! Traefik's release numbers.

use std::fmt;

/// A release of Traefik.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    major: u16,
    minor: u16,
    patch: u16,
}

impl Default for Version {
    fn default() -> Self {
        Self::NEWEST
    }
}

impl Version {
    /// The newest release whose fields `schema.txt` has.
    pub const NEWEST: Self = Self { major: 3, minor: 8, patch: 0 };

    /// Reads `3.7`, `3.7.1` or `v3.7.1`. A minor line stands for its first release, and only 2.11
    /// and 3.x are known: another major version may drop fields.
    pub fn parse(text: &str) -> Option<Self> {
        let numbers = text.strip_prefix('v').unwrap_or(text).split('.').map(|it| it.parse().ok());
        let (major, minor, patch) = match numbers.collect::<Option<Vec<u16>>>()?[..] {
            [major] => (major, 0, 0),
            [major, minor] => (major, minor, 0),
            [major, minor, patch] => (major, minor, patch),
            _ => return None,
        };
        matches!((major, minor), (2, 11) | (3, _)).then_some(Self { major, minor, patch })
    }

    /// Whether its `major.minor` is newer than any that we know.
    pub(crate) fn is_unknown(self) -> bool {
        self.is_at_least(Self::NEWEST.major, Self::NEWEST.minor + 1)
    }

    /// Whether it is `major.minor` or later.
    pub fn is_at_least(self, major: u16, minor: u16) -> bool {
        (self.major, self.minor) >= (major, minor)
    }

    /// Whether this release has a field that was added in `releases`. There can be several, because
    /// Traefik backports security options: 2.11.38 has one that 3.0 lacks.
    pub(crate) fn has(self, releases: &[Self]) -> bool {
        let on_line = |it: &Self| (it.major, it.minor) == (self.major, self.minor) && *it <= self;
        releases.last().is_none_or(|last| *last <= self) || releases.iter().any(on_line)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)?;
        if self.patch > 0 { write!(f, ".{}", self.patch) } else { Ok(()) }
    }
}
