//! Reads a template, and says what in it we cannot evaluate.

use strum::VariantNames;
use winnow::Parser;

use super::functions::{Function, Type};
use crate::traefik::syntax::expression::{self, MAX_DEPTH};

#[derive(Clone, Debug)]
pub(super) enum Part {
    Print(Term),
    If(Term, Vec<Part>, Vec<Part>),
}

#[derive(Clone, Debug)]
pub(super) enum Term {
    Text(String),
    Name,
    Label(String),
    Call(Function, Vec<Term>),
}

/// The template's parts, and the labels that it reads.
pub(super) fn parse(text: &str) -> Result<(Vec<Part>, Vec<String>), String> {
    let mut reader = Reader { rest: text, keys: Vec::new() };
    match reader.parts(0)? {
        (parts, End::Input) => Ok((parts, reader.keys)),
        _ => Err("has an else or end without its if: remove it".to_owned()),
    }
}

/// What ended a run of parts.
enum End {
    Input,
    Else,
    Keyword,
}

struct Reader<'a> {
    rest: &'a str,
    keys: Vec<String>,
}

type Typed = (Term, Type);

impl<'a> Reader<'a> {
    fn parts(&mut self, depth: usize) -> Result<(Vec<Part>, End), String> {
        let mut parts = Vec::new();
        loop {
            let (mut text, action) = match self.rest.split_once("{{") {
                Some((text, action)) => (text, Some(action)),
                None => (self.rest, None),
            };
            self.rest = action.unwrap_or_default();
            let trimmed = self.rest.strip_prefix('-');
            if let Some(rest) = trimmed.filter(|rest| rest.starts_with(char::is_whitespace)) {
                (text, self.rest) = (text.trim_end(), rest);
            }
            if !text.is_empty() {
                parts.push(Part::Print(Term::Text(text.to_owned())));
            }
            if action.is_none() {
                return Ok((parts, End::Input));
            } else if self.keyword("else") {
                return Ok((parts, End::Else));
            } else if self.keyword("end") {
                return self.close().map(|()| (parts, End::Keyword));
            } else if self.keyword("if") {
                parts.push(self.conditional(depth + 1)?);
            } else {
                parts.push(Part::Print(self.pipeline(depth)?.0));
                self.close()?;
            }
        }
    }

    /// All from after `if` to after its `end`.
    fn conditional(&mut self, depth: usize) -> Result<Part, String> {
        let (condition, _) = self.pipeline(depth)?;
        self.close()?;
        let (then, end) = self.parts(depth)?;
        let (otherwise, end) = match end {
            End::Else if self.keyword("if") => (vec![self.conditional(depth + 1)?], End::Keyword),
            End::Else => self.close().and_then(|()| self.parts(depth))?,
            end => (Vec::new(), end),
        };
        match end {
            End::Keyword => Ok(Part::If(condition, then, otherwise)),
            End::Input | End::Else => Err("has an if without its end: add {{ end }}".to_owned()),
        }
    }

    fn close(&mut self) -> Result<(), String> {
        if self.symbol("-}}") {
            self.rest = self.rest.trim_start();
        } else if !self.symbol("}}") {
            return Err(self.unsupported());
        }
        Ok(())
    }

    fn pipeline(&mut self, mut depth: usize) -> Result<Typed, String> {
        let mut value = self.command(None, depth)?;
        while self.symbol("|") {
            depth += 1;
            value = self.command(Some(value), depth)?;
        }
        Ok(value)
    }

    fn command(&mut self, piped: Option<Typed>, depth: usize) -> Result<Typed, String> {
        if depth > MAX_DEPTH {
            return Err(format!("nests too deeply: use at most {MAX_DEPTH} levels"));
        }
        let name = self.next_word();
        let Ok(function) = name.parse::<Function>() else {
            return match piped {
                None if self.keyword("index") => self.indexed_label(),
                None => self.operand(depth)?.ok_or_else(|| self.unsupported()),
                Some(_) => Err(self.unsupported()),
            };
        };
        self.symbol(name);
        let mut arguments = Vec::new();
        while let Some(argument) = self.operand(depth)? {
            arguments.push(argument);
        }
        let (terms, types): (Vec<_>, Vec<_>) = arguments.into_iter().chain(piped).unzip();
        match function.result(&types) {
            Some(_) if function == Function::Printf && !is_plain_format(&terms) => {
                Err("cannot be evaluated: give printf a quoted format with one %s for each \
                     argument, and no other %"
                    .to_owned())
            }
            Some(result) => Ok((Term::Call(function, terms), result)),
            None => Err(format!("calls {name} with the wrong arguments: see Sprig's manual")),
        }
    }

    fn operand(&mut self, depth: usize) -> Result<Option<Typed>, String> {
        if self.symbol("(") {
            let inner = self.pipeline(depth + 1)?;
            return if self.symbol(")") { Ok(Some(inner)) } else { Err(self.unsupported()) };
        }
        let word = self.next_word();
        if self.keyword(".Name") {
            return Ok(Some((Term::Name, Type::Text)));
        }
        match word.strip_prefix(".Labels.") {
            Some(key) if !key.is_empty() && !key.contains('.') => {
                self.symbol(word);
                Ok(Some(self.label(key.to_owned())))
            }
            _ if !word.is_empty() => Err(self.unsupported()),
            _ => Ok(self.string().map(|text| (Term::Text(text), Type::Text))),
        }
    }

    /// The key must be a literal, or it could not be checked against the allow-list.
    fn indexed_label(&mut self) -> Result<Typed, String> {
        let key = if self.keyword(".Labels") { self.string() } else { None };
        key.map(|key| self.label(key)).ok_or_else(|| self.unsupported())
    }

    fn label(&mut self, key: String) -> Typed {
        self.keys.push(key.clone());
        (Term::Label(key), Type::Text)
    }

    fn string(&mut self) -> Option<String> {
        let (rest, text) = expression::string.parse_peek(self.rest.trim_start()).ok()?;
        self.rest = rest;
        Some(text)
    }

    fn next_word(&self) -> &'a str {
        let mut words =
            self.rest.trim_start().split(|c: char| !c.is_alphanumeric() && !"._".contains(c));
        words.next().unwrap_or_default()
    }

    fn keyword(&mut self, word: &str) -> bool {
        self.next_word() == word && self.symbol(word)
    }

    fn symbol(&mut self, text: &str) -> bool {
        self.rest.trim_start().strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn unsupported(&self) -> String {
        let next: String = self.rest.trim_start().chars().take(24).collect();
        format!(
            "cannot be evaluated at {next:?}: between {{{{ and }}}} use .Name, index .Labels \
             \"key\", strings, pipes, if, else, end and the functions {}",
            Function::VARIANTS.join(", ")
        )
    }
}

fn is_plain_format(arguments: &[Term]) -> bool {
    let [Term::Text(format), values @ ..] = arguments else { return false };
    let verbs: Vec<_> = format.split('%').skip(1).collect();
    verbs.len() == values.len() && verbs.iter().all(|rest| rest.starts_with(['s', 'v']))
}
