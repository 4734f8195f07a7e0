//! The protocols that Traefik routes.

use serde::Serialize;
use strum::{Display, IntoStaticStr};

/// The part of Traefik's configuration that an object belongs to.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Display, IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Protocol {
    /// `traefik.http.*`
    Http,
    /// `traefik.tcp.*`
    Tcp,
    /// `traefik.udp.*`
    Udp,
    /// `traefik.tls.*`, which has no routers.
    Tls,
}
