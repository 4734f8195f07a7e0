//! CloudFormation's `Fn::If` and `Fn::FindInMap`, where the template and its parameters decide
//! them.

use super::Template;
use crate::Node;

/// CloudFormation's own limit. It bounds the stack.
const MAX_CONDITIONS: usize = 200;

impl<'a> Template<'a> {
    /// What `node` stands for: the branch that its condition takes, or the value that a mapping
    /// has. Anything else stays as it is.
    pub fn decide(&self, node: Node<'a>) -> Node<'a> {
        match node.function() {
            Some((name, argument)) if name == "Fn::If" => {
                self.branch(argument).map_or(node, |it| self.decide(it))
            }
            Some((name, argument)) if name == "Fn::FindInMap" => {
                self.mapped(argument).unwrap_or(node)
            }
            _ => node,
        }
    }

    /// Whether the named condition holds. `None` if that is known only at deploy time.
    pub fn holds(&self, name: &str) -> Option<bool> {
        if let Some(verdict) = self.verdicts.borrow().get(name) {
            return *verdict;
        }
        let condition =
            self.conditions.0.get(name).filter(|_| self.conditions.0.len() <= MAX_CONDITIONS)?;
        // A condition that names itself stays unknown.
        self.verdicts.borrow_mut().insert(name.to_owned(), None);
        let verdict = self.test(*condition);
        self.verdicts.borrow_mut().insert(name.to_owned(), verdict);
        verdict
    }

    fn branch(&self, argument: Node<'a>) -> Option<Node<'a>> {
        let [condition, then, otherwise] = argument.list("Fn::If").ok()?[..] else { return None };
        Some(if self.holds(&condition.text("a condition").ok()?)? { then } else { otherwise })
    }

    /// A mapping holds only text and lists of it.
    fn mapped(&self, argument: Node<'a>) -> Option<Node<'a>> {
        let [map, first, second, ..] = argument.list("Fn::FindInMap").ok()?[..] else {
            return None;
        };
        let row = self.mappings.get(&self.known(map)?)?.get(&self.known(first)?)?;
        let value = *row.0.get(&self.known(second)?)?;
        self.total_bytes.set(self.total_bytes.get() + value.bytes());
        self.check_total(value).ok()?;
        Some(value).filter(|it| !it.mentions("\"Fn::"))
    }

    fn test(&self, condition: Node<'a>) -> Option<bool> {
        let (function, argument) = condition.object("a condition").ok()?.0.pop_first()?;
        let operands = argument.list(&function).unwrap_or_default();
        match (function.trim_start_matches("Fn::"), &operands[..]) {
            ("Condition", _) => self.holds(&argument.text("Condition").ok()?),
            ("Equals", [a, b]) => Some(self.known(*a)? == self.known(*b)?),
            ("Not", [inner]) => self.test(*inner).map(|it| !it),
            (name @ ("And" | "Or"), _) => {
                let verdicts = Vec::from_iter(operands.iter().map(|it| self.test(*it)));
                let decisive = name == "Or";
                if verdicts.contains(&Some(decisive)) {
                    return Some(decisive);
                }
                (!verdicts.contains(&None)).then_some(!decisive)
            }
            _ => None,
        }
    }

    /// The text of `node`, if all of it is known.
    pub fn known(&self, node: Node<'a>) -> Option<String> {
        self.resolve(node, "").ok().filter(|it| it.unknown.is_empty()).map(|it| it.text)
    }
}
