//! The manual names all that the template has.

use crate::read;
use crate::template::Template;

#[test]
fn every_parameter_and_output_is_documented() {
    let (template, manual) = (Template::with(&[]), read("docs/reference/parameters.md"));
    let first_cells: String =
        manual.lines().filter_map(|row| row.strip_prefix("| ")?.split('|').next()).collect();
    for name in template.section("Parameters").keys().chain(template.section("Outputs").keys()) {
        assert!(
            first_cells.contains(&format!("`{name}`")),
            "docs/reference/parameters.md has no row for {name}"
        );
    }
}

#[test]
fn every_alarm_points_to_a_section_of_its_own() {
    let (template, manual) = (Template::with(&[]), read("docs/operate/alarms.md"));
    let mut sections: Vec<_> = manual.lines().filter_map(|line| line.strip_prefix("## ")).collect();
    sections.retain(|title| title.ends_with("Alarm"));
    sections.sort_unstable();
    assert_eq!(template.ids("AWS::CloudWatch::Alarm"), sections);
    for id in sections {
        let description = template.properties(id)["AlarmDescription"].to_string();
        assert!(
            description.contains(&format!("See {id} in docs/operate/alarms.md")),
            "{description}"
        );
    }
}
