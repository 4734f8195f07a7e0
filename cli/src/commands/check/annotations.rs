//! `--format github`. GitHub's runner obeys commands in any line of a log, so users' text stands only
//! in the escaped parts of our own.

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
    // Of several files, any may be what harms another service.
    let only = report.definitions.first().filter(|_| report.definitions.len() == 1);
    let own = report.definitions.iter().map(|it| (&it.service, Some(it.named), true));
    let others = report.others.iter().map(|it| (&it.notices, only.map(|it| it.named), false));
    for (service, named, is_own) in own.chain(others) {
        service.problems.iter().for_each(|it| all.add_notice("error", it, named, is_own));
        service.warnings.iter().for_each(|it| all.add_notice("warning", it, named, is_own));
    }
    report.warnings.iter().for_each(|it| all.add_notice("warning", it, None, false));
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
            command.extend(line.map(|line| format!(",line={line}")));
        }
        self.0.line(&format!("{command}::{}", encode(message)));
    }
}
