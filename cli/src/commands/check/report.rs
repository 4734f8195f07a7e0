//! What `check` found, in each format.

use std::collections::BTreeSet;

use model::{Notice, Warning};
use render::fleet::{Fleet, Service};
use render::{Grouped, Notices};
use serde::Serialize;

use super::annotations;
use crate::input::{Files, Skipped};
use crate::report::definitions::{self, CheckedDefinition};
use crate::report::{Exit, Text, Tone, count, services, terminal};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
    /// Annotations for GitHub Actions
    Github,
}

#[derive(Serialize)]
pub struct Report<'a> {
    pub definitions: Vec<CheckedDefinition<'a>>,
    /// The live services that the files would harm.
    pub others: Vec<Other<'a>>,
    /// The warnings that belong to no service.
    pub warnings: Vec<Warning>,
    pub unreadable: &'a [Skipped],
    /// The files that deploy no task definition.
    pub empty: &'a [String],
    /// The parameters that were not given, each with the value that was assumed.
    pub assumed: Vec<String>,
}

#[derive(Serialize)]
pub struct Other<'a> {
    /// `CLUSTER/SERVICE`.
    pub service: String,
    #[serde(flatten)]
    pub notices: Service<'a>,
}

impl<'a> Report<'a> {
    /// Reports what the files change: the notices of `fleet`, which includes the files, minus those
    /// that the `live` fleet already has.
    pub fn of_change(
        files: &'a Files,
        mut definitions: Vec<CheckedDefinition<'a>>,
        fleet: &'a Fleet,
        live: &Notices,
    ) -> Self {
        let (problems, warnings) =
            (LiveNotices::of(&live.problems), LiveNotices::of(&live.warnings));
        let remove_old = |it: &mut Service| {
            problems.remove_from(&mut it.problems) + warnings.remove_from(&mut it.warnings)
        };
        let mut services = fleet.services();
        for outcome in &mut definitions {
            services.remove(&(outcome.cluster.to_owned(), outcome.name.to_owned()));
            let old = remove_old(&mut outcome.service);
            if old > 0 {
                let note =
                    format!("Not shown: {} that the live service has too.", count(old, "finding"));
                outcome.notes.push(note);
            }
        }
        let others = services.into_iter().filter_map(|((cluster, name), service)| {
            let Service { problems, warnings, .. } = service;
            let mut notices = Service { problems, warnings, ..Service::default() };
            remove_old(&mut notices);
            let has_any = !notices.problems.is_empty() || !notices.warnings.is_empty();
            has_any.then(|| Other { service: format!("{cluster}/{name}"), notices })
        });
        let general = fleet.notices.warnings.distinct().filter(|it| it.service.is_none());
        let mut general = Vec::from_iter(general.cloned());
        warnings.remove_from(&mut general);
        Self {
            definitions,
            others: others.collect(),
            warnings: general,
            unreadable: &files.unreadable,
            empty: &files.empty,
            assumed: Vec::new(),
        }
    }

    pub fn services(&self) -> impl Iterator<Item = &Service<'a>> + Clone {
        self.definitions
            .iter()
            .map(|it| &it.service)
            .chain(self.others.iter().map(|it| &it.notices))
    }

    pub fn exit(&self, is_strict: bool) -> Exit {
        if !self.unreadable.is_empty() {
            return Exit::Failed;
        }
        let has_warning =
            !self.warnings.is_empty() || self.services().any(|it| !it.warnings.is_empty());
        Exit::clean_if(
            !(is_strict && has_warning) && self.services().all(|it| it.problems.is_empty()),
        )
    }

    pub fn print(&self, format: Format) -> std::io::Result<()> {
        if format != Format::Github {
            definitions::print_unreadable(self.unreadable);
        }
        match format {
            Format::Text => self.text().print(),
            Format::Json => terminal::print_json(self),
            Format::Github => annotations::of(self).print(),
        }
    }

    fn text(&self) -> Text {
        let mut text = Text::default();
        self.empty.iter().for_each(|file| text.line(&Self::nothing_in(file)));
        if self.definitions.is_empty() {
            return text;
        }
        self.warnings.iter().for_each(|it| text.row(Tone::Doubtful, "warning", &it.message));
        for version in self.assumed.iter().filter_map(|it| it.strip_prefix("version=")) {
            if self.services().any(|it| !it.routes.is_empty()) {
                text.line(&format!(
                    "The routes assume Traefik {version}: for another, pass --traefik-version."
                ));
            }
        }
        definitions::write(&self.definitions, &mut text);
        for Other { service, notices } in &self.others {
            text.heading(&format!("{service}, which this change affects"));
            services::write(notices, &mut text);
        }
        text.gap();
        text.line(&definitions::totals(self.services(), self.unreadable));
        text
    }

    pub fn nothing_in(file: &str) -> String {
        format!("{file} deploys no task definition, so there is nothing to check in it.")
    }
}

/// The notices of the live fleet.
struct LiveNotices<'a, R>(BTreeSet<&'a Notice<R>>);

impl<'a, R: Copy + Ord> LiveNotices<'a, R> {
    fn of(notices: &'a Grouped<R>) -> Self {
        Self(notices.distinct().collect())
    }

    /// Removes the live fleet's notices from `notices`, and returns how many it removed.
    fn remove_from(&self, notices: &mut Vec<Notice<R>>) -> usize {
        notices.extract_if(.., |it| self.0.contains(&Notice { task: None, ..it.clone() })).count()
    }
}
