//! The sidecar's image, built and run by buildah, which needs root here.

use std::path::Path;
use std::process::Command;

use cloudmap_sd_tests::{Process, Stack, TOKEN, eventually, free_port, http_get, tool};
use shared::settings::PlacementKind;

use crate::ministack::{run, unpack};

/// With a store of its own, and with the machine's network.
fn buildah(work: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(tool("buildah"));
    command.arg("--root").arg(work.join("store")).arg("--runroot").arg(work.join("run"));
    command.arg("--storage-driver=vfs").args(arguments).current_dir(work);
    // It looks for netavark even when it makes no network.
    let helpers = tool("buildah").canonicalize().unwrap().with_file_name("../lib/podman");
    command.env("CONTAINERS_HELPER_BINARY_DIR", helpers);
    command.env("BUILDAH_ISOLATION", "chroot").env("PATH", "/usr/sbin:/usr/bin:/bin");
    command
}

/// The real base is in a registry. This one has what it has for us: glibc, and no shell.
async fn build_a_base(work: &Path) {
    let mut ldd = Command::new("ldd");
    ldd.arg(work.join("cloudmap-sd"));
    let (libraries, mut file) = (run(ldd).await.unwrap(), "FROM scratch\n".to_owned());
    let paths = libraries.split_whitespace().filter(|it| it.starts_with('/'));
    for path in paths.chain(["/etc/ssl/certs/ca-certificates.crt"]) {
        let name = path.rsplit('/').next().unwrap();
        assert!(
            !name.contains("libgcc") && !name.contains("stdc++"),
            "the real base has no {name}"
        );
        std::fs::copy(path, work.join(name)).unwrap();
        file += &format!("COPY {name} {path}\n");
    }
    std::fs::write(work.join("Base"), file).unwrap();
    std::fs::write(work.join("policy"), r#"{"default": [{"type": "insecureAcceptAnything"}]}"#)
        .unwrap();
    run(buildah(work, &["build", OFFLINE[0], OFFLINE[1], "-f", "Base", "-t", "base", "."]))
        .await
        .unwrap();
}

const OFFLINE: [&str; 2] = ["--pull=never", "--signature-policy=policy"];

#[tokio::test]
async fn the_image_serves_and_probes_as_a_user_that_is_not_root() {
    let folder = tempfile::tempdir().unwrap();
    let work = folder.path();
    unpack("x86_64-linux", work).await;
    build_a_base(work).await;
    let build =
        ["build", OFFLINE[0], OFFLINE[1], "--build-arg=BASE=localhost/base", "-t", "sidecar", "."];
    run(buildah(work, &build)).await.unwrap();
    // Its defaults are above many machines' hard limits.
    let limits = ["--ulimit=nofile=1024:1024", "--ulimit=nproc=1024:1024"];
    let from = [&["from", "--name=c"][..], &OFFLINE, &limits, &["localhost/sidecar"]].concat();
    run(buildah(work, &from)).await.unwrap();
    let config: serde_json::Value =
        run(buildah(work, &["inspect", "c"])).await.unwrap().parse().unwrap();
    let config = &config["OCIv1"]["config"];
    assert_eq!(config["User"], "65532:65532");
    let [program, serve] = ["Entrypoint", "Cmd"].map(|it| config[it][0].as_str().unwrap());

    let stack = Stack::new(PlacementKind::Catalog).await;
    let (endpoint, address) =
        (stack.aws.listen().await.unwrap(), format!("127.0.0.1:{}", free_port()));
    let variables = stack.environment(&endpoint, "serve").into_iter();
    let variables = Vec::from_iter(variables.map(|(name, value)| format!("--env={name}={value}")));
    let in_container = |arguments: &[&str]| {
        let mut command = buildah(work, &["run", "--network=host"]);
        command.args(&variables).args(["c", "--", program]).args(arguments);
        command
    };
    let _server = Process::start(
        &mut in_container(&[serve, "--listen", &address]),
        tempfile::tempdir().unwrap(),
    );
    let probe = ["ready", "--url", &format!("http://{address}/readyz")];
    eventually("the probe passes", async || run(in_container(&probe)).await).await;
    let answer =
        http_get(&format!("http://{address}/prometheus"), &[("authorization", TOKEN)]).await;
    assert_eq!(answer.unwrap().status, 200);
}
