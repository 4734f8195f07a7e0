//! The two ways to reach the simulator: as the SDK's HTTP client, and on a loopback port.

use std::io;
use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_credential_types::provider::SharedCredentialsProvider;
use aws_smithy_async::rt::sleep::TokioSleep;
use aws_smithy_async::time::TimeSource;
use aws_smithy_runtime_api::client::behavior_version::BehaviorVersion;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use aws_types::SdkConfig;
use aws_types::region::Region;
use axum::extract::State;
use axum::serve::ListenerExt;
use bytes::Bytes;
use http::HeaderMap;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use crate::Simulator;

const SECRET_KEY: &str = "dummy";

/// The simulator on a loopback port, until this is dropped.
#[derive(Debug)]
pub struct Endpoint {
    /// `http://127.0.0.1:<port>`.
    pub url: String,
    region: &'static str,
    server: JoinHandle<()>,
}

impl Endpoint {
    /// The variables that keep a program's AWS clients on this endpoint. Its calls are counted
    /// under `caller`.
    pub fn environment(&self, caller: &str) -> Vec<(String, String)> {
        let variables = [
            ("AWS_ENDPOINT_URL", self.url.as_str()),
            ("AWS_REGION", self.region),
            ("AWS_ACCESS_KEY_ID", caller),
            ("AWS_SECRET_ACCESS_KEY", SECRET_KEY),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ];
        variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.server.abort();
    }
}

impl Simulator {
    /// A configuration whose clients reach the simulator in process, on the simulator's clock.
    /// Their calls are counted under `caller`.
    pub fn sdk_config(&self, caller: &str) -> SdkConfig {
        let (connector, region) =
            (SharedHttpConnector::new(self.clone()), self.world().place.region);
        SdkConfig::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::from_static(region))
            .endpoint_url("http://127.0.0.1")
            .credentials_provider(SharedCredentialsProvider::new(Credentials::new(
                caller,
                SECRET_KEY,
                None,
                None,
                "simulator",
            )))
            .http_client(http_client_fn(move |_, _| connector.clone()))
            .time_source(self.clone())
            .sleep_impl(TokioSleep::new())
            .build()
    }

    /// Like [`Self::sdk_config`], on a machine whose clock is `ahead`.
    pub fn sdk_config_with_clock_ahead(&self, caller: &str, ahead: Duration) -> SdkConfig {
        let clock = FastClock { simulator: self.clone(), ahead };
        self.sdk_config(caller).into_builder().time_source(clock).build()
    }

    /// Serves on a free loopback port.
    pub async fn listen(&self) -> io::Result<Endpoint> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let router = axum::Router::new().fallback(serve).with_state(self.clone());
        let server = tokio::spawn(async move { drop(axum::serve(listener, router).await) });
        Ok(Endpoint { url, region: self.world().place.region, server })
    }
}

async fn serve(
    State(simulator): State<Simulator>,
    headers: HeaderMap,
    body: Bytes,
) -> http::Response<String> {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    simulator
        .answer(header("authorization").unwrap_or_default(), header("x-amz-target"), &body)
        .await
}

impl HttpConnector for Simulator {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let simulator = self.clone();
        HttpConnectorFuture::new(async move {
            let (headers, body) = (request.headers(), request.body().bytes().unwrap_or_default());
            let authorization = headers.get("authorization").unwrap_or_default();
            let response = simulator.answer(authorization, headers.get("x-amz-target"), body).await;
            HttpResponse::try_from(response.map(SdkBody::from))
                .map_err(|error| ConnectorError::other(error.into(), None))
        })
    }
}

impl TimeSource for Simulator {
    fn now(&self) -> SystemTime {
        let world = self.world();
        world.timestamp(world.now).into()
    }
}

#[derive(Debug)]
struct FastClock {
    simulator: Simulator,
    ahead: Duration,
}

impl TimeSource for FastClock {
    fn now(&self) -> SystemTime {
        self.simulator.now() + self.ahead
    }
}
