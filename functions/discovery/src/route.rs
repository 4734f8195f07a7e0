//! The paths that discovery serves.

/// What can be asked for.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::EnumIter, strum::EnumString,
)]
#[strum(serialize_all = "lowercase")]
pub enum Route {
    /// http_sd target groups.
    Prometheus,
    /// Dynamic configuration.
    Traefik,
    /// Counts, the last sweep and problems.
    Status,
    /// The same counts for Prometheus.
    Metrics,
}

impl Route {
    /// Whether a consumer polls it.
    pub fn is_poll(self) -> bool {
        matches!(self, Self::Prometheus | Self::Traefik)
    }

    /// The route at `path`. A Function URL ends in a slash, so people often double it.
    pub fn at(path: &str) -> Option<Self> {
        path.trim_matches('/').parse().ok()
    }
}
