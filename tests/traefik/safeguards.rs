//! The routers that we add for safety, through real Traefik.

use std::net::Ipv4Addr;

use cloudmap_sd_tests::App;
use simulator::TaskSpec;

use crate::fleet::{Fleet, app_name, behind, bridge};

const VERSIONS: [&str; 2] = ["2.11.2", "3.7.1"];

fn guarded(host: &str, guard: &str) -> String {
    format!(
        "http.routers.{host}.rule=Host(`{host}`)
         http.routers.{host}-admin.rule=Host(`{host}`) && PathPrefix(`/admin`)
         http.routers.{host}-admin.middlewares={host}
         http.middlewares.{host}.{guard}"
    )
}

const UNSEEN: [(&str, &str); 3] = [
    ("file", "chain.middlewares=sso@file"),
    ("plugin", "plugin.sso.realm=r"),
    ("users", "basicauth.usersfile=/absent/users"),
];

#[tokio::test]
async fn a_guard_that_traefik_lacks_leaves_its_path_closed() {
    let (fleet, app) = (Fleet::new().await, App::start("app").await);
    for (host, guard) in UNSEEN {
        fleet.run(bridge(host, &guarded(host, guard)), behind(&app));
    }
    let lowest = "http.routers.low-admin.priority=1\nhttp.routers.low.priority=-1";
    fleet.run(bridge("low", &format!("{}\n{lowest}", guarded("low", UNSEEN[0].1))), behind(&app));
    for version in VERSIONS {
        let (traefik, _discovery) = fleet.start_traefik(version, &[]).await;
        fleet.await_traefik(&traefik).await;
        for host in ["file", "plugin", "users", "low"] {
            let answers = [traefik.request(host, "/").await, traefik.request(host, "/admin").await];
            assert_eq!(answers.each_ref().map(app_name), ["app", "503"], "{version} {host}");
        }
    }
}

#[tokio::test]
async fn diff_is_silent_on_them() {
    let (fleet, app) = (Fleet::new().await, App::start("app").await);
    let users = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&users, "ann:x\n").unwrap();
    let guard = format!("basicauth.usersfile={}", users.path().display());
    let priorities = "http.routers.a-admin.priority=2\nhttp.routers.a.priority=1";
    fleet.run(bridge("a", &format!("{}\n{priorities}", guarded("a", &guard))), behind(&app));
    fleet.run(bridge("default", ""), behind(&app));
    let pair = fleet.compare(&[]).await;
    let document = fleet.stack.get("/traefik").await.text();
    assert!(document.contains("sd.fallback") && document.contains("sd.loop"));
    assert_eq!(pair.proxies[1].request("a", "/admin").await.status, 401);
    assert_eq!(pair.diff().await, [""; 0]);
}

#[tokio::test]
async fn a_default_router_that_leads_to_traefik_gets_a_request_once() {
    for version in VERSIONS {
        let fleet = Fleet::new().await;
        let (traefik, _discovery) = fleet.start_traefik(version, &[]).await;
        let host_ports = [(8080, traefik.web_port())].into();
        let itself =
            TaskSpec { ipv4: Some(Ipv4Addr::LOCALHOST), host_ports, ..TaskSpec::default() };
        fleet.run(bridge("traefik", "http.middlewares.zip.compress=true"), itself);
        fleet.await_traefik(&traefik).await;
        // A loop would end only with the client's time-out, or with a 502 once no socket is left.
        assert_eq!(traefik.request("service-traefik-app", "/").await.status, 503, "{version}");
    }
}

#[tokio::test]
async fn a_client_that_sends_the_mark_does_not_pass_by_the_guard() {
    let (fleet, app) = (Fleet::new().await, App::start("app").await);
    let labels = "http.routers.a.middlewares=auth
                  http.middlewares.auth.basicauth.users=ann:x
                  http.routers.broad.rule=PathPrefix(`/`)
                  http.routers.broad.priority=1";
    fleet.run(bridge("api", labels), behind(&app));
    let (traefik, _discovery) = fleet.start_traefik("3.7.1", &[]).await;
    fleet.await_traefik(&traefik).await;
    let document = fleet.stack.get("/traefik").await.json();
    let headers = &document["http"]["middlewares"]["a.cloudmap-sd.loop"]["headers"];
    let (name, mark) = headers["customRequestHeaders"].as_object().unwrap().iter().next().unwrap();
    for (value, status) in [(mark.as_str().unwrap(), 503), ("other", 401)] {
        let answer = traefik.request_with("/", &[("host", "service-api-app"), (name, value)]).await;
        assert_eq!(answer.status, status);
    }
}
