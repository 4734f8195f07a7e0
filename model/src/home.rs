//! The stack's own account and Region, to tell its clusters from those of its sources.

use crate::ids::ClusterArn;

/// Where the stack is. By default that is unknown, and every cluster is taken to be there.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Home {
    arn_prefix: Option<String>,
    has_sources: bool,
}

impl Home {
    /// The account and Region whose ECS ARNs start with `arn_prefix`.
    pub fn new(arn_prefix: impl Into<String>) -> Self {
        Self { arn_prefix: Some(arn_prefix.into()), has_sources: false }
    }

    /// The same, for a stack that also reads other catalogs. Each cluster elsewhere is then a
    /// source's.
    #[must_use]
    pub fn with_sources(self) -> Self {
        Self { arn_prefix: Some(self.arn_prefix.unwrap_or_default()), has_sources: true }
    }

    /// The id of the account.
    pub fn account(&self) -> &str {
        self.arn_prefix.as_deref().unwrap_or_default().split(':').nth(4).unwrap_or_default()
    }

    /// The Region.
    pub fn region(&self) -> &str {
        self.arn_prefix.as_deref().unwrap_or_default().split(':').nth(3).unwrap_or_default()
    }

    /// Whether the stack reads other catalogs.
    pub fn has_sources(&self) -> bool {
        self.has_sources
    }

    /// Whether `cluster` is in this account and Region.
    pub fn holds(&self, cluster: &ClusterArn) -> bool {
        self.arn_prefix.as_ref().is_none_or(|it| it == cluster.arn_prefix())
    }

    /// If `cluster` is a source's, how that source's ARNs start.
    pub fn source_of<'a>(&self, cluster: &'a ClusterArn) -> Option<&'a str> {
        (self.has_sources && !self.holds(cluster)).then(|| cluster.arn_prefix())
    }

    /// The name of `cluster` in reports. A source's cluster goes by its ARN, which has the account
    /// and Region.
    pub fn name_of<'a>(&self, cluster: &'a ClusterArn) -> &'a str {
        if self.source_of(cluster).is_some() { cluster.as_str() } else { cluster.name() }
    }

    /// The inverse of [`Self::name_of`].
    pub fn cluster(&self, name: &str) -> Option<ClusterArn> {
        let own = || format!("{}cluster/{name}", self.arn_prefix.as_ref()?).parse().ok();
        name.parse().ok().or_else(own)
    }
}
