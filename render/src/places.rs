//! The filters `account` and `region`, which choose among catalogs.

/// If a filter is repeated, any one of its values will do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Places {
    /// `account`: ids.
    pub accounts: Vec<String>,
    /// `region`: names.
    pub regions: Vec<String>,
}

impl Places {
    /// Whether `account` passes.
    pub fn keeps_account(&self, account: &str) -> bool {
        self.accounts.is_empty() || self.accounts.iter().any(|it| it == account)
    }

    /// Whether `region` passes.
    pub fn keeps_region(&self, region: &str) -> bool {
        self.regions.is_empty() || self.regions.iter().any(|it| it == region)
    }

    /// The filter values, as `name=value`, that match none of the accounts and Regions in `kept`.
    pub fn unmatched(&self, kept: &[(&str, &str)]) -> Vec<String> {
        let accounts = self.accounts.iter().filter(|it| kept.iter().all(|kept| kept.0 != *it));
        let regions = self.regions.iter().filter(|it| kept.iter().all(|kept| kept.1 != *it));
        let accounts = accounts.map(|it| format!("account={it}"));
        accounts.chain(regions.map(|it| format!("region={it}"))).collect()
    }
}
