//! CloudFormation's `Ref`, `Fn::Sub` and `Fn::Join`, as far as the parameters decide them.

use std::collections::BTreeMap;

use crate::input::document::{Node, Object, Unreadable};

/// All that a task definition may have.
const MAX_BYTES: usize = 64 * 1024;

/// The parameters whose values are known.
#[derive(Clone, Default)]
pub struct Parameters(BTreeMap<String, String>);

/// Text in which each unknown part stands as `${Name}`.
#[derive(Clone, Default)]
pub struct Resolved {
    pub text: String,
    pub unknown: Vec<String>,
}

impl Resolved {
    fn known(text: &str) -> Self {
        // A dynamic reference is filled in from Systems Manager or Secrets Manager.
        let unknown = text.contains("{{resolve:").then(|| "a dynamic reference".to_owned());
        Self { text: text.to_owned(), unknown: unknown.into_iter().collect() }
    }

    fn unknown(name: &str) -> Self {
        Self { text: format!("${{{name}}}"), unknown: vec![name.to_owned()] }
    }

    fn push(&mut self, part: Self, at: Node) -> Result<(), Unreadable> {
        self.text += &part.text;
        let new = Vec::from_iter(part.unknown.into_iter().filter(|it| !self.unknown.contains(it)));
        self.unknown.extend(new);
        match self.text.len() > MAX_BYTES {
            true => Err(at.error("this gives over 64 KiB, which no task definition can hold")),
            false => Ok(()),
        }
    }
}

/// Whether CloudFormation leaves the value out.
pub fn is_no_value(node: Node) -> bool {
    let is_it = |argument: Node| argument.text("").is_ok_and(|it| it == "AWS::NoValue");
    node.function().is_some_and(|(name, argument)| name == "Ref" && is_it(argument))
}

impl Parameters {
    /// The defaults among `declared`, and over them what is `given`.
    pub fn new(declared: &Object, given: &[(String, String)]) -> Self {
        let defaults = declared.0.iter().filter_map(|(name, parameter)| {
            let fields = parameter.object(name).ok()?;
            // The default of such a type is where to look the value up.
            let is_looked_up = fields.text("Type").ok()?.is_some_and(|it| it.contains("::Value<"));
            Some((name.clone(), fields.text("Default").ok()?.filter(|_| !is_looked_up)?))
        });
        Self(defaults.chain(given.iter().cloned()).collect())
    }

    /// `field` names the value in an error.
    pub fn resolve(&self, node: Node, field: &str) -> Result<Resolved, Unreadable> {
        let Some((function, argument)) = node.function() else {
            return Ok(Resolved::known(&node.text(field)?));
        };
        match function.as_str() {
            "Ref" => Ok(self.get(&argument.text("Ref")?)),
            "Fn::Sub" => self.substitute(argument),
            "Fn::Join" => self.join(argument),
            _ => Ok(Resolved::unknown(&function)),
        }
    }

    fn get(&self, name: &str) -> Resolved {
        self.0.get(name).map_or_else(|| Resolved::unknown(name), |it| Resolved::known(it))
    }

    fn substitute(&self, argument: Node) -> Result<Resolved, Unreadable> {
        let (mut template, mut variables) = (argument, BTreeMap::new());
        if argument.is_list() {
            let [text, own] = argument.list("Fn::Sub")?[..] else {
                return Err(argument.mismatch("Fn::Sub", "text, or text and its variables"));
            };
            template = text;
            for (name, value) in own.object("the variables of Fn::Sub")?.0 {
                variables.insert(name, self.resolve(value, "a variable of Fn::Sub")?);
            }
        }
        let (text, mut whole) = (template.text("Fn::Sub")?, Resolved::default());
        let mut rest = text.as_str();
        while let Some((before, (name, after))) =
            rest.split_once("${").and_then(|(before, it)| Some((before, it.split_once('}')?)))
        {
            let part = match (name.strip_prefix('!'), variables.get(name.trim())) {
                (Some(literal), _) => Resolved::known(&format!("${{{literal}}}")),
                (None, Some(variable)) => variable.clone(),
                (None, None) => self.get(name.trim()),
            };
            whole.push(Resolved::known(before), argument)?;
            whole.push(part, argument)?;
            rest = after;
        }
        whole.push(Resolved::known(rest), argument).map(|()| whole)
    }

    fn join(&self, argument: Node) -> Result<Resolved, Unreadable> {
        let [separator, list] = argument.list("Fn::Join")?[..] else {
            return Err(argument.mismatch("Fn::Join", "a separator and a list"));
        };
        let separator = separator.text("the separator of Fn::Join")?;
        if list.function().is_some() {
            // A parameter that is a list has commas between its items.
            let items = self.resolve(list, "the list of Fn::Join")?;
            let text = Vec::from_iter(items.text.split(',').map(str::trim)).join(&separator);
            return Ok(Resolved { text, ..items });
        }
        let mut whole = Resolved::default();
        let items = list.list("the list of Fn::Join")?.into_iter().filter(|it| !is_no_value(*it));
        for (index, item) in items.enumerate() {
            whole.push(Resolved::known(if index == 0 { "" } else { &separator }), argument)?;
            whole.push(self.resolve(item, "an item of Fn::Join")?, argument)?;
        }
        Ok(whole)
    }
}
