//! Which labels and tags are copied to Cloud Map. Labels hold passwords in practice, and anyone
//! who may call `DiscoverInstances` can read what we copy.

use crate::container::Labels;

/// The labels that the product reads. They match in any letter case, so that a near miss is
/// copied and can be reported.
const BUILT_IN: [&str; 4] = ["traefik.", "prometheus.", "prometheus_exporter_", "ecs_prometheus_"];

/// Built-in prefixes that are no part of the digest, which must keep its value. A sweep brings
/// them to older records, which it knows by their composer.
const BUILT_IN_SINCE_COMPOSER_1: [&str; 1] = ["prometheus_dynamic_export"];

/// The prefix of labels that become plain Cloud Map attributes.
pub(crate) const ATTRIBUTE_PREFIX: &str = "cloudmap.";

/// Key prefixes to copy.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AllowList {
    /// What `CLOUDMAP_SD_LABEL_PREFIXES` adds to the built-in label prefixes.
    pub label_prefixes: Vec<String>,
    /// `CLOUDMAP_SD_TAG_PREFIXES`. No tag is copied by default.
    pub tag_prefixes: Vec<String>,
}

impl AllowList {
    /// Whether a label with this key is copied.
    pub fn allows_label(&self, key: &str) -> bool {
        let built_in = |prefix| strip_prefix(key, prefix).is_some();
        BUILT_IN.into_iter().chain(BUILT_IN_SINCE_COMPOSER_1).any(built_in)
            || key.starts_with(ATTRIBUTE_PREFIX)
            || self.label_prefixes.iter().any(|prefix| key.starts_with(prefix))
    }

    /// The labels to copy.
    pub fn labels(&self, all: &Labels) -> Labels {
        keep(all, |key| self.allows_label(key))
    }

    /// The tags to copy.
    pub fn tags(&self, all: &Labels) -> Labels {
        keep(all, |key| self.tag_prefixes.iter().any(|prefix| key.starts_with(prefix)))
    }

    /// Changes when the choice of labels may, so that a record shows whether it is out of date.
    pub fn digest(&self) -> u32 {
        let added = self.label_prefixes.iter().map(String::as_str);
        let prefixes: Vec<_> =
            BUILT_IN.into_iter().chain([ATTRIBUTE_PREFIX]).chain(added).collect();
        crc32fast::hash(prefixes.join(",").as_bytes())
    }
}

fn keep(all: &Labels, allowed: impl Fn(&str) -> bool) -> Labels {
    all.iter().filter(|(key, _)| allowed(key)).map(|(k, v)| (k.clone(), v.clone())).collect()
}

/// What follows `prefix` in a label's key, whatever its letter case.
pub fn strip_prefix<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}
