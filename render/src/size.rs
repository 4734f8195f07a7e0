//! Cuts oversized services from `/prometheus` and `/traefik`, so that one service cannot make
//! everybody's answer too large to send.

use std::cmp::Reverse;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Mul, Sub};

use model::{Notice, Problem, Reason};

use crate::filter::Replicas;
use crate::notices::Grouped;

/// Lambda's limit on a response, less room for the headers and the JSON around the body.
pub const LAMBDA_BYTES: usize = 6 * 1024 * 1024 - 1024;
const UNCOMPRESSED_BYTES: usize = 32_000_000;

/// A service that takes more than this for each task is oversized. A typical target has 1.4 KiB.
pub(crate) const FAIR_BYTES_PER_TASK: usize = 8 * 1024;

/// How large an answer may be before oversized services are cut.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
pub enum Limit {
    /// For an answer that a Function URL sends as it is.
    #[strum(to_string = "Lambda's 6 MB")]
    Lambda,
    /// For any other answer. It bounds our memory, and the consumer's.
    #[default]
    #[strum(to_string = "32 MB")]
    Uncompressed,
}

impl Limit {
    pub(crate) fn allows(self, size: Size) -> bool {
        match self {
            Self::Lambda => size.in_lambda() <= LAMBDA_BYTES,
            Self::Uncompressed => size.bytes <= UNCOMPRESSED_BYTES,
        }
    }
}

/// The size of some JSON.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Size {
    pub bytes: usize,
    /// The number of quotes and backslashes. Lambda's response holds the body as a JSON string, in
    /// which each of them takes one more byte.
    pub escapes: usize,
}

impl Size {
    pub fn of(json: &[u8]) -> Self {
        let escapes = json.iter().filter(|byte| matches!(byte, b'"' | b'\\')).count();
        Self { bytes: json.len(), escapes }
    }

    pub fn in_lambda(self) -> usize {
        self.bytes + self.escapes
    }
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { bytes: self.bytes + other.bytes, escapes: self.escapes + other.escapes }
    }
}

impl AddAssign for Size {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Mul<usize> for Size {
    type Output = Self;

    fn mul(self, times: usize) -> Self {
        Self { bytes: self.bytes * times, escapes: self.escapes * times }
    }
}

impl Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), Add::add)
    }
}

impl Sub for Size {
    type Output = Self;

    fn sub(self, part: Self) -> Self {
        Self { bytes: self.bytes - part.bytes, escapes: self.escapes - part.escapes }
    }
}

/// A service that takes more than [`FAIR_BYTES_PER_TASK`] for each of its tasks.
pub(crate) struct Oversized {
    pub whole: Size,
    /// Its size after [`Cut::Labels`]. If it has no labels to lose, this equals `whole`.
    pub trimmed: Size,
    pub fair_bytes: usize,
}

/// What an oversized service loses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cut {
    Nothing,
    Labels,
    All,
}

/// What to cut from one answer.
pub(crate) struct Cuts {
    /// One for each oversized service.
    pub by_service: Vec<Cut>,
    /// The limit that they were chosen for.
    pub limit: Limit,
    /// The size of the answer after the cuts.
    pub total: Size,
}

impl Cuts {
    /// `others` is the size of all services that are not oversized. If no cuts can bring the answer
    /// under Lambda's limit, only the 32 MB limit is applied, since the caller will have to split
    /// the answer anyway.
    pub fn choose(others: Size, services: &[Oversized], limit: Limit) -> Self {
        let cuts = Self::under(limit, others, services);
        if limit.allows(cuts.total) {
            cuts
        } else {
            Self::under(Limit::Uncompressed, others, services)
        }
    }

    fn under(limit: Limit, others: Size, services: &[Oversized]) -> Self {
        let total = others + services.iter().map(|it| it.whole).sum();
        let mut cuts = Self { by_service: vec![Cut::Nothing; services.len()], limit, total };
        let mut largest_first = Vec::from_iter(services.iter().enumerate());

        largest_first.sort_by_key(|(_, service)| Reverse(service.whole));
        for &(index, service) in &largest_first {
            if !limit.allows(cuts.total) && service.trimmed < service.whole {
                cuts.set(index, service, Cut::Labels);
            }
        }
        largest_first.sort_by_key(|(_, service)| Reverse(service.trimmed));
        for &(index, service) in &largest_first {
            if !limit.allows(cuts.total) && service.trimmed.bytes > service.fair_bytes {
                cuts.set(index, service, Cut::All);
            }
        }
        // Cutting a whole service may have made room to restore the labels of smaller ones.
        for &(index, service) in largest_first.iter().rev() {
            let restored = || cuts.total - service.trimmed + service.whole;
            if cuts.by_service[index] == Cut::Labels && limit.allows(restored()) {
                cuts.set(index, service, Cut::Nothing);
            }
        }
        cuts
    }

    fn set(&mut self, index: usize, service: &Oversized, cut: Cut) {
        let size_after = |cut| match cut {
            Cut::Nothing => service.whole,
            Cut::Labels => service.trimmed,
            Cut::All => Size::default(),
        };
        self.total = self.total - size_after(self.by_service[index]) + size_after(cut);
        self.by_service[index] = cut;
    }

    /// The problem of a service that was cut from `route`. `outcome` follows the word "so".
    pub fn problem(&self, route: &str, outcome: &str) -> Problem {
        let message = format!(
            "It takes over {} KiB a task in {route}, which would pass {} with it, so {outcome}.",
            FAIR_BYTES_PER_TASK / 1024,
            self.limit
        );
        Problem::new(Reason::ResponseTooLarge, message)
    }
}

/// Reports `notice` for each task of `replicas`.
pub(crate) fn report<R: Copy + Ord>(notice: &Notice<R>, replicas: &Replicas, to: &mut Grouped<R>) {
    to.add(notice.clone().of_task(replicas.first()), replicas.ids());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn megabytes(count: usize) -> Size {
        Size { bytes: count * 1_000_000, escapes: 0 }
    }

    fn cuts(others: usize, services: &[(usize, usize)], limit: Limit) -> Vec<Cut> {
        let services = services.iter().map(|&(whole, trimmed)| Oversized {
            whole: megabytes(whole),
            trimmed: megabytes(trimmed),
            fair_bytes: 1_000_000,
        });
        Cuts::choose(megabytes(others), &Vec::from_iter(services), limit).by_service
    }

    #[test]
    fn labels_go_before_targets_and_the_largest_service_first() {
        use Cut::{All, Labels, Nothing};
        for (others, services, expected) in [
            (1, &[(2, 2), (3, 2)][..], &[Nothing, Nothing][..]),
            (1, &[(2, 1), (5, 2)], &[Nothing, Labels]),
            (1, &[(4, 2), (5, 3)], &[Labels, Labels]),
            (1, &[(4, 2), (9, 8)], &[Nothing, All]),
            // Without its labels the first is a service like any other.
            (4, &[(9, 1), (3, 2)], &[Labels, All]),
            // No cut would help with Lambda's limit, and the other limit still holds.
            (7, &[(9, 9), (40, 40)], &[Nothing, All]),
        ] {
            assert_eq!(cuts(others, services, Limit::Lambda), expected, "{services:?}");
        }
    }

    #[test]
    fn the_size_in_lambda_is_that_of_the_json_inside_a_json_string() {
        let text = String::from_iter((0..0x100_u32).filter_map(char::from_u32));
        let json = serde_json::to_string(&text).unwrap();
        let expected = serde_json::to_string(&json).unwrap().len() - 2;
        assert_eq!(Size::of(json.as_bytes()).in_lambda(), expected);
    }
}
