//! Responses: their headers, their compression, and the format of errors.

use std::io::{self, BufWriter};
use std::time::Duration;

use bytes::Bytes;
use flate2::write::GzEncoder;
use http::header::{
    ACCEPT_ENCODING, ALLOW, CACHE_CONTROL, CONTENT_TYPE, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use model::text;
use render::LAMBDA_BYTES;
use serde::Serialize;
use serde_json::json;

pub(super) const JSON: &str = "application/json";

/// How long ago the last sweep finished. It is an extension of each response that read the marker.
#[derive(Clone, Copy, Debug)]
pub struct SweepAge(pub Duration);

/// Marks a response that counts as a failed poll although it is not a 5xx. It either refuses a poll
/// that has the right token, or comes from a stale read. Either way the consumer sees no updates.
#[derive(Clone, Copy, Debug)]
pub(super) struct FailedPoll;

/// Whether `response` counts towards the alarm for failing polls.
pub fn is_failure<B>(response: &Response<B>) -> bool {
    response.status().is_server_error() || response.extensions().get::<FailedPoll>().is_some()
}

/// Any answer but a 200. Both consumers keep their last state when they get one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct HttpError {
    pub(super) status: StatusCode,
    pub(super) message: String,
    /// Whether the caller is admitted, and the URL's parameters are at fault.
    pub(super) is_about_parameters: bool,
}

impl HttpError {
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

/// Compresses the output of `write` as a stream, so that it need not all be in memory at once.
pub(super) fn gzip(
    write: impl FnOnce(&mut BufWriter<GzEncoder<Vec<u8>>>) -> io::Result<()>,
) -> Bytes {
    let mut encoder = BufWriter::new(GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    let bytes = write(&mut encoder).and_then(|()| encoder.into_inner()?.finish());
    bytes.expect("writing to a Vec cannot fail").into()
}

/// Whether a Function URL can send this compressed body, which it takes in base64.
pub(super) fn fits_as_base64(body: &[u8]) -> bool {
    body.len().div_ceil(3) * 4 <= LAMBDA_BYTES
}
