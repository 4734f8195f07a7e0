//! Files that are small and expand, or are large and hold little. `ulimit` bounds the memory.

use std::fs::File;

use cloudmap_sd_tests::definition;
use serde_json::{Value, json};

use crate::shell::Shell;

/// Runs the command with 256 MiB for its data. Returns its exit status and its errors.
async fn run_bounded(shell: &Shell, arguments: &str) -> (Option<i32>, String) {
    let inner = shell.command(arguments);
    let mut command = tokio::process::Command::new("/bin/sh");
    command.args(["-c", r#"ulimit -d 262144 && exec "$0" "$@""#]);
    command.arg(inner.get_program()).args(inner.get_args()).current_dir(shell.folder());
    let output = command.env_clear().envs(&shell.variables).output().await.expect("it runs");
    (output.status.code(), String::from_utf8_lossy(&output.stderr).into_owned())
}

fn template(parameter: &str, definitions: impl Iterator<Item = Value>) -> String {
    let resources = definitions.enumerate().map(|(index, labels)| {
        let properties = definition("api", "awsvpc", &labels);
        (
            format!("R{index}"),
            json!({ "Type": "AWS::ECS::TaskDefinition", "Properties": properties }),
        )
    });
    json!({
        "Parameters": { "P": { "Type": "String", "Default": parameter } },
        "Mappings": { "M": { "a": { "b": parameter } } },
        "Resources": resources.collect::<Value>(),
    })
    .to_string()
}

#[tokio::test]
async fn functions_that_repeat_a_long_value_are_refused() {
    let shell = Shell::offline().await;
    let labels =
        |count, value: &Value| (0..count).map(|n| (format!("k{n}"), value.clone())).collect();
    let (reference, mapped) = (json!({ "Ref": "P" }), json!({ "Fn::FindInMap": ["M", "a", "b"] }));
    for (bytes, definitions, each) in [
        (900_000, 1, labels(5000, &reference)),
        (900_000, 1, labels(5000, &mapped)),
        (60_000, 8000, labels(1, &reference)),
    ] {
        shell.write("t.json", template(&"a".repeat(bytes), std::iter::repeat_n(each, definitions)));
        let (status, errors) = run_bounded(&shell, "check t.json").await;
        assert!(status == Some(2) && errors.contains("over 31 MiB"), "{status:?} {errors}");
    }
}

#[tokio::test]
async fn millions_of_small_values_are_refused_by_check_and_by_diff() {
    let shell = Shell::offline().await;
    let list = |count| format!("[{}]", vec![r#"{"a":1}"#; count].join(","));
    shell.write("flat.json", list(5_250_000));
    shell.write("nested.json", format!("[{}]", vec![list(1000); 500].join(",")));
    for (arguments, phrase) in [
        ("check flat.json", "over 100,000 items"),
        ("check nested.json", "over 1 MiB"),
        ("diff --traefik flat.json", "far more values"),
        ("diff --prometheus nested.json", "far more values"),
    ] {
        let (status, errors) = run_bounded(&shell, arguments).await;
        assert!(status == Some(2) && errors.contains(phrase), "{arguments}: {status:?} {errors}");
    }
}

#[tokio::test]
async fn a_huge_file_in_a_folder_is_passed_over_unless_it_is_about_task_definitions() {
    let shell = Shell::offline().await;
    shell.write("api.json", definition("api", "awsvpc", &json!({})).to_string());
    for (start, expected) in [("[1, 2", 0), (r#"{"containerDefinitions": ["#, 2)] {
        shell.write("huge.json", start);
        let file = File::options().write(true).open(shell.folder().join("huge.json")).unwrap();
        file.set_len(1 << 30).unwrap();
        let (status, errors) = run_bounded(&shell, "check .").await;
        assert_eq!(status, Some(expected), "{errors}");
        assert_eq!(errors.contains("larger than 128 MiB"), expected == 2, "{errors}");
    }
}
