//! Responses: their headers, their compression, and the form of a refusal.

use std::io::Write;
use std::time::Duration;

use bytes::Bytes;
use http::header::{
    ACCEPT_ENCODING, ALLOW, CACHE_CONTROL, CONTENT_TYPE, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use model::text;
use serde::Serialize;
use serde_json::json;

pub(super) const JSON: &str = "application/json";

/// How long ago the last sweep finished. It is an extension of each response that read the marker.
#[derive(Clone, Copy, Debug)]
pub struct SweepAge(pub Duration);

/// Marks a response that refuses a poll with the right token. Its consumer learns of no change, as
/// after a 5xx.
#[derive(Clone, Copy, Debug)]
pub(super) struct WrongPoll;

/// Whether `response` counts towards the alarm for failing polls.
pub fn is_failure<B>(response: &Response<B>) -> bool {
    response.status().is_server_error() || response.extensions().get::<WrongPoll>().is_some()
}

/// Any answer but a 200. Both consumers keep their last state when they get one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub(super) status: StatusCode,
    pub(super) message: String,
    /// Whether the caller is admitted, and the URL's parameters are at fault.
    pub(super) is_about_parameters: bool,
}

impl Refusal {
    /// `message` is a sentence that names the fix.
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), is_about_parameters: false }
    }

    pub(super) fn of_parameters(status: StatusCode, message: impl Into<String>) -> Self {
        Self { is_about_parameters: true, ..Self::new(status, message) }
    }

    /// `{"error": <message>}`.
    pub fn into_response(self) -> Response<Bytes> {
        let mut response = respond(JSON, to_json(&json!({ "error": self.message })));
        *response.status_mut() = self.status;
        let headers = response.headers_mut();
        match self.status {
            StatusCode::UNAUTHORIZED => headers
                .insert(WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"cloudmap-sd\"")),
            StatusCode::METHOD_NOT_ALLOWED => {
                headers.insert(ALLOW, HeaderValue::from_static("GET, HEAD"))
            }
            _ => None,
        };
        response
    }
}

pub(super) fn to_json(value: &impl Serialize) -> Bytes {
    let json = serde_json::to_string(value);
    text::escape_json(&json.expect("our documents have string keys and no failing field")).into()
}

pub(super) fn respond(content_type: &'static str, body: Bytes) -> Response<Bytes> {
    let mut response = Response::new(body);
    let headers = [
        (CONTENT_TYPE, content_type),
        (CACHE_CONTROL, "no-store"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    let headers = headers.map(|(name, value)| (name, HeaderValue::from_static(value)));
    response.headers_mut().extend(headers);
    response
}

/// Traefik asks for gzip. Prometheus's http_sd does not, and cannot read it.
pub(super) fn accepts_gzip(headers: &HeaderMap) -> bool {
    let values = headers.get_all(ACCEPT_ENCODING).iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).any(|coding| {
        let (name, weight) = coding.split_once(';').unwrap_or((coding, "q=1"));
        let refused =
            weight.trim().strip_prefix("q=").and_then(|q| q.parse::<f32>().ok()) == Some(0.0);
        name.trim().eq_ignore_ascii_case("gzip") && !refused
    })
}

pub(super) fn gzip(body: &[u8]) -> Bytes {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    let bytes = encoder.write_all(body).and_then(|()| encoder.finish());
    bytes.expect("writing to a Vec cannot fail").into()
}
