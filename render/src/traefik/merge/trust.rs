//! What the URL says about which owners may use each other's objects.

use std::collections::BTreeSet;

use model::{ClusterArn, Home, Owner};

use crate::traefik::service_name::ServiceName;

#[derive(Clone, Copy)]
pub(crate) struct Trust<'a> {
    /// The clusters that the URL names. They are treated as one cluster.
    pub named_clusters: &'a BTreeSet<&'a ClusterArn>,
    pub suppliers: &'a [ServiceName],
    /// The suppliers that have no exposed container.
    pub absent_suppliers: &'a [&'a ServiceName],
    pub home: &'a Home,
}

impl Trust<'_> {
    pub fn names_cluster(&self, cluster: &ClusterArn) -> bool {
        self.named_clusters.contains(cluster)
    }

    /// Whether the owners' clusters count as one.
    pub fn joins(&self, a: &Owner, b: &Owner) -> bool {
        a.cluster == b.cluster || (self.names_cluster(&a.cluster) && self.names_cluster(&b.cluster))
    }

    pub fn has_suppliers(&self) -> bool {
        !self.suppliers.is_empty()
    }

    pub fn lacks_a_supplier(&self, cluster: &ClusterArn) -> bool {
        self.absent_suppliers.iter().any(|it| it.is_in(cluster, self.home))
    }

    /// Whether `other` is in another cluster, and a service of the same name is a supplier in
    /// `cluster`.
    pub fn has_own_copy_of(&self, cluster: &ClusterArn, other: &Owner) -> bool {
        other.cluster != *cluster && self.is_supplier(&Owner::new(cluster, &other.group))
    }

    pub fn is_supplier(&self, owner: &Owner) -> bool {
        self.suppliers.iter().any(|it| it.is(owner, self.home))
    }
}
