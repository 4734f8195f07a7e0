//! The annotator function.

use cloudmap_sd_annotator::{Annotator, custom_resource};
use lambda_runtime::{Diagnostic, LambdaEvent, service_fn};
use serde_json::Value;
use shared::aws::causes;
use shared::{Variables, telemetry};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), lambda_runtime::Error> {
    telemetry::init_logs();
    let config = shared::aws::loader().load().await;
    // A wrong setting fails each invocation, not the start: the stack's clean-up call must
    // still be answered, or CloudFormation waits ten minutes for it.
    let annotator = Annotator::new(&config, &Variables::from_env());
    tracing::info!(version = model::VERSION, "started");

    lambda_runtime::run(service_fn(|event: LambdaEvent<Value>| async {
        let LambdaEvent { payload, context } = event;
        let time_left = context.deadline().duration_since(std::time::SystemTime::now());
        let time_left = time_left.unwrap_or_default();
        if custom_resource::is_request(&payload) {
            let answered = custom_resource::handle(&config, payload, time_left).await;
            return answered.map(|()| Value::Null).map_err(|error| failed(error.kind(), &error));
        }
        let annotator = annotator.as_ref().map_err(|error| failed("Setting", error))?;
        let handled = annotator.handle(payload, time_left).await;
        telemetry::emit_metrics(&annotator.store().settings().catalog, &handled.metrics);
        handled.response.map_err(|error| failed(error.kind(), &error))
    }))
    .await
}

fn failed(kind: &str, error: &dyn std::error::Error) -> Diagnostic {
    let error_message = causes(error);
    tracing::error!(error = error_message, "the invocation failed");
    Diagnostic { error_type: kind.to_owned(), error_message }
}
