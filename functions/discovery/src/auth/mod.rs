//! Who may read which route. Neither consumer can sign requests, so the default is a token.

mod denial;
mod ranges;
mod rights;
mod secret;

use aws_types::SdkConfig;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::join_all;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use render::secrets::Consumer;
use shared::settings::Variable;
use shared::{SettingError, Variables};

use self::secret::{Secret, Verdict, is_token};
use crate::route::Route;

pub(crate) use self::denial::Denial;
pub use self::ranges::Caller;
pub(crate) use self::ranges::Ranges;
pub(crate) use self::rights::Rights;

pub(crate) enum Auth {
    /// Nobody is checked.
    Open,
    /// The Function URL or proxy in front of us checks the caller's signature.
    Iam,
    Tokens {
        /// Opens every route.
        fixed: Option<String>,
        /// Each opens its own route, `/status` and `/metrics`.
        secrets: Vec<(Consumer, Secret)>,
    },
}

impl Auth {
    pub fn new(config: &SdkConfig, variables: &Variables) -> Result<Self, SettingError> {
        let mode = variables.get(Variable::Auth).unwrap_or("token");
        match mode.to_ascii_lowercase().as_str() {
            "none" => return Ok(Self::Open),
            "iam" => return Ok(Self::Iam),
            "token" => {}
            _ => return Err(Variable::Auth.error(format!("is {mode:?}: use token, iam or none"))),
        }
        let fixed = variables.get(Variable::Token).map(str::to_owned);
        let secrets = [
            (Consumer::Prometheus, Variable::PrometheusSecret),
            (Consumer::Traefik, Variable::TraefikSecret),
        ];
        let secrets: Vec<_> = secrets
            .into_iter()
            .filter_map(|(consumer, it)| Some((consumer, Secret::new(config, variables.get(it)?))))
            .collect();
        if fixed.is_none() && secrets.is_empty() {
            return Err(Variable::Token.error(
                "is not set, nor is CLOUDMAP_SD_PROMETHEUS_SECRET or CLOUDMAP_SD_TRAEFIK_SECRET: \
                 set one, or set CLOUDMAP_SD_AUTH to iam or none",
            ));
        }
        Ok(Self::Tokens { fixed, secrets })
    }

    pub async fn warm_up(&self) {
        if let Self::Tokens { secrets, .. } = self {
            join_all(secrets.iter().map(|(_, secret)| secret.keep_fresh())).await;
        }
    }

    /// Whether every token has been read.
    pub async fn is_ready(&self) -> bool {
        let Self::Tokens { secrets, .. } = self else { return true };
        let verdicts = join_all(secrets.iter().map(|(_, secret)| secret.verdict(b""))).await;
        !verdicts.contains(&Verdict::Unknown)
    }

    pub async fn check(&self, route: Route, headers: &HeaderMap) -> Result<Rights, Denial> {
        let Self::Tokens { fixed, secrets } = self else { return Ok(Rights::All) };
        let offered = offered_token(headers).ok_or(Denial::NoToken)?;
        if fixed.as_ref().is_some_and(|token| is_token(&offered, token)) {
            return Ok(Rights::All);
        }
        let (consumers, secrets): (Vec<_>, Vec<_>) =
            secrets.iter().filter(|it| opens(it.0, route)).map(|it| (it.0, &it.1)).unzip();
        let mut verdicts = join_all(secrets.iter().map(|it| it.verdict(&offered))).await;
        if !verdicts.contains(&Verdict::Right) {
            verdicts = join_all(secrets.iter().map(|it| it.verdict_after_rotation(&offered))).await;
        }
        match verdicts.iter().position(|it| *it == Verdict::Right) {
            Some(index) => Ok(Rights::Of(consumers[index])),
            None if verdicts.contains(&Verdict::Unknown) => Err(Denial::TokensUnread),
            None => Err(Denial::WrongToken),
        }
    }
}

fn opens(token: Consumer, route: Route) -> bool {
    match route {
        Route::Prometheus => token == Consumer::Prometheus,
        Route::Traefik => token == Consumer::Traefik,
        Route::Status | Route::Metrics => true,
    }
}

/// The token in the `Authorization` header, in one of three forms. Besides a Bearer token, it may
/// be a Basic password: Traefik 2 cannot send a header, but turns `user:password@` in its endpoint
/// into Basic auth. It may also be bare, because ECS injects a secret with no scheme before it.
fn offered_token(headers: &HeaderMap) -> Option<Vec<u8>> {
    let value = headers.get(AUTHORIZATION)?.to_str().ok()?.trim();
    let (scheme, credentials) = value.split_once(' ').unwrap_or(("bearer", value));
    let token = match scheme.to_ascii_lowercase().as_str() {
        "bearer" => credentials.trim().as_bytes().to_vec(),
        "basic" => {
            let pair = BASE64_STANDARD.decode(credentials.trim()).ok()?;
            pair.splitn(2, |byte| *byte == b':').nth(1)?.to_vec()
        }
        _ => return None,
    };
    Some(token).filter(|token| !token.is_empty())
}
