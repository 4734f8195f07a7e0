//! Evaluates CloudFormation's `Ref`, `Fn::Sub` and `Fn::Join`, as far as the parameters are known.

mod conditions;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use crate::{Node, Object, Unreadable};

/// The largest task definition that ECS accepts.
const MAX_BYTES: usize = 64 * 1024;
/// The most text that a template's 500 resources can hold. Without a limit, a few `Ref`s could
/// repeat a long value until memory runs out.
const MAX_TOTAL_BYTES: usize = 500 * MAX_BYTES;
/// The most unknown values that one warning names.
const MAX_UNKNOWN_NAMES: usize = 10;

/// What a template's functions can refer to.
pub struct Template<'a> {
    /// The parameters whose values are known.
    parameters: BTreeMap<String, String>,
    /// By the mapping's name and its first key.
    mappings: BTreeMap<String, BTreeMap<String, Object<'a>>>,
    conditions: Object<'a>,
    /// The conditions that have been worked out.
    verdicts: RefCell<BTreeMap<String, Option<bool>>>,
    /// How much text its functions have given so far.
    total_bytes: Cell<usize>,
}

/// Text in which each unknown part stands as `${Name}`.
#[derive(Clone, Default)]
pub struct Resolved {
    /// The text.
    pub text: String,
    /// The names of its unknown parts.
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
        for name in part.unknown {
            if self.unknown.len() < MAX_UNKNOWN_NAMES && !self.unknown.contains(&name) {
                self.unknown.push(name);
            }
        }
        if self.text.len() > MAX_BYTES {
            return Err(at.error("this gives over 64 KiB, which no task definition can hold"));
        }
        Ok(())
    }
}

/// One mapping, by its first keys.
fn rows(mapping: Node) -> BTreeMap<String, Object> {
    let members = mapping.object("a mapping").unwrap_or_default().0.into_iter();
    members.map(|(key, row)| (key, row.object("a mapping").unwrap_or_default())).collect()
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
            // The default of such a parameter is a name in Systems Manager, and not the value.
            let is_looked_up = fields.text("Type").ok()?.is_some_and(|it| it.contains("::Value<"));
            Some((name.clone(), fields.text("Default").ok()?.filter(|_| !is_looked_up)?))
        });
        Self {
            parameters: defaults.chain(given.iter().cloned()).collect(),
            mappings: top
                .object("Mappings")
                .0
                .into_iter()
                .map(|(name, it)| (name, rows(it)))
                .collect(),
            conditions: top.object("Conditions"),
            verdicts: RefCell::default(),
            total_bytes: Cell::new(0),
        }
    }

    /// Evaluates `node` to text. `field` is what an error calls the value.
    pub fn resolve(&self, node: Node<'a>, field: &str) -> Result<Resolved, Unreadable> {
        if node.function().is_none() {
            return Ok(Resolved::known(&node.text(field)?));
        }
        self.check_total(node)?;
        let resolved = self.call(self.decide(node), field)?;
        self.total_bytes.set(self.total_bytes.get() + resolved.text.len());
        Ok(resolved)
    }

    /// Fails, at `node`, once its functions have given more text than any template may.
    pub fn check_total(&self, node: Node) -> Result<(), Unreadable> {
        if self.total_bytes.get() > MAX_TOTAL_BYTES {
            return Err(node.error(
                "the functions up to here give over 31 MiB, which no template's task definitions can \
                 hold: shorten the values that they repeat",
            ));
        }
        Ok(())
    }

    fn call(&self, node: Node<'a>, field: &str) -> Result<Resolved, Unreadable> {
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
        let mut template = argument;
        let mut variables = BTreeMap::new();
        if argument.is_list() {
            let [text, own] = argument.list("Fn::Sub")?[..] else {
                return Err(argument.mismatch("Fn::Sub", "text, or text and its variables"));
            };
            template = text;
            for (name, value) in own.object("the variables of Fn::Sub")?.0 {
                variables.insert(name, self.resolve(value, "a variable of Fn::Sub")?);
            }
        }
        let text = template.text("Fn::Sub")?;
        let mut whole = Resolved::default();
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
        let list = self.decide(list);
        let mut whole = Resolved::default();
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
