//! What we show, on a terminal and on the page.

pub mod definitions;
pub mod notices;
pub mod page;
pub mod services;
pub mod terminal;
pub mod unserved;
