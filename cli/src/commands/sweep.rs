//! `sweep`: the annotator's own sweep, run here.

use annotator::{Annotator, SweepMode, SweepReport};
use anyhow::bail;
use serde_json::json;
use shared::{Layout, Marker, Store, SweepSummary};

use crate::input::AccountFlags;
use crate::report::{Exit, Text, count, distinct, progress, terminal, write_table};

const EXAMPLES: &str = "\
Examples:
  cloudmap-sd sweep --stack cloudmap-sd --dry-run
  cloudmap-sd sweep --stack cloudmap-sd";

/// Compare Cloud Map with ECS now, and repair each difference
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Sweep {
    /// List what would change, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    account: AccountFlags,
}

impl Sweep {
    pub async fn run(self) -> anyhow::Result<Exit> {
        let (config, variables) = self.account.load().await?;
        let annotator = Annotator::new(&config, &variables)?;
        let mode = if self.dry_run { SweepMode::DryRun } else { SweepMode::Repair };
        if mode == SweepMode::Repair && self.account.stack.is_none() {
            refuse_another_layout(annotator.store()).await?;
        }

        let mut report = annotator.sweep(mode, progress::bar()?).await?;
        report.changes.sort_by(|a, b| (&a.owner, &a.task).cmp(&(&b.owner, &b.task)));
        if self.json {
            let SweepReport { summary, changes, .. } = &report;
            terminal::print_json(
                &json!({ "dry_run": self.dry_run, "summary": summary, "changes": changes }),
            )?;
        } else {
            self.write(&report).print()?;
        }
        if mode == SweepMode::Repair && report.summary.failed > 0 {
            let stored = annotator.store().marker().await?;
            // A first sweep that left out too much has written no marker.
            stored.iter().filter_map(|it| it.coverage.obstacles.first()).for_each(|obstacle| {
                terminal::error(&format!("Polls still get 503. {}", obstacle.message));
            });
        }
        Ok(Exit::clean_if(report.summary.failed == 0))
    }

    fn write(&self, SweepReport { summary, changes, .. }: &SweepReport) -> Text {
        let SweepSummary { listed, recorded, failed, failures, .. } = summary;
        let mut text = Text::default();
        text.line(&format!("{listed} listed, {recorded} recorded, {failed} failed"));
        let outcome = if self.dry_run { "to make (this was a dry run)" } else { "made" };
        text.heading(&format!("{} {outcome}", count(changes.len(), "change")));
        let rows = changes.iter().map(|it| {
            [
                it.action.to_owned(),
                it.owner.clone(),
                it.task.to_string(),
                it.cloud_map_service.to_string(),
            ]
        });
        text.table(["CHANGE", "SERVICE", "TASK", "CLOUD MAP SERVICE"], rows);
        if !failures.is_empty() {
            write_table("problem", distinct(failures), &mut text);
        }
        text
    }
}

/// Refuses to sweep if the variables give another placement or shard count than the records have. A
/// forgotten variable takes its default, and such a sweep would move every record and make the
/// stack answer 503.
async fn refuse_another_layout(store: &Store) -> anyhow::Result<()> {
    let ours = Layout::of(store.settings());
    match store.marker().await? {
        Some(Marker { layout, .. }) if layout != ours => bail!(
            "The records are for the placement {} with {} shards, and the variables say {} with \
             {}: pass --stack NAME, or set CLOUDMAP_SD_PLACEMENT and CLOUDMAP_SD_SHARDS.",
            layout.placement,
            layout.shards,
            ours.placement,
            ours.shards
        ),
        _ => Ok(()),
    }
}
