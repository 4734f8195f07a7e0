//! Warns when tasks in different accounts or Regions have the same address. A consumer can reach
//! only one of them, whichever one it means.

use std::collections::{BTreeMap, HashMap};

use model::{TaskRecord, Warning, WarningReason};

use crate::filter::Selection;

/// One warning for each owner and each source that it shares an address with.
pub(crate) fn warnings(selection: &Selection) -> Vec<Warning> {
    let mut first = HashMap::<_, &TaskRecord>::new();
    let mut warnings = BTreeMap::new();
    for task in selection.revisions.iter().flat_map(|it| it.records()) {
        let Some(address) = task.address() else { continue };
        let earlier = *first.entry(address).or_insert(task);
        if earlier.cluster.arn_prefix() == task.cluster.arn_prefix() {
            continue;
        }
        for (own, other) in [(task, &earlier.cluster), (earlier, &task.cluster)] {
            warnings.entry((own.owner(), other.arn_prefix())).or_insert_with(|| {
                let message = format!(
                    "Its address {address} is also that of a task in {other}, so their networks may \
                     overlap: give each its own consumer, with account= or region= in the URL."
                );
                Warning::new(WarningReason::SharedAddress, message).of_task(own)
            });
        }
    }
    warnings.into_values().collect()
}
