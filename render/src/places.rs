//! The filters `account` and `region`, which choose among catalogs.

/// Repeats of one are alternatives.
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

    /// Each `name=value` that matches none of these accounts and Regions.
    pub fn unmatched(&self, kept: &[(&str, &str)]) -> Vec<String> {
        let accounts = self.accounts.iter().filter(|it| kept.iter().all(|kept| kept.0 != *it));
        let regions = self.regions.iter().filter(|it| kept.iter().all(|kept| kept.1 != *it));
        let accounts = accounts.map(|it| format!("account={it}"));
        accounts.chain(regions.map(|it| format!("region={it}"))).collect()
    }
}
