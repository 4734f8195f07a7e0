//! CloudFormation's `Ref`, `Fn::Sub` and `Fn::Join`, as far as the parameters decide them.

use std::cell::RefCell;
use std::collections::BTreeMap;

use crate::input::document::{Node, Object, Unreadable};

/// All that a task definition may have.
const MAX_BYTES: usize = 64 * 1024;

/// What a template's functions can refer to.
pub struct Template<'a> {
    /// Those whose values are known.
    parameters: BTreeMap<String, String>,
    pub(super) mappings: Object<'a>,
    pub(super) conditions: Object<'a>,
    /// The conditions that have been worked out.
    pub(super) verdicts: RefCell<BTreeMap<String, Option<bool>>>,
}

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

impl<'a> Template<'a> {
    /// From a file's `top` object. The `given` parameters replace its defaults.
    pub fn new(top: &Object<'a>, given: &[(String, String)]) -> Self {
        let declared = top.object("Parameters");
        let defaults = declared.0.iter().filter_map(|(name, parameter)| {
            let fields = parameter.object(name).ok()?;
            // The default of such a type is where to look the value up.
            let is_looked_up = fields.text("Type").ok()?.is_some_and(|it| it.contains("::Value<"));
            Some((name.clone(), fields.text("Default").ok()?.filter(|_| !is_looked_up)?))
        });
        Self {
            parameters: defaults.chain(given.iter().cloned()).collect(),
            mappings: top.object("Mappings"),
            conditions: top.object("Conditions"),
            verdicts: RefCell::default(),
        }
    }

    /// `field` names the value in an error.
    pub fn resolve(&self, node: Node<'a>, field: &str) -> Result<Resolved, Unreadable> {
        let node = self.decide(node);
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
        self.parameters.get(name).map_or_else(|| Resolved::unknown(name), |it| Resolved::known(it))
    }

    fn substitute(&self, argument: Node<'a>) -> Result<Resolved, Unreadable> {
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

    fn join(&self, argument: Node<'a>) -> Result<Resolved, Unreadable> {
        let [separator, list] = argument.list("Fn::Join")?[..] else {
            return Err(argument.mismatch("Fn::Join", "a separator and a list"));
        };
        let separator = separator.text("the separator of Fn::Join")?;
        let (list, mut whole) = (self.decide(list), Resolved::default());
        let mut before = "";
        let mut push = |item| {
            whole.push(Resolved::known(std::mem::replace(&mut before, &separator)), argument)?;
            whole.push(item, argument)
        };
        if list.function().is_some() {
            // A parameter that is a list has commas between its items.
            let Resolved { text, mut unknown } = self.resolve(list, "the list of Fn::Join")?;
            for item in text.split(',') {
                push(Resolved {
                    text: item.trim().to_owned(),
                    unknown: std::mem::take(&mut unknown),
                })?;
            }
        } else {
            let items = list.list("the list of Fn::Join")?.into_iter().map(|it| self.decide(it));
            for item in items.filter(|it| !is_no_value(*it)) {
                push(self.resolve(item, "an item of Fn::Join")?)?;
            }
        }
        Ok(whole)
    }
}
