//! The grammar that rules and constraints share: calls with string arguments, joined by `&&`, `||`
//! and `!`. Traefik reads both as Go expressions.

use winnow::ascii::{multispace1, till_line_ending};
use winnow::combinator::{alt, delimited, fail, opt, preceded, repeat, separated, terminated};
use winnow::token::{any, take, take_till, take_until, take_while};
use winnow::{Parser, Result};

/// How deep parentheses and `!` may nest. It bounds the stack.
pub(crate) const MAX_DEPTH: usize = 32;

/// A condition over calls of type `C`.
#[derive(Clone, Debug)]
pub(crate) enum Expression<C> {
    Call(C),
    Not(Box<Self>),
    All(Vec<Self>),
    Any(Vec<Self>),
}

/// A call as it was written.
#[derive(Debug)]
pub(crate) struct Call {
    pub name: String,
    pub arguments: Vec<String>,
}

/// Reads `text`; `None` if it is malformed or nested too deeply.
pub(crate) fn parse(text: &str) -> Option<Expression<Call>> {
    // Go's scanner refuses these two anywhere, also in a string.
    if text.contains(['\0', '\u{feff}']) {
        return None;
    }
    terminated(|input: &mut &str| any_of(input, 0), blank).parse(text).ok()
}

impl<C> Expression<C> {
    /// Converts each call with `convert`, and keeps the structure.
    pub fn try_map<D, E>(
        self,
        convert: &mut impl FnMut(C) -> Result<D, E>,
    ) -> Result<Expression<D>, E> {
        let mut each = |parts: Vec<Self>| -> Result<Vec<_>, E> {
            parts.into_iter().map(|part| part.try_map(convert)).collect()
        };
        Ok(match self {
            Self::All(parts) => Expression::All(each(parts)?),
            Self::Any(parts) => Expression::Any(each(parts)?),
            Self::Not(inner) => Expression::Not(Box::new(inner.try_map(convert)?)),
            Self::Call(call) => Expression::Call(convert(call)?),
        })
    }

    /// The calls, from left to right.
    pub fn calls(&self) -> Vec<&C> {
        match self {
            Self::Call(call) => vec![call],
            Self::Not(inner) => inner.calls(),
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::calls).collect(),
        }
    }

    /// The calls under an even number of `!` if `is_affirmed`, and else those under an odd number.
    pub fn affirmed(&self, is_affirmed: bool) -> Vec<&C> {
        match self {
            Self::Call(call) => Vec::from_iter(is_affirmed.then_some(call)),
            Self::Not(inner) => inner.affirmed(!is_affirmed),
            Self::All(parts) | Self::Any(parts) => {
                parts.iter().flat_map(|part| part.affirmed(is_affirmed)).collect()
            }
        }
    }

    /// The calls that each satisfy the condition by themselves.
    pub fn sufficient(&self) -> Vec<&C> {
        match self.simplest() {
            Self::Call(call) => vec![call],
            Self::Any(parts) => parts.iter().flat_map(Self::sufficient).collect(),
            Self::Not(_) | Self::All(_) => Vec::new(),
        }
    }

    /// Collects what `find` returns for a set of calls, at least one of which must hold for the
    /// condition to hold. `None` if the condition can hold without any call that `find` accepts.
    pub fn required<T>(&self, find: &impl Fn(&C) -> Option<Vec<T>>) -> Option<Vec<T>> {
        match self {
            Self::Call(call) => find(call),
            Self::Not(_) => None,
            Self::All(parts) => parts.iter().find_map(|part| part.required(find)),
            Self::Any(parts) => {
                let each: Option<Vec<_>> = parts.iter().map(|part| part.required(find)).collect();
                Some(each?.into_iter().flatten().collect())
            }
        }
    }

    /// The condition as text, with each call as `write` gives it. `arrange` may reorder the
    /// operands of each `&&` and `||`.
    pub fn to_text(&self, write: &impl Fn(&C) -> String, arrange: fn(&mut [String])) -> String {
        let operand = |part: &Self| match part.simplest() {
            Self::All(_) | Self::Any(_) => format!("({})", part.to_text(write, arrange)),
            Self::Call(_) | Self::Not(_) => part.to_text(write, arrange),
        };
        let (parts, operator) = match self.simplest() {
            Self::Call(call) => return write(call),
            Self::Not(inner) => return format!("!{}", operand(inner)),
            Self::All(parts) => (parts, " && "),
            Self::Any(parts) => (parts, " || "),
        };
        let mut operands: Vec<_> = parts.iter().map(operand).collect();
        arrange(&mut operands);
        operands.join(operator)
    }

    /// Strips enclosing groups that have only one part.
    fn simplest(&self) -> &Self {
        match self {
            Self::All(parts) | Self::Any(parts) if parts.len() == 1 => parts[0].simplest(),
            other => other,
        }
    }

    /// Whether it holds; `None` if that depends on a call for which `test` cannot tell.
    pub fn may_hold(&self, test: &impl Fn(&C) -> Option<bool>) -> Option<bool> {
        let (parts, decisive) = match self {
            Self::Call(call) => return test(call),
            Self::Not(inner) => return inner.may_hold(test).map(|it| !it),
            Self::All(parts) => (parts, false),
            Self::Any(parts) => (parts, true),
        };
        let verdicts = Vec::from_iter(parts.iter().map(|part| part.may_hold(test)));
        if verdicts.contains(&Some(decisive)) {
            return Some(decisive);
        }
        (!verdicts.contains(&None)).then_some(!decisive)
    }

    pub fn holds(&self, test: &impl Fn(&C) -> bool) -> bool {
        self.may_hold(&|call| Some(test(call))) == Some(true)
    }
}

fn any_of(input: &mut &str, depth: usize) -> Result<Expression<Call>> {
    let all_of = separated(1.., |input: &mut &str| operand(input, depth), token("&&"));
    separated(1.., all_of.map(Expression::All), token("||")).map(Expression::Any).parse_next(input)
}

fn operand(input: &mut &str, depth: usize) -> Result<Expression<Call>> {
    if depth > MAX_DEPTH {
        return fail(input);
    }
    alt((
        preceded(token("!"), |input: &mut &str| operand(input, depth + 1))
            .map(|inner| Expression::Not(Box::new(inner))),
        delimited(token("("), |input: &mut &str| any_of(input, depth + 1), token(")")),
        call.map(Expression::Call),
    ))
    .parse_next(input)
}

fn call(input: &mut &str) -> Result<Call> {
    let name = preceded(blank, take_while(1.., char::is_alphanumeric));
    let arguments =
        terminated(separated(1.., preceded(blank, string), token(",")), opt(token(",")));
    (name, delimited(token("("), arguments, token(")")))
        .map(|(name, arguments): (&str, _)| Call { name: name.to_owned(), arguments })
        .parse_next(input)
}

fn token<'a>(text: &'static str) -> impl FnMut(&mut &'a str) -> Result<&'a str> {
    move |input| preceded(blank, text).parse_next(input)
}

fn blank(input: &mut &str) -> Result<()> {
    let comment =
        alt((("/*", take_until(0.., "*/"), "*/").void(), ("//", till_line_ending).void()));
    repeat(0.., alt((multispace1.void(), comment))).parse_next(input)
}

/// A Go string literal: raw in backticks, or in double quotes with escapes.
pub(crate) fn string(input: &mut &str) -> Result<String> {
    let plain = any.verify(|c| !matches!(c, '"' | '\\' | '\n'));
    alt((
        delimited('`', take_till(0.., '`'), '`').map(|raw: &str| raw.replace('\r', "")),
        delimited('"', repeat(0.., alt((plain, preceded('\\', escape)))), '"'),
    ))
    .parse_next(input)
}

fn escape(input: &mut &str) -> Result<char> {
    let code = |digits: usize, radix| {
        take(digits).verify_map(move |it| char::from_u32(u32::from_str_radix(it, radix).ok()?))
    };
    let letter =
        any.verify_map(|c| "\x07\x08\x0c\n\r\t\x0b\\\"".chars().nth("abfnrtv\\\"".find(c)?));
    alt((
        preceded('x', code(2, 16)),
        preceded('u', code(4, 16)),
        preceded('U', code(8, 16)),
        code(3, 8),
        letter,
    ))
    .parse_next(input)
}
