//! Why a request may not read a route.

use http::StatusCode;
use render::secrets::Consumer;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Denial {
    #[error("No token: send it as a Bearer token, or as the password of Basic auth.")]
    NoToken,
    #[error("The token does not open this route: Prometheus and Traefik each have their own.")]
    WrongToken,
    #[error("The tokens could not be read from Secrets Manager: the function's log has the cause.")]
    TokensUnread,
    #[error("Your address, {0}, is not in CLOUDMAP_SD_ALLOWED_CIDRS: add its range.")]
    OutOfRange(String),
    #[error(
        "The URL tests the label {key:?}, which only {reader}'s token may read: use that token, or \
         another label, or put the parameter in the stack's TraefikParameters."
    )]
    OthersLabel { key: String, reader: Consumer },
}

impl Denial {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::NoToken | Self::WrongToken => StatusCode::UNAUTHORIZED,
            Self::TokensUnread => StatusCode::SERVICE_UNAVAILABLE,
            Self::OutOfRange(_) | Self::OthersLabel { .. } => StatusCode::FORBIDDEN,
        }
    }
}
