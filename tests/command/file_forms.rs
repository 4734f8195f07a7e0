//! A definition as editors, shells and other tools save it gives the clean result, or a message
//! that names the cause.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::shell::Shell;

const CLEAN: &str = r#"{
  "family": "api",
  "networkMode": "awsvpc",
  "containerDefinitions": [
    {
      "name": "app",
      "portMappings": [{ "name": "http", "containerPort": 8080 }],
      "dockerLabels": {
        "prometheus.io/scrape": "true",
        "prometheus.io/port": "8080",
        "prometheus.labels.team": "Café 東京 🛒"
      }
    }
  ]
}
"#;

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

/// A few lines that expand to gigabytes.
fn aliases() -> String {
    let line = |n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9));
    format!("a0: &a0 x\n{}", String::from_iter((1..12).map(line)))
}

fn doubling() -> String {
    let double = |inner, _| json!({ "Fn::Sub": ["${a}${a}", { "a": inner }] });
    (0..35).fold(json!("x"), double).to_string()
}

fn capitalised() -> String {
    let keys =
        "family networkMode containerDefinitions name portMappings containerPort dockerLabels";
    keys.split(' ').fold(CLEAN.to_owned(), |text, key| {
        text.replace(
            &format!("\"{key}\""),
            &format!("\"{}{}\"", key[..1].to_uppercase(), &key[1..]),
        )
    })
}

#[tokio::test]
async fn ordinary_variants_give_the_clean_result() {
    let (marked, windows) = (format!("\u{feff}{CLEAN}"), CLEAN.replace('\n', "\r\n"));
    let resource =
        format!(r#"{{"Type": "AWS::ECS::TaskDefinition", "Properties": {}}}"#, capitalised());
    let variants: [(&str, Vec<u8>); _] = [
        ("as it is", CLEAN.into()),
        ("a byte order mark", marked.clone().into()),
        ("CRLF", windows.clone().into()),
        ("CR", CLEAN.replace('\n', "\r").into()),
        ("PowerShell's >", utf16(&format!("\u{feff}{windows}"), u16::to_le_bytes)),
        ("UTF-16BE", utf16(&marked, u16::to_be_bytes)),
        ("one line", CLEAN.parse::<Value>().unwrap().to_string().into()),
        ("tabs and empty lines", format!("\n\n{}\n ", CLEAN.replace("  ", "\t")).into()),
        ("escaped accents", CLEAN.replace('é', r"\u00e9").replace('🛒', r"\ud83d\uded2").into()),
        ("bare values", CLEAN.replace(r#""true""#, "true").replace(r#""8080""#, "8080").into()),
        ("a quoted port", CLEAN.replace(": 8080", r#": "8080""#).into()),
        ("nulls", CLEAN.replace(r#""app","#, r#""app", "healthCheck": null,"#).into()),
        ("snake case", CLEAN.replace("dockerLabels", "docker_labels").into()),
        ("described", format!(r#"{{"taskDefinition": {CLEAN}, "tags": []}}"#).into()),
        ("capitalised keys", capitalised().into()),
        ("a resource", resource.clone().into()),
        (
            "a template",
            format!(r#"{{"Resources": {{"A": {{"Type": "B"}}, "C": {resource}}}}}"#).into(),
        ),
    ];
    let shell = Shell::offline().await;
    let expected = json!([{
        "container": "app",
        "url": "http://192.0.2.1:8080/metrics",
        "interval": null,
        "labels": { "team": "Café 東京 🛒" },
    }]);
    for (variant, bytes) in variants {
        let ran = shell.pipe(&bytes, "check --json").await;
        assert_eq!(ran.status, 0, "{variant}: {ran:?}");
        assert_eq!(ran.json(0)["definitions"][0]["targets"], expected, "{variant}");
    }
}

#[tokio::test]
async fn a_bare_list_is_in_bridge_mode_and_named_after_its_file() {
    let shell = Shell::offline().await;
    shell.write("my api.json", CLEAN.parse::<Value>().unwrap()["containerDefinitions"].to_string());
    let output = shell.command("check").arg("my api.json").output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(text.starts_with("my api.json: my-api (bridge)\n"), "{text}");
    assert!(text.contains("http://192.0.2.1:32768/metrics"), "{text}");
}

#[tokio::test]
async fn what_cannot_be_read_is_named_with_its_line_and_column() {
    let with = |old, new| CLEAN.replace(old, new).into_bytes();
    let latin_1 = CLEAN.chars().map(|c| u8::try_from(c).unwrap_or(b'?')).collect();
    let port_label = r#""8080""#;
    let inputs: [(&str, Vec<u8>); _] = [
        ("empty", b" \n".into()),
        ("cut", CLEAN[..60].into()),
        ("latin-1", latin_1),
        ("utf-32", CLEAN.chars().flat_map(|c| u32::from(c).to_le_bytes()).collect()),
        ("utf-16le-unmarked", utf16(CLEAN, u16::to_le_bytes)),
        ("utf-16be-unmarked", utf16(CLEAN, u16::to_be_bytes)),
        ("trailing-comma", with("🛒\"", "🛒\",")),
        ("column-after-accents", with("🛒\"", "🛒\" x")),
        ("comment", with("\"awsvpc\",", "\"awsvpc\", // Fargate")),
        ("curly-quotes", with("\"app\"", "“app”")),
        ("no-break-space", with(": \"api\"", ":\u{a0}\"api\"")),
        ("terraform", with(": 8080", ": ${port}")),
        ("jinja", with(": 8080", ": {{ port }}")),
        ("yaml-tab", b"family: api\ncontainerDefinitions:\n\t- name: app\n".into()),
        ("yaml-indent", b"containerDefinitions:\n  - name: app\n   image: a\n".into()),
        ("yaml-no-break", "containerDefinitions:\n- name: a\n\u{a0} dockerLabels: {}".into()),
        ("yaml-jinja", b"containerDefinitions:\n- name: {{ name }}\n".into()),
        ("yaml-twice", b"family: a\n---\nfamily: b\n".into()),
        ("yaml-comment", b"# nothing\n".into()),
        (
            "yaml-port",
            b"containerDefinitions:\n- name: a\n  portMappings:\n  - containerPort: x".into(),
        ),
        ("yaml-deep", format!("a: {}", "[".repeat(100)).into()),
        ("yaml-aliases", aliases().into()),
        ("prose", b"Dear team".into()),
        ("binary-plan", b"PK\x03\x04".into()),
        ("plan-log", b"{\"@level\":\"info\"}\n{\"@level\":\"info\"}".into()),
        ("many", Value::from_iter((0..200).map(|n| json!({ "name": n }))).to_string().into()),
        ("markdown", format!("```json\n{CLEAN}```").into()),
        ("two-documents", CLEAN.repeat(2).into()),
        ("deep", "[".repeat(100_000).into()),
        ("other-json", br#"{"name": "app"}"#.into()),
        ("other-template", br#"{"Resources": {}}"#.into()),
        ("no-containers", b"[]".into()),
        ("no-name", with("\"name\": \"app\",", "")),
        ("one-name-twice", br#"[{"name": "a"}, {"name": "a"}]"#.into()),
        ("compose-labels", br#"[{"name": "a", "dockerLabels": ["a=b"]}]"#.into()),
        ("function", with(port_label, r#"{ "Fn::Join": ["a"] }"#)),
        ("long-function", with(port_label, &doubling())),
        ("fraction", with(port_label, "1.10")),
        ("null-label", with(port_label, "null")),
        ("port", with(": 8080", ": 80800")),
        ("mode", with("awsvpc", "fargate")),
    ];
    let (shell, mut messages) = (Shell::offline().await, Vec::new());
    for (name, bytes) in inputs {
        shell.write(name, bytes);
        messages.push(shell.run(&format!("check {name}")).await.error().to_owned());
    }
    insta::assert_snapshot!("unreadable", messages.join("\n"));
}

#[tokio::test]
async fn an_input_over_128_mib_is_refused_before_it_ends() {
    let shell = Shell::offline().await;
    let file = std::fs::File::create(shell.folder().join("more")).unwrap();
    file.set_len((128 << 20) + 1).unwrap();
    assert!(shell.run("check more").await.error().contains("larger than 128 MiB"));
    shell.write("labels", CLEAN.replace("Café", &"a".repeat(1 << 20)));
    assert!(shell.run("check labels").await.error().contains("ECS allows 64 KiB"));

    let mut child =
        shell.command("check -").stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    let taken = (0..10_000).take_while(|_| input.write_all(&[b' '; 1 << 16]).is_ok()).count();
    drop(input);
    assert!(taken < 2100, "it read {taken} blocks of 64 KiB");
    assert_eq!(child.wait().unwrap().code(), Some(2));
}
