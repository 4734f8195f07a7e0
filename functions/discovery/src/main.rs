//! The discovery function.

use std::process::ExitCode;

use aws_lambda_events::lambda_function_urls::LambdaFunctionUrlRequest;
use cloudmap_sd_discovery::{Discovery, function_url};
use lambda_runtime::{Error, LambdaEvent, service_fn};
use shared::aws::causes;
use shared::{Variables, telemetry};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    telemetry::init_logs();
    match run().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!(error = causes(error.as_ref()), "discovery cannot run");
            ExitCode::FAILURE
        }
    }
}

async fn run() -> Result<(), Error> {
    let config = shared::aws::loader().load().await;
    let discovery = Discovery::new(&config, &Variables::from_env())?;
    discovery.start().await?;
    tracing::info!(version = model::VERSION, "started");

    lambda_runtime::run(service_fn(|event: LambdaEvent<LambdaFunctionUrlRequest>| async {
        let (response, metrics) = function_url::handle(&discovery, event.payload).await;
        telemetry::emit_metrics(&discovery.settings().catalog, &metrics);
        Ok::<_, Error>(response)
    }))
    .await
}
