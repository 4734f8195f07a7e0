//! The entries of `CLOUDMAP_SD_SOURCES`: other stacks' catalogs.

use std::fmt;

use crate::settings::{SettingError, Variable, Variables};

/// Each source adds one call for each of its shards to every poll.
const MAX_SOURCES: usize = 32;

/// Another stack's catalog.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    /// Its namespace's ARN.
    pub arn: String,
    /// The account in that ARN.
    pub account: String,
    /// The Region in that ARN.
    pub region: String,
    /// The id in that ARN.
    pub catalog: String,
    /// The role to read it with.
    pub role: Option<String>,
    /// Whether polls are answered without it while it cannot be read.
    pub is_optional: bool,
}

impl Source {
    /// Reads and checks the variable. The stack's own catalog is skipped, so that several stacks
    /// can share one list.
    pub(crate) fn list(variables: &Variables) -> Result<Vec<Self>, SettingError> {
        let refuse = |rest: String| Variable::Sources.error(rest);
        let entries = variables.list(Variable::Sources);
        let mut sources = Vec::<Self>::new();
        if entries.len() > MAX_SOURCES {
            return Err(refuse(format!(
                "has {} entries: use at most {MAX_SOURCES}",
                entries.len()
            )));
        }
        for entry in entries {
            let source =
                Self::parse(&entry).map_err(|fix| refuse(format!("has {entry:?}: {fix}")))?;
            if sources.iter().any(|it| it.arn == source.arn) {
                return Err(refuse(format!("has {:?} twice: keep one", source.arn)));
            }
            sources.push(source);
        }
        sources.retain(|it| variables.get(Variable::Catalog) != Some(&it.catalog));
        Ok(sources)
    }

    fn parse(entry: &str) -> Result<Self, &'static str> {
        let mut parts = entry.split(';').map(str::trim);
        let arn = parts.next().unwrap_or_default();
        let (region, account, catalog) = split_arn(arn, "servicediscovery", "namespace/")
            .filter(|(region, _, id)| is_word(region) && id.starts_with("ns-") && is_word(id))
            .ok_or("start it with a Cloud Map namespace's ARN, as in its stack's output Source")?;
        let [arn, account, region, catalog] = [arn, account, region, catalog].map(str::to_owned);
        let mut source = Self { arn, account, region, catalog, role: None, is_optional: false };
        for option in parts {
            match option.split_once('=') {
                None if option == "optional" => source.is_optional = true,
                Some(("role", role)) if source.role.is_none() => {
                    split_arn(role, "iam", "role/").ok_or("give role= the ARN of an IAM role")?;
                    source.role = Some(role.to_owned());
                }
                _ => return Err("after the namespace, use only one ;role=<ARN> and ;optional"),
            }
        }
        Ok(source)
    }
}

/// `source <id> in <account>/<region>`.
impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "source {} in {}/{}", self.catalog, self.account, self.region)
    }
}

/// The Region, the account and the name in an ARN of this service and kind.
fn split_arn<'a>(arn: &'a str, service: &str, kind: &str) -> Option<(&'a str, &'a str, &'a str)> {
    let ["arn", _, of, region, account, resource] = Vec::from_iter(arn.split(':'))[..] else {
        return None;
    };
    let name = resource.strip_prefix(kind).filter(|name| !name.is_empty())?;
    let is_account = account.len() == 12 && account.bytes().all(|it| it.is_ascii_digit());
    let is_plain = arn.bytes().all(|it| it.is_ascii_graphic());
    (of == service && is_account && is_plain).then_some((region, account, name))
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-')
}

#[cfg(test)]
mod tests {
    use super::*;

    const ARN: &str = "arn:aws:servicediscovery:eu-west-1:222222222222:namespace/ns-2";
    const SOURCES: &str = "CLOUDMAP_SD_SOURCES";
    const ROLE: &str = "arn:aws:iam::222222222222:role/cloudmap-sd/reader";

    fn list(text: &str) -> Result<Vec<Source>, SettingError> {
        Source::list(&Variables::from_iter([(SOURCES, text), ("CLOUDMAP_SD_CATALOG", "ns-1")]))
    }

    #[test]
    fn options_come_in_any_order_and_the_own_catalog_is_skipped() {
        let own = ARN.replace("ns-2", "ns-1");
        let sources = list(&format!("{own},\n {ARN}; optional ;role={ROLE},")).unwrap();
        let [source] = &sources[..] else { panic!("{sources:?}") };
        assert_eq!((source.role.as_deref(), source.is_optional), (Some(ROLE), true));
        assert_eq!(source.to_string(), "source ns-2 in 222222222222/eu-west-1");
    }

    #[test]
    fn a_malformed_entry_is_named_with_its_fix() {
        for (entry, fix) in [
            ("ns-2".to_owned(), "namespace's ARN"),
            (ARN.replace("222222222222", "2222"), "namespace's ARN"),
            (ARN.replace("eu-west-1", "example.com/"), "namespace's ARN"),
            (format!("{ARN} {ARN}"), "namespace's ARN"),
            (format!("{ARN};role=reader"), "IAM role"),
            (format!("{ARN};optinal"), ";optional"),
            (format!("{ARN};role={ROLE};role={ROLE}"), "only one"),
        ] {
            let error = list(&entry).unwrap_err().to_string();
            assert!(error.starts_with(&format!("{SOURCES} has {entry:?}")), "{error}");
            assert!(error.contains(fix), "{error}");
        }
        assert!(list(&format!("{ARN},{ARN};optional")).unwrap_err().to_string().contains("twice"));
        let many = Vec::from_iter((0..33).map(|n| format!("{ARN}{n}"))).join(",");
        assert!(list(&many).unwrap_err().to_string().contains("at most 32"));
    }
}
