//! Any bytes give an error or a document, all of whose values can be read and know their place.

#![no_main]

use documents::{Document, Node, source};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(text) = source::read(input) else { return };
    let lines = text.lines().count() + 1;
    match Document::parse(text) {
        Ok(document) => visit(document.root(), lines, &mut 1000),
        Err(error) => assert!(!error.message.is_empty()),
    }
});

/// Aliases can make a small file large, so it visits only `budget` values.
fn visit(node: Node, lines: usize, budget: &mut usize) {
    let Some(left) = budget.checked_sub(1) else { return };
    *budget = left;
    assert!((1..=lines).contains(&node.line()));
    assert_eq!(node.error("").line, Some(node.line()));
    if node.is_text() {
        node.text("").unwrap();
    } else if node.is_list() {
        node.list("").unwrap().into_iter().for_each(|item| visit(item, lines, budget));
    } else if let Ok(object) = node.object("") {
        object.0.into_values().for_each(|member| visit(member, lines, budget));
    }
}
