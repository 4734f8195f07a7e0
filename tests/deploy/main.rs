//! The real template, deployed to ministack, which runs the release binaries under the template's
//! roles. `make test-deploy` runs it, after `make dist`.
#![cfg(test)]

mod deployed;
mod from_source;
mod image;
mod ministack;
mod release;
mod terraform;
