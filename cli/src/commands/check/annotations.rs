//! `--format github`. GitHub's runner obeys commands in any line of a log, so text from users
//! appears only inside our own commands, and is escaped.

use std::fmt::{Display, Write};

use model::Notice;
use model::text::escape;

use super::report::Report;
use crate::input::Named;
use crate::report::{Text, definitions};

#[derive(Default)]
struct Annotations(Text);

pub fn of(report: &Report) -> Text {
    let mut all = Annotations::default();
    for it in report.unreadable {
        all.add("error", "unreadable", Some(&it.file), it.cause.line, &it.cause.message);
    }
    for file in report.empty {
        all.add("notice", "cloudmap-sd", None, None, &Report::nothing_in(file));
    }
    // Another service's notices are tied to a file only if there is one definition. With several,
    // we cannot tell which caused them.
    let only = report.definitions.first().filter(|_| report.definitions.len() == 1);
    let own = report.definitions.iter().map(|it| (&it.service, Some(it.named), true));
    let others = report.others.iter().map(|it| (&it.notices, only.map(|it| it.named), false));
    for (service, named, is_own) in own.chain(others) {
        for problem in &service.problems {
            all.add_notice("error", problem, named, is_own);
        }
        for warning in &service.warnings {
            all.add_notice("warning", warning, named, is_own);
        }
    }
    for warning in &report.warnings {
        all.add_notice("warning", warning, None, false);
    }
    all.0.line(&definitions::totals(report.services(), report.unreadable));
    all.0
}

impl Annotations {
    /// `is_own` says whether the notice is about the definition of `named`.
    fn add_notice<R: Display>(
        &mut self,
        level: &str,
        notice: &Notice<R>,
        named: Option<&Named>,
        is_own: bool,
    ) {
        let label = notice.label.as_ref().filter(|_| is_own);
        let line = named.and_then(|it| it.lines.of(notice.container.as_ref(), label));
        let file = named.map(|it| it.file.as_str());
        self.add(level, &notice.reason.to_string(), file, line, &notice.to_string());
    }

    fn add(
        &mut self,
        level: &str,
        title: &str,
        file: Option<&str>,
        line: Option<usize>,
        message: &str,
    ) {
        let encode = |text: &str| escape(text).replace('%', "%25");
        let mut command = format!("::{level} title={title}");
        if let Some(file) = file {
            let file =
                encode(file.trim_start_matches("./")).replace(':', "%3A").replace(',', "%2C");
            let _ = write!(command, ",file={file}");
            if let Some(line) = line {
                let _ = write!(command, ",line={line}");
            }
        }
        self.0.line(&format!("{command}::{}", encode(message)));
    }
}
