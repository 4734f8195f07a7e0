//! Child processes that die with their test.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use tempfile::TempDir;

/// The checkout.
pub fn project_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the tests are in the checkout")
}

/// A pinned program. Its absence fails the test.
pub fn tool(name: &str) -> PathBuf {
    let path = project_root().join(".tools/bin").join(name);
    assert!(path.exists(), "{name} is not installed: run `make tools`");
    path
}

/// Runs the `cloudmap-sd` command with only these variables. Returns its exit status, and its JSON.
pub async fn command_json(
    arguments: &[&str],
    variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
) -> (i32, serde_json::Value) {
    let mut command = tokio::process::Command::new(crate::binary("cloudmap-sd"));
    command.args(arguments).arg("--json").env_clear().envs(variables).kill_on_drop(true);
    let output = command.output().await.expect("it runs");
    let json = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    (output.status.code().expect("no signal ended it"), json)
}

/// A running program. A test that fails prints its output.
#[derive(Debug)]
pub struct Process {
    child: Child,
    folder: TempDir,
}

impl Process {
    /// Starts `command` in `folder`, with only the variables that were set on it.
    pub fn start(command: &mut Command, folder: TempDir) -> Self {
        let variables: Vec<_> = command
            .get_envs()
            .filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned())))
            .collect();
        let output = std::fs::File::create(folder.path().join("output")).expect("a log file");
        command
            .env_clear()
            .envs(variables)
            .env("HOME", folder.path())
            .env("AWS_EC2_METADATA_DISABLED", "true");
        command.current_dir(folder.path()).stdin(Stdio::null());
        command.stdout(output.try_clone().expect("a second handle")).stderr(output);
        Self { child: command.spawn().expect("the program starts"), folder }
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// All that it has printed.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(
            &std::fs::read(self.folder.path().join("output")).unwrap_or_default(),
        )
        .into_owned()
    }

    /// How it ended, if it has.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("it is our child")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let output = self.output();
            eprintln!(
                "{}",
                &output[output.floor_char_boundary(output.len().saturating_sub(4000))..]
            );
        }
    }
}
