//! EventBridge's rules and CloudWatch's alarms, as far as they can be read.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::Simulator;
use crate::protocol::{Reply, refuse, reply, text, unknown};

#[derive(Default)]
pub(crate) struct Monitoring {
    rules: BTreeMap<String, Value>,
    /// Each alarm as `DescribeAlarms` has it.
    alarms: BTreeMap<String, String>,
}

impl Simulator {
    /// Creates or replaces a rule, from the properties that a template gives it. It sends nothing.
    pub fn put_rule(&self, name: &str, properties: Value) {
        self.world().monitoring.rules.insert(name.to_owned(), properties);
    }

    /// Creates or replaces an alarm that is in `state`.
    pub fn put_alarm(&self, name: &str, state: &str, action: Option<&str>) {
        let action = action.map(|it| format!("<member>{it}</member>")).unwrap_or_default();
        let xml = format!(
            "<member><AlarmName>{name}</AlarmName><StateValue>{state}</StateValue>\
             <AlarmActions>{action}</AlarmActions></member>"
        );
        self.world().monitoring.alarms.insert(name.to_owned(), xml);
    }
}

/// Whether an EventBridge pattern matches. It knows exact values, `prefix` and `$or`.
pub fn matches_pattern(pattern: &Value, event: &Value) -> bool {
    match pattern {
        Value::Array(choices) => choices.iter().any(|choice| match choice["prefix"].as_str() {
            Some(prefix) => event.as_str().is_some_and(|it| it.starts_with(prefix)),
            None => choice == event,
        }),
        Value::Object(fields) => {
            fields.iter().all(|(key, pattern)| match (key.as_str(), pattern) {
                ("$or", Value::Array(all)) => all.iter().any(|it| matches_pattern(it, event)),
                _ => matches_pattern(pattern, &event[key]),
            })
        }
        _ => false,
    }
}

impl Monitoring {
    pub fn events_call(&self, operation: &str, input: &Value) -> Reply {
        let rule = |field| match self.rules.get(text(input, field)) {
            Some(rule) => Ok(rule),
            None => refuse("ResourceNotFoundException", "The rule does not exist."),
        };
        match operation {
            "DescribeRule" => rule("Name").and_then(|rule| {
                reply(json!({
                    "State": rule["State"].as_str().unwrap_or("ENABLED"),
                    "EventPattern": rule.get("EventPattern").map(Value::to_string),
                    "ScheduleExpression": rule["ScheduleExpression"],
                }))
            }),
            "ListTargetsByRule" => reply(json!({ "Targets": rule("Rule")?["Targets"] })),
            "TestEventPattern" => {
                let [pattern, event]: [Value; 2] =
                    ["EventPattern", "Event"].map(|it| text(input, it).parse().unwrap_or_default());
                let required =
                    ["id", "account", "source", "time", "region", "resources", "detail-type"];
                if required.iter().any(|it| event[it].is_null()) {
                    return refuse("ValidationException", "Parameter Event is not valid.");
                }
                reply(json!({ "Result": matches_pattern(&pattern, &event) }))
            }
            _ => unknown(operation),
        }
    }

    pub fn describe_alarms(&self, form: &Value) -> Reply {
        let fields = form.as_object().into_iter().flatten();
        let names = fields.filter(|(key, _)| key.starts_with("AlarmNames.member."));
        let alarms = names.filter_map(|(_, name)| self.alarms.get(name.as_str()?).cloned());
        Ok(format!(
            "<DescribeAlarmsResponse xmlns=\"http://monitoring.amazonaws.com/doc/2010-08-01/\">\
             <DescribeAlarmsResult><MetricAlarms>{}</MetricAlarms></DescribeAlarmsResult>\
             </DescribeAlarmsResponse>",
            String::from_iter(alarms)
        ))
    }
}
