//! The archive of `make dist`, with the SAM CLI and no Rust.

use cloudmap_sd_tests::project_root;
use simulator::Interference;

use crate::deployed::Deployed;
use crate::ministack::unpack;

#[tokio::test]
async fn the_release_deploys_and_can_go_off_the_internet() {
    let mut stack = Deployed::prepare().await;
    unpack("stack-x86_64", &stack.account.folder()).await;
    stack.outputs = stack.account.deploy(&["--guided"]).await;
    stack.await_tasks(&stack.tasks).await;

    let other = stack.account.sam(&["deploy", "--parameter-overrides", "Architecture=arm64"]).await;
    assert!(other.unwrap_err().contains("Architecture"));

    let token = stack.token("TraefikSecret").await;
    // The emulator's change sets overlook conditions, so a property must change too.
    let parameters = ["--parameter-overrides", "FunctionUrl=disabled", "LogRetentionDays=7"];
    let outputs = stack.account.deploy(&parameters).await;
    assert_eq!(
        (outputs.get("TraefikUrl"), &outputs["TraefikSecret"]),
        (None, &stack.outputs["TraefikSecret"])
    );
    assert_eq!(stack.status_of("TraefikUrl", &token).await, 404);
}

#[tokio::test]
async fn a_stack_of_the_last_release_keeps_its_url_tokens_and_records() {
    // Traefik keeps the URL of the last release's snippet.
    let mut stack = Deployed { traefik_query: "", ..Deployed::prepare().await };
    let (built, folder) = (project_root().join("target/compat/bin"), stack.account.folder());
    let mut template = std::fs::read_to_string(built.join("template.yaml")).unwrap();
    for function in ["annotator", "discovery"] {
        std::fs::create_dir(folder.join(function)).unwrap();
        std::fs::copy(built.join(function), folder.join(function).join("bootstrap")).unwrap();
        // As `sam build` would.
        let code = format!("{{ Binary: {function} }}\n    Properties:\n      CodeUri: ");
        template = template.replace(&format!("{code}."), &format!("{code}{function}"));
    }
    std::fs::write(folder.join("template.yaml"), template).unwrap();
    stack.outputs = stack.account.deploy(&["--guided"]).await;
    stack.await_tasks(&stack.tasks).await;
    let tokens =
        async |it: &Deployed| [it.token("PrometheusSecret").await, it.token("TraefikSecret").await];
    let old_tokens = tokens(&stack).await;

    // So that no sweep can make the records anew.
    stack.ecs.interfere(|_| Some(Interference::Fail("ServerException")));
    unpack("stack-x86_64", &folder).await;
    let parameters = r#"TraefikParameters="version=3.7&cluster=shop""#;
    let mut expected = stack.outputs.clone();
    expected.insert("Version".to_owned(), env!("CARGO_PKG_VERSION").to_owned());
    stack.outputs = stack.account.deploy(&["--parameter-overrides", parameters]).await;
    assert_eq!((&stack.outputs, tokens(&stack).await), (&expected, old_tokens.clone()));
    stack.await_tasks(&stack.tasks).await;
    let status = stack.account.get(&stack.outputs["StatusUrl"], &old_tokens[0]).await.json();
    assert!(status["assumed"].is_array(), "the old function still answers: {status}");
}
