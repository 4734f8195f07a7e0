//! How a parameter names an ECS service.

use std::fmt;

use model::{ClusterArn, Home, Owner, is_ecs_name};

/// `CLUSTER/SERVICE`, or a service's ARN.
#[derive(Clone, Debug)]
pub(crate) struct ServiceName {
    /// A name or an ARN.
    cluster: String,
    service: String,
    /// Whether it ends in `*`, and stands for every service whose name starts with `service`.
    is_prefix: bool,
}

impl ServiceName {
    /// Reads the name of one service. An error says what to write.
    pub fn exact(text: &str) -> Result<Self, &'static str> {
        Self::read(text, false, "write CLUSTER/SERVICE or the service's ARN, once for each")
    }

    /// Reads a name that may end in `*`.
    pub fn pattern(text: &str) -> Result<Self, &'static str> {
        let fix = "name the service as CLUSTER/SERVICE or by its ARN, either of which may end in *";
        let prefix = text.strip_suffix('*');
        Self::read(prefix.unwrap_or(text), prefix.is_some(), fix)
    }

    fn read(text: &str, is_prefix: bool, fix: &'static str) -> Result<Self, &'static str> {
        let (cluster, service) = text.rsplit_once('/').ok_or(fix)?;
        if cluster.ends_with(":service") {
            return Err("this ARN lacks the cluster, so write CLUSTER/SERVICE");
        }
        let (cluster, service) = (cluster.replace(":service/", ":cluster/"), service.to_owned());
        let is_service = is_ecs_name(&service) || (is_prefix && service.is_empty());
        let is_valid = is_service && ClusterArn::is_name_or_arn(&cluster);
        is_valid.then_some(Self { cluster, service, is_prefix }).ok_or(fix)
    }

    /// The cluster's name or ARN.
    pub fn cluster(&self) -> &str {
        &self.cluster
    }

    /// Whether this names `owner`. It never names a standalone task, because anyone who may run one
    /// can choose its family.
    pub fn is(&self, owner: &Owner, home: &Home) -> bool {
        let rest = owner.service().and_then(|name| name.strip_prefix(&self.service));
        rest.is_some_and(|it| self.is_prefix || it.is_empty()) && self.is_in(&owner.cluster, home)
    }

    /// A bare name means the stack's own account and Region.
    pub fn is_in(&self, cluster: &ClusterArn, home: &Home) -> bool {
        cluster.as_str() == self.cluster || (home.holds(cluster) && cluster.name() == self.cluster)
    }
}

impl fmt::Display for ServiceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let star = if self.is_prefix { "*" } else { "" };
        write!(f, "{}/{}{star}", self.cluster.escape_debug(), self.service)
    }
}
