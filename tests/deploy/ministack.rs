//! ministack on loopback, and the SAM CLI pointed at it.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use aws_sdk_sqs::config::{Credentials, Region};
use aws_types::SdkConfig;
use cloudmap_sd_tests::{
    Answer, Process, command_json, eventually, free_port, http_get, project_root, tool,
};
use serde_json::{Value, json};
use simulator::{ACCOUNT, Endpoint, REGION};
use tempfile::TempDir;

/// Starts ministack with stand-ins for two things that it lacks. A saved query of Logs Insights
/// stores nothing, and an alarm on metric math becomes an alarm on its first metric.
const WITH_STAND_INS: &str = "
from ministack.app import main
from ministack.services.cloudformation import provisioners

provisioners._RESOURCE_HANDLERS['AWS::Logs::QueryDefinition'] = {
    'create': lambda id, *_: (id, {}),
    'delete': lambda *_: None,
}

plain_alarm = provisioners._cw_metric_alarm_record
def any_alarm(name, properties):
    first = properties['Metrics'][0]['MetricStat']['Metric'] if 'Metrics' in properties else {}
    return plain_alarm(name, {**properties, **first, 'Metrics': None})
provisioners._cw_metric_alarm_record = any_alarm

main()
";

/// ministack takes this key for the account's root.
const KEY: &str = "test";
const STACK: &str = "cloudmap-sd";

/// An emulated account, and a build to deploy to it.
pub struct Ministack {
    /// For the test's own calls.
    pub config: SdkConfig,
    url: String,
    work: TempDir,
    _process: Process,
}

impl Ministack {
    /// Starts an account whose functions find ECS and EC2 at `ecs`.
    pub async fn start(ecs: &Endpoint) -> Self {
        let (work, port) = (tempfile::tempdir().unwrap(), free_port());
        let url = format!("http://127.0.0.1:{port}");
        // Else the SAM CLI asks the internet whether there is a newer one.
        let checked = json!({ "lastVersionCheck": jiff::Timestamp::now().as_second() });
        std::fs::write(work.path().join("metadata.json"), checked.to_string()).unwrap();
        std::fs::create_dir(work.path().join("build")).unwrap();

        let folder = tempfile::tempdir().unwrap();
        let python = tool("ministack").canonicalize().unwrap().with_file_name("python3");
        let mut command = Command::new(python);
        command.args(["-c", WITH_STAND_INS]);
        command.envs(environment(&work, &url)).envs([
            ("AUTH", "true"),
            ("BIND_HOST", "127.0.0.1"),
            ("MINISTACK_HOST", "127.0.0.1"),
            ("GATEWAY_PORT", &port.to_string()),
            ("MINISTACK_ACCOUNT_ID", ACCOUNT),
            ("IOT_MTLS_ENABLED", "0"),
            ("SFTP_ENABLED", "0"),
            // It removes containers that look like its own from any Docker that it finds.
            ("DOCKER_HOST", &format!("unix://{}/no-docker", folder.path().display())),
            // Its own tasks have no address. The functions inherit these.
            ("AWS_ENDPOINT_URL_ECS", &ecs.url),
            ("AWS_ENDPOINT_URL_EC2", &ecs.url),
        ]);
        let process = Process::start(command.env("TMPDIR", folder.path()), folder);
        let health = format!("{url}/_ministack/health");
        eventually("ministack is up", async || http_get(&health, &[]).await).await;

        let loader = shared::aws::loader().endpoint_url(&url).region(Region::new(REGION));
        let config = loader
            .credentials_provider(Credentials::new(KEY, KEY, None, None, "test"))
            .load()
            .await;
        Self { config, url, work, _process: process }
    }

    /// Where the template is that gets deployed.
    pub fn folder(&self) -> PathBuf {
        self.work.path().join("build")
    }

    /// A pinned program in that folder, with no PATH, and so no Rust.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(tool(program));
        command.current_dir(self.folder()).env_clear().env("HOME", self.work.path());
        command.envs(environment(&self.work, &self.url)).env("CHECKPOINT_DISABLE", "1");
        command
    }

    /// `sam build`, in the caller's environment, which has the Rust toolchain.
    pub async fn build(&self) {
        let tools = tool("cargo-lambda").with_file_name("");
        let path = format!("{}:{}", tools.display(), std::env::var("PATH").unwrap());
        let mut command = Command::new(tool("sam"));
        command.args(["build", "--build-dir"]).arg(self.folder()).current_dir(project_root());
        command.envs(environment(&self.work, &self.url)).env("PATH", path);
        cloudmap_sd_tests::forget_test_variables(&mut command);
        run(command).await.unwrap_or_else(|printed| panic!("{printed}"));
    }

    /// Runs `sam` on the stack, pressing Enter at every question, and returns what it printed.
    pub async fn sam(&self, arguments: &[&str]) -> Result<String, String> {
        let keys = self.work.path().join("keys");
        std::fs::write(&keys, "\n".repeat(100)).unwrap();
        let mut command = self.command("sam");
        command.args(arguments).args(["--stack-name", STACK]);
        command.stdin(File::open(keys).unwrap());
        run(command).await
    }

    /// Deploys, and returns the stack's outputs.
    pub async fn deploy(&self, arguments: &[&str]) -> BTreeMap<String, String> {
        let events =
            self.sam(&[&["deploy"], arguments].concat()).await.unwrap_or_else(|it| panic!("{it}"));
        // A resource that fails to be deleted does not fail an update.
        assert!(!events.contains("_FAILED"), "{events}");
        let outputs = self.sam(&["list", "stack-outputs", "--output", "json"]).await.unwrap();
        let outputs: Vec<Value> = serde_json::from_str(&outputs).unwrap();
        let field = |output: &Value, name| output[name].as_str().unwrap().to_owned();
        outputs.iter().map(|it| (field(it, "OutputKey"), field(it, "OutputValue"))).collect()
    }

    /// Asks ministack for a Function URL. The URL's own host is never contacted.
    pub async fn get(&self, function_url: &str, token: &str) -> Answer {
        let url: http::Uri = function_url.parse().unwrap();
        let local = self.local_url(function_url) + url.path_and_query().unwrap().as_str();
        http_get(&local, &[("authorization", &format!("Bearer {token}"))]).await.unwrap()
    }

    /// Runs `cloudmap-sd doctor`, and returns its exit status and its report.
    pub async fn doctor(&self, function_url: &str, ecs: &Endpoint) -> (i32, Value) {
        let to_ecs =
            ["AWS_ENDPOINT_URL_ECS", "AWS_ENDPOINT_URL_EC2"].map(|it| (it, ecs.url.clone()));
        let url = self.local_url(function_url);
        let arguments =
            ["doctor", "--stack", STACK, "--url", &url, "--traefik-version=3.7", "--cluster=shop"];
        command_json(&arguments, environment(&self.work, &self.url).into_iter().chain(to_ecs)).await
    }

    fn local_url(&self, function_url: &str) -> String {
        let url: http::Uri = function_url.parse().unwrap();
        format!("{}/_aws/lambda-url/{}", self.url, url.host().unwrap().split('.').next().unwrap())
    }
}

/// Unpacks one of the archives in `dist/`, whose name ends so, into `folder`.
pub async fn unpack(suffix: &str, folder: &Path) {
    let name = format!("dist/cloudmap-sd-{}-{suffix}.tar.gz", env!("CARGO_PKG_VERSION"));
    let mut tar = Command::new("tar");
    tar.arg("-xzf").arg(project_root().join(name)).arg("--strip-components=1").current_dir(folder);
    run(tar).await.unwrap_or_else(|printed| panic!("run `make dist` first: {printed}"));
}

fn environment(work: &TempDir, url: &str) -> [(&'static str, String); 10] {
    [
        ("AWS_ENDPOINT_URL", url),
        ("AWS_DEFAULT_REGION", REGION),
        ("AWS_ACCESS_KEY_ID", KEY),
        ("AWS_SECRET_ACCESS_KEY", KEY),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("SAM_CLI_TELEMETRY", "0"),
        ("SAM_CLI_POLL_DELAY", "0.5"),
        ("__SAM_CLI_APP_DIR", work.path().to_str().unwrap()),
        ("COLUMNS", "250"),
        ("LC_ALL", "C.UTF-8"),
    ]
    .map(|(name, value)| (name, value.to_owned()))
}

/// Without blocking the runtime, on which the simulator answers the functions meanwhile.
pub async fn run(command: Command) -> Result<String, String> {
    let output = tokio::process::Command::from(command).kill_on_drop(true).output().await.unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
    if output.status.success() { Ok(stdout) } else { Err(stdout + &stderr) }
}
