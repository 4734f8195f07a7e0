//! What Traefik or Prometheus has now, from its API or from a saved answer.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, anyhow, bail};
use documents::{Document, source};
use jiff::Timestamp;
use reqwest::{Client, Url};
use serde_json::Value;

use crate::input::web;

#[derive(Clone, Copy, PartialEq, strum::Display)]
pub enum Consumer {
    Traefik,
    Prometheus,
}

/// One answer of a consumer's API.
pub struct ApiAnswer {
    /// The file or the URL, without a password.
    pub origin: String,
    pub document: Value,
    pub read_at: Timestamp,
    /// A running Traefik's version, or a running Prometheus's configuration. Null if not known.
    pub about: Value,
}

pub struct Access<'a> {
    client: Client,
    user: Option<(&'a str, &'a str)>,
}

impl Consumer {
    pub fn path(self) -> &'static str {
        match self {
            Self::Traefik => "/api/rawdata",
            Self::Prometheus => "/api/v1/targets",
        }
    }

    fn path_about_itself(self) -> &'static str {
        match self {
            Self::Traefik => "/api/version",
            Self::Prometheus => "/api/v1/status/config",
        }
    }

    /// The URL of `endpoint`. People paste the address of the page that they are looking at, so the
    /// paths of known pages are stripped.
    fn api(self, mut url: Url, endpoint: &str) -> Url {
        let path = url.path().trim_end_matches('/');
        let pages = [self.path(), "/api", "/dashboard", "/targets", "/graph", "/query"];
        let root = pages.iter().find_map(|it| path.strip_suffix(it)).unwrap_or(path);
        url.set_path(&format!("{root}{endpoint}"));
        url.set_query((self == Self::Prometheus).then_some("state=active"));
        url
    }
}

impl ApiAnswer {
    pub fn is_not_of(&self, consumer: Consumer) -> anyhow::Error {
        let (origin, path) = (&self.origin, consumer.path());
        anyhow!(
            "{origin} is not {consumer}'s {path}: give the address of its API, or that answer saved."
        )
    }
}

impl<'a> Access<'a> {
    pub fn new(user: Option<&'a str>, ca_certificate: Option<&Path>) -> anyhow::Result<Self> {
        let user =
            user.map(|it| it.split_once(':').context("--user has no colon: write NAME:PASSWORD."));
        Ok(Self { client: web::client(ca_certificate)?, user: user.transpose()? })
    }

    pub async fn read(
        &self,
        consumer: Consumer,
        location: Option<&str>,
    ) -> anyhow::Result<Option<ApiAnswer>> {
        let Some(location) = location.map(str::trim) else { return Ok(None) };
        let mut about = Value::Null;
        let (origin, bytes, read_at) = if location.contains("://") {
            let url =
                Url::parse(location).with_context(|| format!("{consumer}'s URL is invalid"))?;
            let [url, other] = [consumer.path(), consumer.path_about_itself()]
                .map(|it| consumer.api(url.clone(), it));
            let read = (web::public(&url), self.get(consumer, url).await?, Timestamp::now());
            // This may fail, since a proxy in front of the API may allow only the first path.
            let answer = self.get(consumer, other).await.unwrap_or_default();
            about = Document::to_value(&answer).ok().flatten().unwrap_or_default();
            read
        } else {
            let file = File::open(location).with_context(|| {
                let name = location.rsplit('@').next().unwrap_or_default();
                format!("{name} is neither a file nor a URL that starts with http:// or https://")
            })?;
            let saved_at = file.metadata()?.modified()?.try_into()?;
            let text = source::read_file(file).map_err(|it| anyhow!(it.in_file(location)))?;
            (location.to_owned(), text.into_bytes(), saved_at)
        };
        let document = Document::to_value(&bytes).map_err(|cause| {
            anyhow!("{origin} {}: read it again.", cause.message.trim_start_matches("it "))
        })?;
        Ok(Some(ApiAnswer { origin, document: document.unwrap_or_default(), read_at, about }))
    }

    async fn get(&self, consumer: Consumer, url: Url) -> anyhow::Result<Vec<u8>> {
        let name = web::public(&url);
        let mut request = self.client.get(url);
        if let Some((user, password)) = self.user {
            request = request.basic_auth(user, Some(password));
        }
        let (status, body) = web::send(request).await.map_err(|error| {
            let is_unknown_ca = error.to_string().contains("UnknownIssuer");
            let fix = if is_unknown_ca { "pass its CA with --ca-cert" } else { "check the URL" };
            anyhow!("{name} cannot be read ({error}): {fix}.")
        })?;
        let fix = match (status.as_u16(), consumer) {
            (200, _) => return Ok(body),
            (401 | 403, _) => "pass a --user that may read it",
            (300..=399, _) => "no redirect is followed, so give the final URL, or save the answer",
            (404, Consumer::Traefik) => {
                "turn on Traefik's API, and give the address that serves it"
            }
            _ => "check the URL, or try again",
        };
        bail!("{name} answers {status}: {fix}.")
    }
}
