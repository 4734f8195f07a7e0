//! A progress bar. It draws on standard error, and only if that is a terminal.

use std::time::Duration;

use annotator::SweepProgress;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// The bar is shown until the function is dropped.
pub fn bar() -> anyhow::Result<impl Fn(SweepProgress)> {
    let style = ProgressStyle::with_template("{bar:40} {pos}/{len} tasks, {elapsed}")?;
    let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(250));
    Ok(move |SweepProgress { done, total }| {
        // A bar of no tasks would be drawn full.
        if total > 0 {
            bar.set_length(total.into());
            bar.set_position(done.into());
        }
    })
}
