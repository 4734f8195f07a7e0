//! Task definitions from users' files: the input of `RegisterTaskDefinition`, the output of
//! `DescribeTaskDefinition`, a bare list of containers, CloudFormation and Terraform.

mod conditions;
mod doubt;
mod forms;
mod found;
mod functions;
mod reader;

pub use doubt::Doubt;
pub use forms::{Assumptions, read};
pub use found::{Found, Lines};
