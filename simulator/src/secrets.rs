//! Secrets Manager: a secret's current and previous versions.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::Simulator;
use crate::accounts::Place;
use crate::protocol::{Reply, refuse, reply, text};

/// Every version of each secret, by ARN.
#[derive(Default)]
pub(crate) struct Secrets(BTreeMap<String, Vec<String>>);

impl Simulator {
    /// Creates a secret or rotates it, and returns its ARN.
    pub fn put_secret(&self, name: &str, value: &str) -> String {
        let Place { account, region } = self.world().place;
        let arn = format!("arn:aws:secretsmanager:{region}:{account}:secret:{name}-AbCdEf");
        self.world().secrets.0.entry(arn.clone()).or_default().push(value.to_owned());
        arn
    }
}

impl Secrets {
    pub fn get_value(&self, input: &Value) -> Reply {
        let (arn, stage) =
            (text(input, "SecretId"), input["VersionStage"].as_str().unwrap_or("AWSCURRENT"));
        let age = ["AWSCURRENT", "AWSPREVIOUS"].iter().position(|known| *known == stage);
        match self.0.get(arn).and_then(|versions| versions.iter().rev().nth(age?)) {
            Some(value) => {
                reply(json!({ "ARN": arn, "SecretString": value, "VersionStages": [stage] }))
            }
            None => refuse(
                "ResourceNotFoundException",
                "Secrets Manager can't find the specified secret.",
            ),
        }
    }
}
