//! A user's shell: an empty folder, and variables that reach the simulator and nothing else.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Command, Stdio};

use cloudmap_sd_tests::{Process, Stack, binary, eventually};
use regex::Regex;
use serde_json::Value;
use simulator::{Endpoint, Simulator};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;

/// The caller under which the simulator counts the command's calls.
pub const CALLER: &str = "command";

/// Finds the address in the log of `serve`.
pub const LISTENING: &str = r#""address":"([^"]+)""#;

pub struct Shell {
    pub variables: BTreeMap<String, String>,
    folder: TempDir,
    _endpoint: Endpoint,
}

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Shell {
    /// With credentials for `aws`, and none of the stack's variables.
    pub async fn new(aws: &Simulator) -> Self {
        let (endpoint, folder) = (aws.listen().await.expect("a port"), tempfile::tempdir());
        let variables = endpoint.environment(CALLER).into_iter().collect();
        Self { variables, folder: folder.expect("a folder"), _endpoint: endpoint }
    }

    /// With an empty account.
    pub async fn offline() -> Self {
        Self::new(&Simulator::default()).await
    }

    /// With the functions' variables.
    pub async fn of(stack: &Stack) -> Self {
        let mut shell = Self::new(&stack.aws).await;
        stack.variables.iter().for_each(|(name, value)| shell.set(name, value));
        shell
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.variables.insert(name.to_owned(), value.to_owned());
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.folder().join(name), content).expect("a file");
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(binary("cloudmap-sd"));
        command.args(arguments.split(' ')).current_dir(self.folder());
        command.env_clear().envs(&self.variables).env("HOME", self.folder());
        command
    }

    /// Runs it to its end. `arguments` are separated by spaces.
    pub async fn run(&self, arguments: &str) -> Ran {
        self.pipe(b"", arguments).await
    }

    pub async fn pipe(&self, input: &[u8], arguments: &str) -> Ran {
        let mut command = tokio::process::Command::from(self.command(arguments));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn().expect("it starts");
        child.stdin.take().expect("a pipe").write_all(input).await.expect("it reads");
        let output = child.wait_with_output().await.expect("it ends");
        Ran {
            status: output.status.code().expect("no signal ended it"),
            stdout: String::from_utf8(output.stdout).expect("UTF-8"),
            stderr: String::from_utf8(output.stderr).expect("UTF-8"),
        }
    }

    /// Like [`start`].
    pub async fn start(&self, arguments: &str, pattern: &str) -> (Process, String) {
        start(self.command(arguments), pattern).await
    }

    /// Starts `serve` on a free port, and returns its address.
    pub async fn serve(&self, more: &str) -> (Process, String) {
        let arguments = format!("serve --listen 127.0.0.1:0 {more}");
        self.start(arguments.trim_end(), LISTENING).await
    }
}

/// Starts `command`, and waits for `pattern` in its output. Returns the pattern's first group.
pub async fn start(mut command: Command, pattern: &str) -> (Process, String) {
    let folder = tempfile::tempdir().expect("a folder");
    let mut process = Process::start(&mut command, folder);
    let pattern = Regex::new(pattern).expect("a pattern");
    let found = eventually("it is up", async || {
        assert_eq!(process.exit_status(), None, "it ended");
        pattern.captures(&process.output()).map(|it| it[1].to_owned()).ok_or(())
    })
    .await;
    (process, found)
}

/// Sends a signal, and returns the exit status.
pub async fn stop(process: &mut Process, signal: &str) -> Option<i32> {
    let kill = format!("kill -{signal} {}", process.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().expect("a shell").success());
    eventually("it ends", async || process.exit_status().ok_or(())).await.code()
}

impl Ran {
    /// All of it, without what differs between runs.
    pub fn transcript(&self) -> String {
        let mut text = format!("{}{}[exit {}]", self.stdout, self.stderr, self.status);
        let varying =
            [("[0-9a-f]{32}", "<id>"), (r"tasks-\d", "tasks-N"), (r"(\d+m )?\d+s ago", "Ns ago")];
        for (pattern, stand_in) in varying {
            text = Regex::new(pattern).expect("a pattern").replace_all(&text, stand_in).into();
        }
        text
    }

    #[track_caller]
    pub fn json(&self, status: i32) -> Value {
        assert_eq!(self.status, status, "{self:?}");
        serde_json::from_str(&self.stdout).expect("standard output is JSON")
    }

    /// The one line that a failure prints.
    #[track_caller]
    pub fn error(&self) -> &str {
        assert_eq!(
            (self.status, &*self.stdout, self.stderr.lines().count()),
            (2, "", 1),
            "{self:?}"
        );
        self.stderr.trim_end().strip_prefix("error: ").expect("an error")
    }
}
