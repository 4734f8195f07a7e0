//! `check` on a team's repository, where some task definitions are in forms that it cannot read.

use cloudmap_sd_tests::definition;
use serde_json::json;

use crate::shell::Shell;

const KEY: &str = "traefik.http.routers.a.rulee";

/// Each file, and the command that renders it.
fn unrendered() -> [(&'static str, String, &'static str); 5] {
    [
        (
            "compose.yaml",
            format!("services:\n  a:\n    build: .\n    labels: [{KEY}=x]"),
            "ecs-compose-x render",
        ),
        (
            "manifest.yml",
            format!("name: a\ntype: Worker Service\nimage:\n  labels: {{ {KEY}: x }}"),
            "copilot svc package",
        ),
        (
            "service.tf",
            format!("locals {{ labels = {{ \"{KEY}\" = 1 }} }}"),
            "terraform show -json",
        ),
        ("task.json.j2", format!("{{% set key = '{KEY}' %}}"), "jinja2"),
        ("task.jsonnet", format!("{{ dockerLabels: {{ '{KEY}': 'x' }} }}"), "ecspresso render"),
    ]
}

#[tokio::test]
async fn a_file_that_we_do_not_render_is_named_with_the_command_that_does() {
    for (name, text, command) in unrendered() {
        let shell = Shell::offline().await;
        shell.write(name, &text);
        shell.write("sound.json", definition("api", "awsvpc", &json!({})).to_string());
        assert!(shell.run(&format!("check {name}")).await.error().contains(command), "{name}");
        let ran = shell.run("check .").await;
        assert!(ran.status == 2 && ran.stdout.contains("sound.json"), "{ran:?}");
        assert!(ran.stderr.contains(name) && ran.stderr.contains(command), "{ran:?}");

        shell.write(name, text.replace(KEY, "team"));
        assert_eq!(shell.run("check .").await.status, 0, "{name} has none of our labels");
    }
}

#[tokio::test]
async fn a_folder_gives_hidden_definitions_and_pulumis_but_no_copies_and_no_other_platforms() {
    let shell = Shell::offline().await;
    let misspelt = definition("api", "awsvpc", &json!({ "traefik.enable": "true", KEY: "x" }));
    for folder in [".aws", ".terraform"] {
        std::fs::create_dir(shell.folder().join(folder)).unwrap();
        shell.write(&format!("{folder}/task.json"), misspelt.to_string());
    }
    let mut inputs = misspelt;
    inputs["containerDefinitions"] = inputs["containerDefinitions"].to_string().into();
    let resource = json!({ "type": "aws:ecs/taskDefinition:TaskDefinition", "inputs": inputs });
    let resources = json!([{ "type": "pulumi:pulumi:Stack" }, resource]);
    shell.write("export.json", json!({ "deployment": { "resources": resources } }).to_string());
    shell.write("pod.yaml", "kind: Pod\nmetadata: { annotations: { prometheus.io/port: '80' } }");

    let report = shell.run("check . --json").await.json(1);
    let found = report["definitions"].as_array().unwrap().iter();
    let found = found.map(|it| json!([it["file"], it["problems"][0]["label"]]));
    assert_eq!(
        Vec::from_iter(found),
        [json!(["./.aws/task.json", KEY]), json!(["./export.json", KEY])]
    );
}
