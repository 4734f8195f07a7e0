//! `template.yaml` as CloudFormation would resolve it for some parameters.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::{Map, Value, json};

/// A YAML tag such as `!Ref x` becomes the object `{"!Ref": "x"}`.
static SOURCE: LazyLock<Value> = LazyLock::new(|| {
    let yaml: serde_norway::Value = serde_norway::from_str(&crate::read("template.yaml")).unwrap();
    serde_json::to_value(yaml).unwrap()
});
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$\{(.+?)\}").unwrap());

/// The template. A reference that has no value resolves to `<LogicalId>` or `<LogicalId.Attribute>`.
pub struct Template {
    references: BTreeMap<String, String>,
}

impl Template {
    /// The template with these parameters, and the defaults for the rest.
    pub fn with(overrides: &[(&str, &str)]) -> Self {
        let declared = SOURCE["Parameters"].as_object().unwrap();
        let mut references: BTreeMap<_, _> =
            declared.iter().map(|(name, it)| (name.clone(), text(&it["Default"]))).collect();
        for (name, value) in overrides {
            let known = references.insert((*name).to_owned(), (*value).to_owned());
            assert!(known.is_some(), "the template has no parameter {name}");
        }
        Self { references }
    }

    /// Gives a reference, such as `Queue` or `Queue.Arn`, its value.
    pub fn assign(&mut self, reference: impl Into<String>, value: impl Into<String>) {
        self.references.insert(reference.into(), value.into());
    }

    /// A section of the template, as written.
    pub fn section(&self, name: &str) -> &Map<String, Value> {
        SOURCE[name].as_object().unwrap()
    }

    /// Whether CloudFormation would accept `value` for the parameter.
    pub fn accepts(&self, parameter: &str, value: &str) -> bool {
        let rules = &self.section("Parameters")[parameter];
        let listed = |all: &Vec<Value>| all.iter().any(|it| text(it) == value);
        let matches = |pattern| Regex::new(pattern).unwrap().is_match(value);
        rules["AllowedValues"].as_array().is_none_or(listed)
            && rules["AllowedPattern"].as_str().is_none_or(matches)
    }

    /// The logical ids of the resources of this type that exist.
    pub fn ids(&self, kind: &str) -> Vec<String> {
        let exists = |it: &Value| it["Condition"].as_str().is_none_or(|name| self.holds(name));
        let all = self.section("Resources").iter();
        all.filter(|(_, it)| it["Type"] == kind && exists(it)).map(|(id, _)| id.clone()).collect()
    }

    /// A resource's properties.
    pub fn properties(&self, id: &str) -> Value {
        self.resolve(&self.section("Resources")[id]["Properties"]).unwrap()
    }

    /// An output's value.
    pub fn output(&self, name: &str) -> String {
        text(&self.resolve(&self.section("Outputs")[name]["Value"]).unwrap())
    }

    /// A function's environment.
    pub fn variables(&self, function: &str) -> BTreeMap<String, String> {
        let globals = self.resolve(&SOURCE["Globals"]["Function"]).unwrap();
        let of = |it: Value| it["Environment"]["Variables"].as_object().unwrap().clone();
        let all = of(globals).into_iter().chain(of(self.properties(function)));
        all.map(|(name, value)| (name, text(&value))).collect()
    }

    /// The statements of a function's role, those of policies attached to it included.
    pub fn statements(&self, function: &str) -> Vec<Value> {
        let role = format!("{function}Role");
        assert_eq!(self.properties(function)["Role"], format!("<{role}.Arn>"));
        let properties = self.properties(&role);
        assert_eq!(properties.get("ManagedPolicyArns"), None, "this test cannot read those");
        let attached = self.ids("AWS::IAM::Policy").into_iter().map(|id| self.properties(&id));
        let attached = attached.filter(|it| strings(&it["Roles"]).contains(&format!("<{role}>")));
        let policies = properties["Policies"].as_array().unwrap().iter().cloned().chain(attached);
        policies
            .flat_map(|it| it["PolicyDocument"]["Statement"].as_array().unwrap().clone())
            .collect()
    }

    /// Every resource that is created before `id`, and so deleted after it.
    pub fn outlives(&self, id: &str) -> BTreeSet<String> {
        let (mut found, mut pending) = (BTreeSet::new(), vec![id.to_owned()]);
        while let Some(id) = pending.pop() {
            let (all, properties) = (self.section("Resources"), self.properties(&id).to_string());
            let named = |id: &&String| {
                [">", "."].iter().any(|end| properties.contains(&format!("<{id}{end}")))
            };
            let direct = all.keys().filter(named).cloned().chain(strings(&all[&id]["DependsOn"]));
            pending.extend(direct.filter(|id| found.insert(id.clone())));
        }
        found
    }

    fn holds(&self, condition: &str) -> bool {
        self.resolve(&self.section("Conditions")[condition]) == Some(json!(true))
    }

    /// `None` is `AWS::NoValue`.
    fn resolve(&self, value: &Value) -> Option<Value> {
        match value {
            Value::Array(items) => Some(items.iter().filter_map(|it| self.resolve(it)).collect()),
            Value::Object(fields) => match fields.iter().next() {
                Some((tag, argument)) if tag.starts_with('!') => self.call(tag, argument),
                _ => Some(Value::Object(
                    fields
                        .iter()
                        .filter_map(|(key, it)| Some((key.clone(), self.resolve(it)?)))
                        .collect(),
                )),
            },
            plain => Some(plain.clone()),
        }
    }

    fn call(&self, function: &str, argument: &Value) -> Option<Value> {
        if function == "!If" {
            return self.resolve(&argument[if self.holds(&text(&argument[0])) { 1 } else { 2 }]);
        }
        let argument = self.resolve(argument)?;
        let nth = |n: usize| text(&argument[n]);
        Some(match function {
            "!Ref" if argument == "AWS::NoValue" => return None,
            "!Ref" | "!GetAtt" => json!(self.reference(&text(&argument))),
            "!Equals" => json!(nth(0) == nth(1)),
            "!Condition" => json!(self.holds(&text(&argument))),
            "!And" => json!(strings(&argument).iter().all(|it| it == "true")),
            "!Or" => json!(strings(&argument).iter().any(|it| it == "true")),
            "!Not" => json!(argument[0] == false),
            "!Join" => json!(strings(&argument[1]).join(&nth(0))),
            "!Split" => nth(1).split(&nth(0)).collect(),
            "!FindInMap" => SOURCE["Mappings"][nth(0)][nth(1)][nth(2)].clone(),
            "!Sub" => {
                let fill = |found: &Captures<'_>| match argument[1].get(&found[1]) {
                    Some(local) => text(local),
                    None => self.reference(&found[1]),
                };
                let pattern = text(argument.get(0).unwrap_or(&argument));
                json!(PLACEHOLDER.replace_all(&pattern, fill))
            }
            other => panic!("teach this test the function {other}"),
        })
    }

    /// What `!Ref` or `!GetAtt` gives.
    pub fn reference(&self, name: &str) -> String {
        self.references.get(name).cloned().unwrap_or_else(|| format!("<{name}>"))
    }
}

/// A scalar as CloudFormation passes it on.
pub fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// A value that may be absent, one string or a list.
pub fn strings(value: &Value) -> Vec<String> {
    match value {
        Value::Null => Vec::new(),
        Value::Array(items) => items.iter().map(text).collect(),
        one => vec![text(one)],
    }
}
