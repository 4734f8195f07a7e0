//! Which labels and tags are copied to Cloud Map. Labels hold passwords in practice, and anyone
//! who may call `DiscoverInstances` can read what we copy.

use crate::container::{Labels, opts_out_of_traefik};

/// The labels that the product reads. They match in any letter case, so that a near miss is
/// copied and can be reported.
const BUILT_IN: [&str; 4] = ["traefik.", "prometheus.", "prometheus_exporter_", "ecs_prometheus_"];

/// Built-in prefixes that were added later. They are not in the digest, which must keep its value.
/// A sweep adds them to older records, which it recognises by their `composer` number.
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

    /// The labels to copy. A misspelt key of Traefik's is copied without its value, to be reported.
    pub fn labels(&self, all: &Labels) -> Labels {
        let mut labels = keep(all, |key| self.allows_label(key));
        if labels.keys().any(|key| strip_prefix(key, "traefik.").is_some()) {
            for key in all.keys().filter(|key| misspells_traefik(key)) {
                labels.entry(key.clone()).or_default();
            }
        }
        labels
    }

    /// Whether a container with these labels needs a record: it could appear in an answer, or set a
    /// Cloud Map attribute.
    pub fn needs_record(&self, all: &Labels) -> bool {
        if !opts_out_of_traefik(all) {
            return all.keys().any(|key| self.allows_label(key));
        }
        let mut others = all.keys().filter(|key| strip_prefix(key, "traefik.").is_none());
        others.any(|key| Self::default().allows_label(key))
    }

    /// The tags to copy.
    pub fn tags(&self, all: &Labels) -> Labels {
        keep(all, |key| self.allows_tag(key))
    }

    /// Whether a tag with this key is copied.
    pub fn allows_tag(&self, key: &str) -> bool {
        self.tag_prefixes.iter().any(|prefix| key.starts_with(prefix))
    }

    /// Whether any tag is copied. If not, ECS need not be asked for tags.
    pub fn copies_tags(&self) -> bool {
        !self.tag_prefixes.is_empty()
    }

    /// A checksum of the label prefixes. A record stores it, to show whether its labels were chosen
    /// by an older allow-list.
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

/// Whether `key` is like `treafik.http.routers.a.middlewares`. A key that starts with `traefik2.`
/// or `_traefik.` is not: it is for another proxy, or is switched off on purpose.
pub fn misspells_traefik(key: &str) -> bool {
    // What follows an equals sign is a value, and may be a secret.
    if key.contains('=') {
        return false;
    }
    let key = key.to_ascii_lowercase();
    let mut segments = key.split('.');
    let root = segments.next().unwrap_or_default();
    matches!(segments.next(), Some("http" | "tcp" | "udp"))
        && !root.contains("traefik")
        && strsim::osa_distance(root, "traefik") <= 2
}

/// What follows `prefix` in a label's key, whatever its letter case.
pub fn strip_prefix<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}
