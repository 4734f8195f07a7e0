//! The flags that stand for the filters of every route.

#[derive(clap::Args)]
#[command(next_help_heading = "Filters (as in the URLs; repeat one for alternatives)")]
pub struct FilterFlags {
    /// Only the tasks of this cluster; * means all clusters
    #[arg(long, value_name = "NAME|ARN")]
    cluster: Vec<String>,
    /// Only the tasks of this ECS service
    #[arg(long, value_name = "NAME")]
    service: Vec<String>,
    /// Only the tasks that ECS publishes in this Cloud Map namespace
    #[arg(long, value_name = "NAME")]
    namespace: Vec<String>,
    /// Only the containers with this label
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<String>,
    /// Only the catalogs of this account, as account= does
    #[arg(long, value_name = "ID")]
    source_account: Vec<String>,
    /// Only the catalogs of this Region, as region= does
    #[arg(long, value_name = "NAME")]
    source_region: Vec<String>,
}

impl FilterFlags {
    pub fn chooses_catalogs(&self) -> bool {
        !self.source_account.is_empty() || !self.source_region.is_empty()
    }

    /// The part of a URL after `?`, beginning with `others`.
    pub fn parameters(&self, others: String) -> String {
        let Self { cluster, service, namespace, label, source_account, source_region } = self;
        let mut parameters = form_urlencoded::Serializer::for_suffix(others, 0);
        for (name, values) in [
            ("cluster", cluster),
            ("service", service),
            ("namespace", namespace),
            ("label", label),
            ("account", source_account),
            ("region", source_region),
        ] {
            parameters.extend_pairs(values.iter().map(|it| (name, it)));
        }
        parameters.finish()
    }
}
