//! What the URL says about who may share with whom.

use std::collections::BTreeSet;

use model::{ClusterArn, Home, Owner};

use crate::traefik::service_name::ServiceName;

#[derive(Clone, Copy)]
pub(crate) struct Trust<'a> {
    /// The clusters that count as one.
    pub named_clusters: &'a BTreeSet<&'a ClusterArn>,
    pub suppliers: &'a [ServiceName],
    /// Those of them that have no exposed container.
    pub absent_suppliers: &'a [&'a ServiceName],
    pub home: &'a Home,
}

impl Trust<'_> {
    pub fn names(&self, cluster: &ClusterArn) -> bool {
        self.named_clusters.contains(cluster)
    }

    /// Whether the owners' clusters count as one.
    pub fn joins(&self, a: &Owner, b: &Owner) -> bool {
        a.cluster == b.cluster || (self.names(&a.cluster) && self.names(&b.cluster))
    }

    pub fn has_suppliers(&self) -> bool {
        !self.suppliers.is_empty()
    }

    pub fn lacks_a_supplier(&self, cluster: &ClusterArn) -> bool {
        self.absent_suppliers.iter().any(|it| it.is_in(cluster, self.home))
    }

    /// Whether `other` is in another cluster, and `cluster` has a supplier of its name.
    pub fn has_its_own(&self, cluster: &ClusterArn, other: &Owner) -> bool {
        other.cluster != *cluster && self.is_supplier(&Owner::new(cluster, &other.group))
    }

    pub fn is_supplier(&self, owner: &Owner) -> bool {
        self.suppliers.iter().any(|it| it.is(owner, self.home))
    }
}
