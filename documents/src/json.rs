//! Explains a JSON syntax error in terms of what the author probably did.

use super::unreadable::Unreadable;

pub const PLACEHOLDER: &str = "this looks like a template's placeholder: render the template first";

pub fn syntax_error(file: &str, error: &serde_json::Error) -> Unreadable {
    // serde_json counts columns in bytes, from 1.
    let above: usize =
        file.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
    let offset = file.floor_char_boundary((above + error.column()).saturating_sub(1));
    let rest = &file[offset..];
    let message = error.to_string();
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| rest.starts_with(prefix));
    let has_preamble = !file.trim_start().starts_with(['{', '[']);
    let bare_message = message.split(" at line ").next().unwrap_or_default();
    let cause = if error.is_eof() {
        "the file ends before its JSON does"
    } else if error.is_data() {
        bare_message
    } else if starts(&["${", "{{", "{%", "%{", "<"])
        || file[..offset].ends_with('{') && starts(&["{"])
    {
        PLACEHOLDER
    } else if file.starts_with(r#"{"@level""#) {
        "this is Terraform's log: give the output of `terraform show -json PLAN`"
    } else if starts(&["//", "/*", "#"]) {
        "JSON has no comments: remove this one"
    } else if has_preamble {
        "the file must start with { or [: remove what surrounds the JSON"
    } else if starts(&["'", "\u{2018}", "\u{2019}", "\u{201c}", "\u{201d}"]) {
        "JSON needs straight double quotes here"
    } else if rest.starts_with(|c: char| !c.is_ascii() && !c.is_alphanumeric()) {
        &format!(
            "JSON allows no U+{:04X} here: remove it",
            rest.chars().next().map_or(0, u32::from)
        )
    } else {
        &format!("this is not JSON: {bare_message}")
    };
    Unreadable::new(cause).at(file, offset)
}
