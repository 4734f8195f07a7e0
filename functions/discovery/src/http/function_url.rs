//! Converts between a Function URL's payloads and plain HTTP.

use std::collections::BTreeMap;

use aws_lambda_events::lambda_function_urls::LambdaFunctionUrlRequest;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::CONTENT_ENCODING;
use http::{Request, Response, StatusCode};
use render::LAMBDA_BYTES;
use serde::Serialize;

use super::response::{HttpError, SweepAge, is_failure};
use super::routes::{Discovery, ViaFunctionUrl};
use crate::auth::Caller;
use crate::route::Route;

/// A response in payload format 2.0.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UrlResponse {
    status_code: u16,
    headers: BTreeMap<String, String>,
    body: String,
    is_base64_encoded: bool,
}

/// Answers one request, and gives the metrics to report for it.
pub async fn handle(
    discovery: &Discovery,
    event: LambdaFunctionUrlRequest,
) -> (UrlResponse, Vec<(&'static str, f64)>) {
    let route = event.raw_path.as_deref().and_then(Route::at);
    let signed = event.request_context.authorizer.as_ref().is_some_and(|it| it.iam.is_some());
    let response = match request(event) {
        // When a stack changes from tokens to IAM, the function is updated before its URL. Until
        // then, unsigned requests still reach us.
        _ if discovery.needs_signature() && !signed => {
            let message = "CLOUDMAP_SD_AUTH is iam, and Lambda has checked no signature: sign the \
                           request, and set the URL's AuthType to AWS_IAM.";
            HttpError::new(StatusCode::FORBIDDEN, message).into_response()
        }
        Ok(request) => discovery.handle(&request).await,
        Err(_) => {
            let message = "The URL is not valid: percent-encode its parameters.";
            HttpError::new(StatusCode::BAD_REQUEST, message).into_response()
        }
    };
    let sweep_age = response.extensions().get::<SweepAge>().copied();
    let has_failed = is_failure(&response);
    let mut response = encode(response);
    let oversize = oversize(&response.body);
    if let Some(size) = oversize {
        response = encode(too_large(route, size).into_response());
    }
    let mut metrics = vec![("ServerErrors", f64::from(has_failed || oversize.is_some()))];
    if let Some(SweepAge(age)) = sweep_age {
        metrics.push(("SweepAgeSeconds", age.as_secs_f64()));
    }
    (response, metrics)
}

/// The query comes from `rawQueryString`: the parsed form joins repeats with commas.
fn request(event: LambdaFunctionUrlRequest) -> Result<Request<()>, http::Error> {
    let path = event.raw_path.unwrap_or_else(|| "/".to_owned());
    let pairs =
        form_urlencoded::parse(event.raw_query_string.as_deref().unwrap_or_default().as_bytes());
    // Clients send backticks and spaces in `defaultRule` as they are, which a `Uri` refuses.
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
    let method = event.request_context.http.method.unwrap_or_else(|| "GET".to_owned());
    let mut request =
        Request::builder().method(method.as_str()).uri(format!("{path}?{query}")).body(())?;
    *request.headers_mut() = event.headers;
    request.extensions_mut().insert(ViaFunctionUrl);
    if let Some(address) = event.request_context.http.source_ip.and_then(|it| it.parse().ok()) {
        request.extensions_mut().insert(Caller(address));
    }
    Ok(request)
}

fn encode(response: Response<Bytes>) -> UrlResponse {
    let (head, body) = response.into_parts();
    let headers = head.headers.iter().map(|(name, value)| {
        (name.as_str().to_owned(), String::from_utf8_lossy(value.as_bytes()).into_owned())
    });
    let compressed = head.headers.contains_key(CONTENT_ENCODING);
    UrlResponse {
        status_code: head.status.as_u16(),
        headers: headers.collect(),
        body: if compressed {
            BASE64_STANDARD.encode(body)
        } else {
            String::from_utf8(body.into()).expect("our documents are text")
        },
        is_base64_encoded: compressed,
    }
}

/// The body's size as a JSON string, if that is over Lambda's limit. Our bodies have no control
/// character but `\n`, so escaping at most doubles them.
fn oversize(body: &str) -> Option<usize> {
    if 2 * body.len() <= LAMBDA_BYTES {
        return None;
    }
    let escapes = body.bytes().filter(|byte| matches!(byte, b'"' | b'\\' | b'\n')).count();
    Some(body.len() + escapes).filter(|size| *size > LAMBDA_BYTES)
}

fn too_large(route: Option<Route>, size: usize) -> HttpError {
    let remedy = match route {
        Some(Route::Prometheus) => {
            // Suggest twice as many shards as are needed now, so that the fleet can grow.
            let n = 2 * size.div_ceil(LAMBDA_BYTES);
            format!(
                "Add meta=none, or split it: list the URL {n} times, with shard=0/{n} to shard={}/{n}",
                n - 1
            )
        }
        _ => "Ask for gzip, or narrow it with cluster=, service=, namespace= or label=".to_owned(),
    };
    let message = format!("The answer has {size} bytes, and Lambda allows 6 MB. {remedy}.");
    tracing::error!(error = message, "the answer is too large");
    HttpError::new(StatusCode::INTERNAL_SERVER_ERROR, message)
}
