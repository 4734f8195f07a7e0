//! AWS's list prices in us-east-1, in dollars and without the free tier. The command's estimates
//! and the benchmark both use them.

/// One Cloud Map instance for a month.
pub const INSTANCE_MONTH: f64 = 0.10;
/// One call of `DiscoverInstances`.
pub const DISCOVERY_CALL: f64 = 1.0 / 1e6;
/// One invocation of a function.
pub const LAMBDA_REQUEST: f64 = 0.20 / 1e6;
/// A second of a function with 1 GB, on x86_64.
pub const LAMBDA_GB_SECOND: f64 = 0.000_016_666_7;
/// One call of SQS.
pub const SQS_REQUEST: f64 = 0.40 / 1e6;
/// A gigabyte that is sent to the internet.
pub const GB_OUT: f64 = 0.09;

/// The hours of a month of 30 days.
pub const HOURS: f64 = 720.0;

/// How Cloud Map may bill an instance that lives for less than a month. AWS does not say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Proration {
    /// Each hour that it has begun.
    #[strum(to_string = "by the hour")]
    Hour,
    /// Each day that it has begun.
    #[strum(to_string = "by the day")]
    Day,
    /// The whole month.
    #[strum(to_string = "not at all")]
    None,
}

impl Proration {
    /// From the cheapest to the dearest.
    pub const ALL: [Self; 3] = [Self::Hour, Self::Day, Self::None];

    /// What one replaced task adds to the bill. The task and its replacement are both billed for
    /// the period in which the replacement happens.
    pub fn replaced_task(self) -> f64 {
        let hours = match self {
            Self::Hour => 1.0,
            Self::Day => 24.0,
            Self::None => HOURS,
        };
        INSTANCE_MONTH * hours / HOURS
    }

    /// What replacing this many tasks each day adds to a month's bill.
    pub fn month_of_churn(self, tasks_a_day: f64) -> f64 {
        self.replaced_task() * tasks_a_day * HOURS / 24.0
    }
}
