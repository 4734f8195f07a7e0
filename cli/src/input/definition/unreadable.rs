//! Why a file cannot be read, and where.

use std::io;

use serde::Serialize;

/// Why a file holds no task definition that we can read.
#[derive(Debug, Serialize)]
pub struct Unreadable {
    line: Option<usize>,
    /// In characters, from 1.
    column: Option<usize>,
    message: String,
}

impl Unreadable {
    pub(super) fn new(message: impl Into<String>) -> Self {
        Self { line: None, column: None, message: message.into() }
    }

    pub(super) fn at(self, text: &str, offset: usize) -> Self {
        let lines = || text[..offset].rsplit('\n');
        let column = lines().next().map(|line| line.chars().count() + 1);
        Self { line: Some(lines().count()), column, ..self }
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
