//! Single requests on the SDK's HTTP client, for services whose SDK crate is not worth its size:
//! `aws-sdk-ec2` and `aws-sdk-ssm` have hundreds of operations, and we need one of each.

use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_smithy_runtime::client::orchestrator::operation::Operation;
use aws_smithy_runtime::client::retries::classifiers::{
    HttpStatusCodeClassifier, TransientErrorClassifier,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, OrchestratorError};
use aws_smithy_types::body::SdkBody;
use aws_smithy_types::retry::RetryConfig;
use aws_types::SdkConfig;
use aws_types::service_config::ServiceConfigKey;
use http::Uri;
use serde_json::Value;

use super::config::{bounded, http_client, own_retry_budget};
use super::error::{AwsError, Cause};

/// A service that speaks AWS's Query protocol: a form in, XML out.
#[derive(Clone, Copy, Debug)]
pub struct QueryApi {
    service: Service,
    version: &'static str,
}

/// A service that speaks AWS's JSON protocol.
#[derive(Clone, Copy, Debug)]
pub struct JsonApi {
    service: Service,
    target_prefix: &'static str,
}

#[derive(Clone, Copy, Debug)]
struct Service {
    /// The SDK's id for it, as in `AWS_ENDPOINT_URL_<id>`.
    id: &'static str,
    /// Its name in host names and signatures.
    name: &'static str,
}

/// An answer whose status is not 2xx.
#[derive(Debug, thiserror::Error)]
#[error("HTTP {status}: {} {}", .code.as_deref().unwrap_or_default(), .message.as_deref().unwrap_or_default())]
struct HttpError {
    status: u16,
    code: Option<String>,
    message: Option<String>,
}

impl QueryApi {
    /// Amazon EC2.
    pub const EC2: Self =
        Self { service: Service { id: "EC2", name: "ec2" }, version: "2016-11-15" };
    /// Amazon CloudWatch.
    pub const CLOUD_WATCH: Self =
        Self { service: Service { id: "CloudWatch", name: "monitoring" }, version: "2010-08-01" };

    /// Calls `action`, which is named as in IAM (`ec2:DescribeInstances`), and returns the XML.
    pub async fn call(
        self,
        config: &SdkConfig,
        action: &'static str,
        parameters: &[(String, String)],
    ) -> Result<String, AwsError> {
        let form = form_urlencoded::Serializer::new(String::new())
            .append_pair("Action", action.rsplit(':').next().unwrap_or(action))
            .append_pair("Version", self.version)
            .extend_pairs(parameters)
            .finish();
        let headers = [("content-type", "application/x-www-form-urlencoded")];
        let request = self.service.signed(config, &headers, form).await;
        send(config, action, request.map_err(|it| AwsError::other(action, it))?).await
    }
}

impl JsonApi {
    /// AWS Systems Manager.
    pub const SSM: Self =
        Self { service: Service { id: "SSM", name: "ssm" }, target_prefix: "AmazonSSM" };
    /// Amazon EventBridge.
    pub const EVENT_BRIDGE: Self =
        Self { service: Service { id: "EventBridge", name: "events" }, target_prefix: "AWSEvents" };

    /// Calls `action`, which is named as in IAM.
    pub async fn call(
        self,
        config: &SdkConfig,
        action: &'static str,
        input: Value,
    ) -> Result<Value, AwsError> {
        let target =
            format!("{}.{}", self.target_prefix, action.rsplit(':').next().unwrap_or(action));
        let headers = [("content-type", "application/x-amz-json-1.1"), ("x-amz-target", &target)];
        let request = self.service.signed(config, &headers, input.to_string()).await;
        let reply =
            send(config, action, request.map_err(|it| AwsError::other(action, it))?).await?;
        serde_json::from_str(&reply).map_err(|it| AwsError::other(action, it))
    }
}

impl Service {
    async fn signed(
        self,
        config: &SdkConfig,
        headers: &[(&str, &str)],
        text: String,
    ) -> Result<http::Request<String>, Cause> {
        let region = config.region().ok_or("no AWS region is set")?.as_ref();
        let url = format!("{}/", self.endpoint(config, region).trim_end_matches('/'));
        let request = headers
            .iter()
            .fold(http::Request::post(&url), |it, (name, value)| it.header(*name, *value));
        signed(config, self.name, request.body(text)?).await
    }

    fn endpoint(self, config: &SdkConfig, region: &str) -> String {
        let key = ServiceConfigKey::builder()
            .service_id(self.id)
            .env("AWS_ENDPOINT_URL")
            .profile("endpoint_url");
        let for_service =
            key.build().ok().and_then(|key| config.service_config()?.load_config(key));
        for_service.or_else(|| config.endpoint_url().map(str::to_owned)).unwrap_or_else(|| {
            let is_on = |setting: Option<bool>| setting.unwrap_or_default();
            self.public_endpoint(region, is_on(config.use_fips()), is_on(config.use_dual_stack()))
        })
    }

    /// As the SDK's endpoint rules have it.
    fn public_endpoint(self, region: &str, fips: bool, dual_stack: bool) -> String {
        let domain = match (region.split('-').next(), dual_stack) {
            (Some("cn"), false) => "amazonaws.com.cn",
            (Some("cn"), true) => "api.amazonwebservices.com.cn",
            (Some("eusc"), false) => "amazonaws.eu",
            (Some("eusc"), true) => "api.amazonwebservices.eu",
            (_, false) => "amazonaws.com",
            (_, true) => "api.aws",
        };
        // GovCloud's ordinary endpoints are its FIPS endpoints.
        let is_ordinary = !fips || (region.starts_with("us-gov-") && !dual_stack);
        format!("https://{}{}.{region}.{domain}", self.name, if is_ordinary { "" } else { "-fips" })
    }
}

/// `request`, signed for `service` with the caller's credentials.
pub async fn signed(
    config: &SdkConfig,
    service: &str,
    mut request: http::Request<String>,
) -> Result<http::Request<String>, Cause> {
    let provider = config.credentials_provider().ok_or("no AWS credentials are set")?;
    let identity = provider.provide_credentials().await?.into();
    let signing = aws_sigv4::sign::v4::SigningParams::builder()
        .identity(&identity)
        .region(config.region().ok_or("no AWS region is set")?.as_ref())
        .name(service)
        .time(config.time_source().unwrap_or_default().now())
        .settings(SigningSettings::default())
        .build()?;
    let headers = request.headers().iter();
    let headers = headers.filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
    let url = request.uri().to_string();
    let body = SignableBody::Bytes(request.body().as_bytes());
    let signable = SignableRequest::new(request.method().as_str(), url, headers, body)?;
    let (signature, _) = sign(signable, &signing.into())?.into_parts();
    signature.apply_to_request_http1x(&mut request);
    Ok(request)
}

/// Puts `body` at a presigned URL.
pub async fn put(config: &SdkConfig, url: &str, body: String) -> Result<(), AwsError> {
    const ACTION: &str = "s3:PutObject";
    // CloudFormation signs its URL for a request without a content type.
    let request = http::Request::put(url).header("content-length", body.len()).body(body);
    send(config, ACTION, request.map_err(|error| AwsError::other(ACTION, error))?).await.map(drop)
}

async fn send(
    config: &SdkConfig,
    action: &'static str,
    mut request: http::Request<String>,
) -> Result<String, AwsError> {
    let config = bounded(config);
    let uri = std::mem::take(request.uri_mut());
    let (Some(scheme), Some(authority)) = (uri.scheme(), uri.authority()) else {
        return Err(AwsError::other(action, "the URL has no scheme or host"));
    };
    *request.uri_mut() = uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();

    let mut operation = Operation::builder()
        .service_name("cloudmap-sd")
        .operation_name(action)
        .behavior_version(aws_config::BehaviorVersion::latest())
        .http_client(config.http_client().unwrap_or_else(http_client))
        .endpoint_url(&format!("{scheme}://{authority}"))
        .no_auth()
        .standard_retry(config.retry_config().unwrap_or(&RetryConfig::standard()))
        .retry_classifier(HttpStatusCodeClassifier::default())
        .retry_classifier(TransientErrorClassifier::<HttpError>::new())
        .runtime_plugin(retry_budget())
        .time_source(config.time_source().unwrap_or_default());
    if let Some(timeouts) = config.timeout_config() {
        operation = operation.timeout_config(timeouts.clone());
    }
    let operation = operation
        .serializer(|request: http::Request<String>| {
            Ok(HttpRequest::try_from(request.map(SdkBody::from))?)
        })
        .deserializer(|response| {
            let text = String::from_utf8_lossy(response.body().bytes().unwrap_or_default());
            if response.status().is_success() {
                return Ok(text.into_owned());
            }
            Err(OrchestratorError::operation(HttpError::parse(response.status().as_u16(), &text)))
        })
        .build();
    operation.invoke(request).await.map_err(|error| {
        let code = error.as_service_error().and_then(|refused| refused.code.clone());
        let mut error = AwsError::other(action, error);
        error.code = code;
        error
    })
}

fn retry_budget() -> aws_smithy_runtime_api::client::runtime_plugin::StaticRuntimePlugin {
    let mut layer = aws_smithy_types::config_bag::Layer::new("retry budget");
    layer.store_put(own_retry_budget());
    aws_smithy_runtime_api::client::runtime_plugin::StaticRuntimePlugin::new()
        .with_config(layer.freeze())
}

impl HttpError {
    fn parse(status: u16, body: &str) -> Self {
        if let Ok(json) = serde_json::from_str::<Value>(body) {
            let code = json["__type"].as_str().and_then(|it| it.rsplit('#').next());
            let message = json["message"].as_str().or(json["Message"].as_str());
            return Self { status, code: code.map(Into::into), message: message.map(Into::into) };
        }
        let document = roxmltree::Document::parse(body).ok();
        let text = |tag: &str| {
            let node = document.as_ref()?.descendants().find(|it| it.tag_name().name() == tag)?;
            node.text().map(str::to_owned)
        };
        Self { status, code: text("Code"), message: text("Message") }
    }
}

#[cfg(test)]
mod tests {
    use aws_types::region::Region;

    use super::*;

    #[test]
    fn the_endpoint_follows_the_fips_and_dual_stack_settings() {
        for (region, fips, dual_stack, host) in [
            ("us-east-1", false, false, "ec2.us-east-1.amazonaws.com"),
            ("us-east-1", true, false, "ec2-fips.us-east-1.amazonaws.com"),
            ("us-east-1", false, true, "ec2.us-east-1.api.aws"),
            ("us-east-1", true, true, "ec2-fips.us-east-1.api.aws"),
            ("us-gov-west-1", true, false, "ec2.us-gov-west-1.amazonaws.com"),
            ("cn-north-1", false, true, "ec2.cn-north-1.api.amazonwebservices.com.cn"),
        ] {
            let config = SdkConfig::builder().region(Region::new(region));
            let config = config.use_fips(fips).use_dual_stack(dual_stack).build();
            assert_eq!(QueryApi::EC2.service.endpoint(&config, region), format!("https://{host}"));
        }
    }
}
