//! The commands of the guides, in their order, print what the guides show.

use std::process::Command;

use cloudmap_sd_tests::{Stack, binary, project_root, tool};
use regex::Regex;
use shared::settings::{PlacementKind, Variable};
use simulator::{Simulator, TaskSpec};

use crate::account::describe_as;
use crate::live_check::{routed, start};
use crate::shell::Shell;

async fn deploy(aws: &Simulator, parameters: &str) {
    let settings = [(Variable::TraefikParameters, parameters)];
    let stack = Stack::deploy(aws.clone(), PlacementKind::Catalog, &settings);
    stack.sweep().await;
    describe_as("cloudmap-sd", &stack, &[]);
}

/// The exit status and the output of a line of the guide.
async fn run(shell: &Shell, line: &str) -> (Option<i32>, String) {
    let line = line.replacen("cloudmap-sd", "\"$0\"", 1);
    let mut command = tokio::process::Command::new("/bin/sh");
    command.args(["-c", &line]).arg(binary("cloudmap-sd")).current_dir(shell.folder());
    command.env_clear().env("PATH", "/usr/bin:/bin").envs(&shell.variables);
    let output = command.output().await.expect("a shell");
    (
        output.status.code(),
        String::from_utf8([output.stdout, output.stderr].concat()).expect("UTF-8"),
    )
}

/// The language and the text of each code block of a page.
fn blocks(page: &str) -> Vec<(String, String)> {
    let page = std::fs::read_to_string(project_root().join(page)).expect("the page");
    let block = Regex::new(r"(?s)```(\w+)\n(.*?)```").expect("a pattern");
    let found = block.captures_iter(&page).map(|block| (block[1].to_owned(), block[2].to_owned()));
    let found = Vec::from_iter(found);
    assert!(!found.is_empty());
    found
}

/// `block` is a command after `$ `, and then some lines of its output.
async fn assert_prints(shell: &Shell, block: &str) {
    let block = block.strip_prefix("$ ").expect("a prompt");
    let (line, shown) = block.split_once('\n').expect("some output");
    let (_, output) = run(shell, line).await;
    assert!(output.contains(shown), "{line}\n{output}");
}

#[tokio::test]
async fn the_service_that_the_guide_labels_is_scraped_and_routed() {
    let aws = Simulator::default();
    let shell = Shell::new(&aws).await;
    for (language, text) in &blocks("docs/guide/label-a-service.md") {
        if language == "json" {
            shell.write("task-definition.json", text);
            let task = TaskSpec { ipv4: Some([127, 0, 0, 1].into()), ..TaskSpec::default() };
            start(&aws, "api", serde_json::from_str(text).unwrap(), task);
            deploy(&aws, "version=3.7&cluster=prod").await;
        } else {
            assert_prints(&shell, text).await;
        }
    }
}

#[tokio::test]
async fn the_guide_for_teams_reserves_a_host_and_its_workflow_stops_a_bad_change() {
    let aws = Simulator::default();
    for (number, name, lines) in [
        (1, "payments", "routers.pay.rule=Host(`pay.example.com`)"),
        (2, "blog", "routers.blog.rule=Host(`blog.example.com`) || Host(`pay.example.com`)"),
        (3, "shop-web", "routers.shop.rule=Host(`www.shop.example.com`)"),
        (4, "auth", "middlewares.auth.basicauth.users=ann:x"),
    ] {
        let task = TaskSpec { ipv4: Some([127, 0, 0, number].into()), ..TaskSpec::default() };
        start(&aws, name, routed(name, lines), task);
    }
    deploy(&aws, "version=3.7&cluster=prod").await;
    let shell = Shell::new(&aws).await;
    std::fs::create_dir(shell.folder().join(".aws")).unwrap();
    let propose = |host: &str| {
        let file = routed("shop-web", &format!("routers.shop.rule=Host(`{host}`)"));
        shell.write(".aws/task-definition.json", file.to_string());
    };
    propose("pay.example.com");

    for (language, text) in &blocks("docs/guide/many-teams.md") {
        match language.as_str() {
            "console" => assert_prints(&shell, text).await,
            "sh" => {
                let (_, value) = text.split_once("'TraefikParameters=\"").unwrap();
                deploy(&aws, value.split('"').next().unwrap()).await;
            }
            _ => {
                shell.write("labels.yml", text);
                let mut linter = Command::new(tool("actionlint"));
                assert!(linter.arg(shell.folder().join("labels.yml")).status().unwrap().success());
                assert!(text.contains(concat!("download v", env!("CARGO_PKG_VERSION"))));
                let (_, line) = text.rsplit_once("- run: ").unwrap();
                let (status, output) = run(&shell, line).await;
                let annotation =
                    "::error title=host_not_allowed,file=.aws/task-definition.json,line=1::";
                assert!(status == Some(1) && output.starts_with(annotation), "{output}");
                propose("new.shop.example.com");
                assert_eq!(run(&shell, line).await.0, Some(0));
            }
        }
    }
}
