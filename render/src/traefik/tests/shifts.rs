//! Two revisions that both have a share, and differ in their labels.

use model::Traffic;

use super::*;

const WEB: &str = "http.routers.web.rule=Host(`a`)";
const APP: &str = "http.services.app.loadbalancer.server.port=80";
const AUTH: &str = "http.middlewares.auth.basicauth.users=u:p";
const BLUE: &str = "http://127.0.0.1:80";
const BOTH: &str = "http://127.0.0.1:80 http://127.0.0.2:80";

/// Task 1 is blue, and task 2 is green with `share` thousandths.
fn shift(blue: &[&str], green: &[&str], weight: u16) -> Answer {
    let tasks = [(1, blue), (2, green)].map(|(n, labels)| TaskRecord {
        started_by: Some(format!("ecs-svc/{n}")),
        ..task("api", n, &labels.join("\n"))
    });
    let weights = [("ecs-svc/1", Traffic::WHOLE - weight), ("ecs-svc/2", weight)];
    let weights = weights.map(|(deployment, weight)| (deployment.to_owned(), weight)).into();
    let mut records = Records::from_iter(tasks);
    records.traffic.insert(records.tasks[0].owner(), Traffic { weights, ..Traffic::default() });
    render_records(&records, &Filter::default(), &[("version", "3.7")])
}

impl Answer {
    /// The weights of the service that `router` leads to, blue's first.
    fn weights(&self, router: &str) -> Vec<u64> {
        let service = self.http("routers", router)["service"].as_str().unwrap();
        let parts = self.http("services", service)["weighted"]["services"].as_array();
        parts.into_iter().flatten().map(|it| it["weight"].as_u64().unwrap()).collect()
    }

    fn middlewares(&self, router: &str) -> &Value {
        &self.http("routers", router)["middlewares"]
    }
}

#[test]
fn a_renamed_router_and_service_keep_to_their_revisions_weight() {
    let green = [
        "http.routers.site.rule=Host(`a`) && PathPrefix(`/`)",
        "http.services.app2.loadbalancer.server.port=80",
    ];
    for (weight, weights) in [(100, [9, 1]), (750, [1, 3])] {
        let answer = shift(&[WEB, APP], &green, weight);
        assert_eq!(answer.weights("site"), weights);
        assert_eq!(answer.weights("web"), weights);
        assert_eq!(answer.problems, []);
    }
    let with_default_service = shift(&[WEB], &green, 100);
    assert_eq!(with_default_service.weights("site"), [9, 1]);
}

#[test]
fn a_service_on_a_port_that_the_other_revision_does_not_serve_has_no_pair() {
    let green = [
        WEB,
        APP,
        "http.routers.web.service=app",
        "http.routers.admin.rule=Host(`admin`)",
        "http.routers.admin.service=admin",
        "http.services.admin.loadbalancer.server.port=81",
    ];
    assert_eq!(
        shift(&[WEB, APP], &green, 100).summary(),
        ["admin Host(`admin`) -> http://127.0.0.2:81".into(), format!("web Host(`a`) -> {BOTH}")]
    );
}

#[test]
fn a_guard_that_only_one_of_a_pair_names_applies_to_both() {
    let by_name = [WEB, AUTH, "http.routers.web.middlewares=auth"];
    let by_rule = ["http.routers.site.rule=Host(`a`)", AUTH, "http.routers.site.middlewares=auth"];
    for guarded in [by_name, by_rule] {
        for weight in [100, 900] {
            for answer in [shift(&[WEB], &guarded, weight), shift(&guarded, &[WEB], weight)] {
                let [route] = &answer.routes[..] else { panic!("{:?}", answer.summary()) };
                assert_eq!(*answer.middlewares(&route.router), json!(["auth"]));
                assert_eq!(route.servers.join(" "), BOTH);
            }
        }
    }
    assert_eq!(*shift(&[WEB], &by_name, 0).middlewares("web"), Value::Null);
}

#[test]
fn a_borrowed_guard_keeps_its_place_and_no_other_middleware_is_borrowed() {
    let shared = "http.middlewares.first.compress=true\nhttp.middlewares.last.compress=true";
    let blue = [WEB, shared, "http.routers.web.middlewares=first,last"];
    let green = [
        WEB,
        shared,
        AUTH,
        "http.middlewares.strip.stripprefix.prefixes=/v2",
        "http.routers.web.middlewares=strip,first,auth,sso@file,last",
    ];
    let answer = shift(&blue, &green, 100);
    assert_eq!(*answer.middlewares("web"), json!(["first", "auth", "sso@file", "last"]));
}

#[test]
fn renamed_routers_of_one_rule_pair_by_their_entry_points() {
    let routers = |plain: &str, secure: &str, guard: &str| {
        format!(
            "http.routers.{plain}.rule=Host(`a`)
             http.routers.{plain}.entrypoints=web
             http.routers.{secure}.rule=Host(`a`)
             http.routers.{secure}.entrypoints=websecure
             http.routers.{secure}.middlewares={guard}"
        )
    };
    let answer = shift(&[&routers("a", "b", "old@file")], &[&routers("c", "d", "new@file")], 100);
    assert_eq!(*answer.middlewares("a"), Value::Null);
    assert_eq!(*answer.middlewares("b"), json!(["new@file", "old@file"]));
}

#[test]
fn a_guard_that_cannot_work_keeps_its_own_revision_from_every_request() {
    let broken = [WEB, "http.routers.web.middlewares=absent"];
    assert_eq!(shift(&[WEB], &broken, 100).summary(), [format!("web Host(`a`) -> {BLUE}")]);
    assert_eq!(shift(&broken, &[WEB], 100).summary(), ["web Host(`a`) -> 503"]);
}

#[test]
fn a_middleware_that_both_define_comes_from_the_larger_weight() {
    let labels = |user| format!("{WEB}\nhttp.middlewares.auth.basicauth.users={user}:p");
    for (weight, user) in [(100, "blue:p"), (500, "blue:p"), (501, "green:p")] {
        let answer = shift(&[&labels("blue")], &[&labels("green")], weight);
        assert_eq!(answer.http("middlewares", "auth")["basicAuth"]["users"], json!([user]));
    }
}

#[test]
fn the_newest_revision_may_ask_for_every_task_to_be_a_server() {
    for (blue, green, servers, warnings) in [
        ("", "traffic=all", BOTH, 0),
        ("", "Traffic= All", BOTH, 0),
        ("traffic=all", "", BLUE, 0),
        ("", "traffic=production", BLUE, 0),
        ("", "traffic=every", BLUE, 1),
    ] {
        let answer = shift(&[WEB, blue], &[WEB, green], 0);
        assert_eq!(answer.summary(), [format!("web Host(`a`) -> {servers}")], "{blue} {green}");
        assert_eq!(answer.warnings.len(), warnings, "{green}");
    }
}

#[test]
fn a_revision_that_waits_for_traffic_is_in_no_service_even_if_blue_has_left_no_record() {
    for waiting in [&[2][..], &[2, 3]] {
        let mut records = Records::from_iter(waiting.iter().map(|&n| TaskRecord {
            started_by: Some(format!("ecs-svc/{n}")),
            ..task("api", n, &[WEB, APP].join("\n"))
        }));
        let traffic = Traffic {
            weights: [("ecs-svc/1".to_owned(), Traffic::WHOLE)].into(),
            waiting: Some("ecs-svc/2".to_owned()),
            ..Traffic::default()
        };
        records.traffic.insert(records.tasks[0].owner(), traffic);
        let answer = render_records(&records, &Filter::default(), &[("version", "3.7")]);
        assert!(answer.routes[0].fails_closed);
        let service = answer.http("services", "app").to_string();
        assert!(!service.contains("127.0.0."), "{service}");
    }
}
