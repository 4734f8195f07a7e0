//! Task definitions from users' files: the input of `RegisterTaskDefinition`, the output of
//! `DescribeTaskDefinition`, a bare list of containers, CloudFormation and Terraform.

mod doubt;
mod forms;
mod functions;
mod reader;

pub use doubt::Doubt;
pub use forms::{Assumptions, read};
pub use reader::Found;
