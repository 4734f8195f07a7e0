//! Requests to URLs that are not AWS's APIs: a consumer's API, and the stack's own URL.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use documents::source::MAX_BYTES;
use reqwest::{Certificate, Client, ClientBuilder, RequestBuilder, StatusCode, Url, redirect};
use shared::aws::causes;

const TIMEOUT: Duration = Duration::from_secs(30);

/// Reads a URL, or a host with or without a port. The host comes without brackets or a final dot.
pub fn with_host(text: &str) -> Option<(Url, String)> {
    let url = if text.contains("://") { text.into() } else { format!("tcp://{text}") };
    let url = Url::parse(&url).ok()?;
    let host = url.host_str()?.trim_matches(['[', ']']).trim_end_matches('.').to_owned();
    Some((url, host))
}

/// A client that follows no redirect, since one would most often lead to a sign-in page.
pub fn builder() -> ClientBuilder {
    // It fails only if this has been done before.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    Client::builder().redirect(redirect::Policy::none()).timeout(TIMEOUT)
}

pub fn client(ca_certificate: Option<&Path>) -> anyhow::Result<Client> {
    let mut builder = builder();
    if let Some(path) = ca_certificate {
        let name = path.display();
        let pem = std::fs::read(path).with_context(|| format!("{name} cannot be read"))?;
        let all = Certificate::from_pem_bundle(&pem).unwrap_or_default();
        ensure!(!all.is_empty(), "{name} holds no certificate: give the CA's, in PEM.");
        builder = all.into_iter().fold(builder, |builder, it| builder.add_root_certificate(it));
    }
    Ok(builder.build()?)
}

/// The status and the body. An error does not quote the URL, which may hold a password.
pub async fn send(request: RequestBuilder) -> anyhow::Result<(StatusCode, Vec<u8>)> {
    let describe = |error: reqwest::Error| anyhow!(causes(&error.without_url()));
    let mut response = request.send().await.map_err(describe)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(describe)? {
        body.extend(chunk);
        ensure!(body.len() as u64 <= MAX_BYTES, "the answer is larger than 128 MiB");
    }
    Ok((response.status(), body))
}

/// `url` without its user and password.
pub fn public(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}
