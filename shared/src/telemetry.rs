//! JSON logs and CloudWatch embedded metrics, both on standard output.

use jiff::Timestamp;
use serde_json::json;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Starts logging, at the level in `AWS_LAMBDA_LOG_LEVEL` or `RUST_LOG`.
///
/// Other crates stay at warnings whatever the level: below that, the SDK and the runtime log
/// whole requests, with their tokens and labels.
pub fn init_logs() {
    let level = ["AWS_LAMBDA_LOG_LEVEL", "RUST_LOG"]
        .into_iter()
        .find_map(|name| std::env::var(name).ok().filter(|it| !it.is_empty())?.parse().ok())
        .unwrap_or(LevelFilter::INFO);
    let ours = ["cloudmap_sd", "annotator", "discovery"].map(|target| (target, level));
    let targets = Targets::new().with_default(LevelFilter::WARN).with_targets(ours);
    let format = tracing_subscriber::fmt::layer().json().flatten_event(true).with_span_list(false);
    tracing_subscriber::registry().with(format).with(targets).init();
}

/// Prints `metrics` as one line that CloudWatch turns into metrics of the stack that owns
/// `catalog`.
pub fn emit_metrics(catalog: &str, metrics: &[(&str, f64)]) {
    let definitions: Vec<_> = metrics.iter().map(|(name, _)| json!({ "Name": name })).collect();
    let mut line = json!({
        "_aws": {
            "Timestamp": Timestamp::now().as_millisecond(),
            "CloudWatchMetrics": [
                { "Namespace": "cloudmap-sd", "Dimensions": [["Catalog"]], "Metrics": definitions }
            ],
        },
        "Catalog": catalog,
    });
    for (name, value) in metrics {
        line[name] = json!(value);
    }
    println!("{line}");
}
