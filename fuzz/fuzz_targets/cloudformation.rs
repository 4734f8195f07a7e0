//! Any template's functions and conditions are worked out quickly, and a value that has no unknown
//! part comes out the same each time.

#![no_main]

use documents::{Document, Template};

libfuzzer_sys::fuzz_target!(|input: &str| {
    let Ok(document) = Document::parse(input.to_owned()) else { return };
    let Ok(top) = document.root().object("") else { return };
    let template = Template::new(&top, &[("Given".to_owned(), "a,b".to_owned())]);
    for condition in top.object("Conditions").0.keys() {
        assert_eq!(template.holds(condition), template.holds(condition));
    }
    for value in top.object("Values").0.into_values() {
        let first = template.known(template.decide(value));
        let again = template.known(value);
        assert!(first == again || template.check_total(value).is_err());
    }
});
