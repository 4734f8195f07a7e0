//! All that the command prints. Labels and names are other people's text, so every line passes
//! through [`escape`] before it gets its colour.

use std::fmt::Write as _;
use std::io::{self, Write as _};

use anstyle::{AnsiColor, Style};
use comfy_table::presets::NOTHING;
use comfy_table::{ColumnConstraint, ContentArrangement, Table};
use model::text::{escape, escape_json};
use serde::Serialize;

/// What a row's keyword means for the reader.
#[derive(Clone, Copy)]
pub enum Tone {
    Good,
    Doubtful,
    Bad,
    Plain,
}

impl Tone {
    fn style(self) -> Style {
        match self {
            Self::Good => AnsiColor::Green.on_default(),
            Self::Doubtful => AnsiColor::Yellow.on_default(),
            Self::Bad => AnsiColor::Red.on_default().bold(),
            Self::Plain => Style::new().dimmed(),
        }
    }
}

/// Lines for standard output.
#[derive(Default)]
pub struct Text(String);

impl Text {
    /// A bold line, after an empty one.
    pub fn heading(&mut self, text: &str) {
        let bold = Style::new().bold();
        self.gap();
        let _ = writeln!(self.0, "{bold}{}{bold:#}", escape(text));
    }

    /// An indented line that starts with a keyword.
    pub fn row(&mut self, tone: Tone, keyword: &str, text: &str) {
        let style = tone.style();
        let _ = writeln!(self.0, "  {style}{keyword:8}{style:#} {}", escape(text));
    }

    pub fn line(&mut self, text: &str) {
        let _ = writeln!(self.0, "{}", escape(text));
    }

    /// An empty line, unless it would be the first.
    pub fn gap(&mut self) {
        if !self.0.is_empty() {
            self.0.push('\n');
        }
    }

    /// Columns under a header, or nothing if there are no rows. On a terminal the last one wraps.
    pub fn table<const N: usize>(
        &mut self,
        header: [&str; N],
        rows: impl Iterator<Item = [String; N]>,
    ) {
        let mut table = Table::new();
        table.load_preset(NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
        table.set_header(header).add_rows(rows.map(|row| row.map(|cell| escape(&cell))));
        for (column, number) in table.column_iter_mut().zip(1..) {
            column.set_padding((2, 0));
            if number < N {
                column.set_constraint(ColumnConstraint::ContentWidth);
            }
        }
        if !table.is_empty() {
            let _ = writeln!(self.0, "{}", table.trim_fmt());
        }
    }

    pub fn print(&self) -> io::Result<()> {
        print(self.0.as_bytes())
    }
}

/// Prints with colour on a terminal, and without it elsewhere.
pub fn print(bytes: &[u8]) -> io::Result<()> {
    match anstream::stdout().write_all(bytes) {
        // `| head` has seen enough.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Prints a document.
pub fn print_json(document: &impl Serialize) -> io::Result<()> {
    let json = escape_json(&serde_json::to_string_pretty(document)?) + "\n";
    print(json.as_bytes())
}

/// Prints one line to standard error.
pub fn error(message: &str) {
    let style = Tone::Bad.style();
    let _ = writeln!(anstream::stderr(), "{style}error:{style:#} {}", escape(message));
}

/// `1 task`, `2 tasks`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// How a command ended. The numbers are its exit status.
#[derive(Clone, Copy)]
pub enum Exit {
    Clean = 0,
    Problems = 1,
    Failed = 2,
}

impl Exit {
    pub fn clean_if(is_clean: bool) -> Self {
        if is_clean { Self::Clean } else { Self::Problems }
    }
}
