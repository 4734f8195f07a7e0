//! Task definitions from users' files: the input of `RegisterTaskDefinition`, the output of
//! `DescribeTaskDefinition`, a bare list of containers, CloudFormation and Terraform.

mod caveat;
mod forms;
mod found;
mod reader;

pub use caveat::Caveat;
pub use forms::{Assumptions, read};
pub use found::{Found, Lines};
