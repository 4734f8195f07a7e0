//! Real Prometheus and Traefik, on loopback.

use std::process::Command;

use serde_json::Value;

use crate::{Answer, Process, eventually, free_port, http_get, tool};

async fn await_200(name: &str, url: &str, process: &mut Process) {
    eventually(&format!("{name} is up"), async || {
        assert_eq!(process.exit_status(), None, "{name} ended");
        match http_get(url, &[]).await {
            Ok(answer) if answer.status == 200 => Ok(()),
            other => Err(other),
        }
    })
    .await;
}

/// A running Prometheus.
#[derive(Debug)]
pub struct Prometheus {
    /// Its process.
    pub process: Process,
    /// Where its API and its pages are.
    pub url: String,
}

impl Prometheus {
    /// Starts it with this `prometheus.yml`.
    pub async fn start(configuration: &str) -> Self {
        Self::start_as("prometheus", configuration).await
    }

    /// Starts `program`, which is `prometheus`, `prometheus-3` or `vmagent`. The last has the same
    /// API for its targets.
    pub async fn start_as(program: &str, configuration: &str) -> Self {
        let (folder, address) =
            (tempfile::tempdir().expect("a folder"), format!("127.0.0.1:{}", free_port()));
        std::fs::write(folder.path().join("prometheus.yml"), configuration).expect("a file");
        let mut command = Command::new(tool(program));
        if program == "vmagent" {
            let nowhere = format!("-remoteWrite.url=http://{address}/nowhere");
            command.args(["-promscrape.config=prometheus.yml", &nowhere, "-httpListenAddr"]);
        } else {
            let files = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"];
            command.args(files).arg("--web.listen-address");
        }
        command.arg(&address);
        let (mut process, url) =
            (Process::start(&mut command, folder), format!("http://{address}"));
        await_200(program, &format!("{url}/-/ready"), &mut process).await;
        Self { process, url }
    }

    /// Its active targets, as `/api/v1/targets` has them.
    pub async fn targets(&self) -> Vec<Value> {
        let answer =
            http_get(&format!("{}/api/v1/targets", self.url), &[]).await.expect("an answer");
        serde_json::from_value(answer.json()["data"]["activeTargets"].take()).expect("a list")
    }
}

/// A running Traefik, with the entry point `web` and its API.
#[derive(Debug)]
pub struct Traefik {
    /// Its process.
    pub process: Process,
    web: String,
    api: String,
}

impl Traefik {
    /// Starts the pinned `version` with these further arguments and variables.
    pub async fn start(
        version: &str,
        arguments: &[String],
        variables: &[(String, String)],
    ) -> Self {
        let uses_ecs = arguments.iter().any(|argument| argument.starts_with("--providers.ecs"));
        let stays_on_loopback = version.starts_with("3.7")
            && variables.iter().any(|(name, _)| name == "AWS_ENDPOINT_URL");
        assert!(!uses_ecs || stays_on_loopback, "this ECS provider would call real AWS");

        let [web, api] = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
        let mut command = Command::new(tool(&format!("traefik-{version}")));
        command.args([
            "--global.checknewversion=false",
            "--global.sendanonymoususage=false",
            "--api.insecure=true",
        ]);
        command
            .arg(format!("--entrypoints.web.address={web}"))
            .arg(format!("--entrypoints.traefik.address={api}"));
        command.args(arguments).envs(variables.iter().cloned());
        let mut process = Process::start(&mut command, tempfile::tempdir().expect("a folder"));
        await_200("Traefik", &format!("http://{api}/api/rawdata"), &mut process).await;
        Self { process, web, api }
    }

    /// The arguments that make it poll `endpoint` ten times a second and apply changes at once.
    pub fn polling(endpoint: &str) -> Vec<String> {
        vec![
            format!("--providers.http.endpoint={endpoint}"),
            "--providers.http.pollinterval=100ms".to_owned(),
            "--providers.providersthrottleduration=10ms".to_owned(),
        ]
    }

    /// The port of the entry point `web`.
    pub fn web_port(&self) -> u16 {
        self.web.parse::<std::net::SocketAddr>().expect("an address").port()
    }

    /// Where its API is.
    pub fn api_url(&self) -> String {
        format!("http://{}", self.api)
    }

    /// Its loaded configuration.
    pub async fn rawdata(&self) -> Value {
        http_get(&format!("http://{}/api/rawdata", self.api), &[]).await.expect("an answer").json()
    }

    /// Sends a request through the entry point `web`.
    pub async fn request(&self, host: &str, path: &str) -> Answer {
        self.request_with(path, &[("host", host)]).await
    }

    /// Like [`Self::request`], with these headers.
    pub async fn request_with(&self, path: &str, headers: &[(&str, &str)]) -> Answer {
        http_get(&format!("http://{}{path}", self.web), headers).await.expect("an answer")
    }
}
