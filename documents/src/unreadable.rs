//! Why a file cannot be read, and where.

use std::io;

use serde::Serialize;

/// Why a file cannot be read.
#[derive(Debug, Serialize)]
pub struct Unreadable {
    /// From 1.
    pub line: Option<usize>,
    /// In characters, from 1.
    column: Option<usize>,
    /// The cause, and the fix.
    pub message: String,
    /// Whether the file is valid, but has nothing that its reader looks for.
    #[serde(skip)]
    pub is_other: bool,
}

impl Unreadable {
    /// An error with no place.
    pub fn new(message: impl Into<String>) -> Self {
        Self { line: None, column: None, message: message.into(), is_other: false }
    }

    /// Marks the file as valid, but as having nothing that its reader looks for.
    #[must_use]
    pub fn about_something_else(self) -> Self {
        Self { is_other: true, ..self }
    }

    pub(super) fn at(self, text: &str, offset: usize) -> Self {
        let lines = || text[..offset].rsplit('\n');
        let column = lines().next().unwrap_or_default().chars().count() + 1;
        self.at_place((lines().count(), column))
    }

    pub(super) fn at_place(self, (line, column): (usize, usize)) -> Self {
        Self { line: Some(line), column: Some(column), ..self }
    }

    /// `file:line:column: message`, which editors and CI systems link.
    pub fn in_file(&self, file: &str) -> String {
        match self.line.zip(self.column) {
            Some((line, column)) => format!("{file}:{line}:{column}: {}", self.message),
            None => format!("{file}: {}", self.message),
        }
    }
}

impl From<io::Error> for Unreadable {
    fn from(error: io::Error) -> Self {
        Self::new(format!("it cannot be read: {error}"))
    }
}
