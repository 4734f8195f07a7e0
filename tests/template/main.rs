//! `template.yaml`, `events/` and the deployment manual, held against the code that they describe.
#![cfg(test)]

mod access;
mod alerts;
mod clean_up;
mod deployment;
mod links;
mod manual;
mod metrics;
mod private;
mod resources;
mod roles;
mod rule;
mod settings;
mod snippets;
mod template;
mod terraform;

/// A file of the checkout.
fn read(path: &str) -> String {
    std::fs::read_to_string(cloudmap_sd_tests::project_root().join(path)).unwrap()
}

/// One of the sample events.
fn event(name: &str) -> serde_json::Value {
    serde_json::from_str(&read(&format!("events/{name}.json"))).unwrap()
}
