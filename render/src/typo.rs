//! Which name a typo was meant to be.

/// The most edits that a typo is taken to have.
const NEAR: usize = 2;

/// The candidate that is the fewest edits from `typed`, whatever its letter case, if it is near.
pub(crate) fn nearest<T>(
    typed: &str,
    candidates: impl Iterator<Item = T>,
    name: fn(&T) -> &str,
) -> Option<T> {
    let typed = typed.to_lowercase();
    let measured = candidates
        .filter(|it| name(it).len().abs_diff(typed.len()) <= NEAR)
        .map(|it| (strsim::osa_distance(&typed, &name(&it).to_lowercase()), it));
    // Allow fewer edits for short names, since two edits turn any short word into any other.
    let near = measured.filter(|(distance, it)| *distance <= NEAR.min(name(it).len() / 2));
    near.min_by_key(|(distance, _)| *distance).map(|(_, it)| it)
}
