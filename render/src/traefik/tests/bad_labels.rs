//! What one bad label costs.

use super::*;

const SITE: &str = "http.routers.site.rule=Host(`a`)";
const ADMIN: &str = "http.routers.admin.rule=Host(`a`) && PathPrefix(`/admin`)
                     http.routers.admin.middlewares=auth
                     http.middlewares.auth.basicauth.users=ann:x";

/// Each router's name, and whether it is open.
fn routers(answer: &Answer) -> Vec<(&str, bool)> {
    answer.routes.iter().map(|route| (route.router.as_str(), !route.fails_closed)).collect()
}

fn with(labels: &str) -> Answer {
    render(&[task("a", 1, &format!("{SITE}\n{ADMIN}\n{labels}"))])
}

#[test]
fn a_bad_label_in_one_object_holds_back_only_what_needs_it() {
    for label in [
        "http.routers.admin.priority=high",
        "http.routers.admin.tls.options=modern",
        "http.middlewares.auth.basicauth.relm=r",
        "http.middlewares.auth.basicauth.removeheader=yes",
    ] {
        let answer = with(label);
        assert_eq!(routers(&answer), [("admin", false), ("site", true)], "{label}");
        assert_eq!(answer.problems.len(), 1, "{label}");
    }
    assert_eq!(
        routers(&with("http.middlewares.unused.retry.atempts=1")),
        [("admin", true), ("site", true)]
    );
}

#[test]
fn a_bad_label_that_cannot_be_placed_holds_back_the_container() {
    for label in [
        "http.routers.middlewares=auth",
        "http.rooters.site.middlewares=auth",
        "enable=yes",
        "enable=true ",
    ] {
        let mut record = task("a", 1, &format!("{SITE}\n{ADMIN}"));
        let (key, value) = label.split_once('=').unwrap();
        Arc::make_mut(&mut record.containers[0].labels)
            .insert(format!("traefik.{key}"), value.to_owned());
        let answer = render(&[record]);
        assert_eq!(routers(&answer), [("admin", false), ("site", false)], "{label}");
        assert_eq!(answer.problems.len(), 1, "{label}");
    }
}

#[test]
fn a_container_that_is_held_back_serves_others_what_its_bad_label_does_not_name() {
    let shared = "http.middlewares.zip.compress=true\nhttp.middlewares.auth.basicauth.users=a:x";
    let platform =
        task("platform", 1, &format!("{shared}\nhtp.middlewares.auth.basicauth.realm=r"));
    assert!(!render(std::slice::from_ref(&platform)).document.to_string().contains("127.0.0.1"));

    let users = "http.routers.a.middlewares=auth\nhttp.routers.z.priority=1\nhttp.routers.z.middlewares=zip";
    let answer = render(&[platform, task("shop", 2, users)]);
    assert_eq!(routers(&answer), [("a", false), ("service-platform-app", false), ("z", true)]);
}

#[test]
fn a_switch_that_was_meant_to_be_off_closes_nothing() {
    let answer = with("enable=no");
    assert_eq!((routers(&answer), answer.reasons()), (vec![], vec![Reason::InvalidLabel]));
}

#[test]
fn a_router_in_doubt_closes_only_on_exact_hosts() {
    for label in ["priority=1x", "prio=1", "entrypoints[0]=web", "priority=9223372036854775807"] {
        for (rule, is_exact) in [
            ("Host(`b`) || (Host(`c`) && !Path(`/`))", true),
            ("Host(`b`) || Path(`/`)", false),
            ("!Host(`b`)", false),
            ("Host(`*.b`)", false),
            ("HostRegexp(`.+`)", false),
        ] {
            let answer = with(&format!("http.routers.x.rule={rule}\nhttp.routers.x.{label}"));
            let mut expected = vec![("admin", is_exact), ("site", is_exact)];
            expected.extend(is_exact.then_some(("x", false)));
            assert_eq!(routers(&answer), expected, "{rule} {label}");
            assert_eq!(
                answer.problems[0].message.contains("is left out"),
                !is_exact,
                "{rule} {label}"
            );
        }
    }
}

#[test]
fn a_label_that_may_be_any_routers_priority_leaves_out_the_wildcards() {
    let answer = with("http.routers.x.rule=PathPrefix(`/`)\nhttp.rtrs.x.priority=1");
    assert_eq!(routers(&answer), [("admin", false), ("site", false)]);
}

#[test]
fn a_guard_whose_rule_or_priority_is_lost_is_not_bypassed_by_a_sibling() {
    let ruleless = with("http.routers.x.match=Path(`/x`)\nhttp.routers.x.middlewares=auth");
    assert!(ruleless.routes.iter().all(|route| route.fails_closed));

    let outranked = with("http.routers.site.priority=100\nhttp.routers.admin.priority=2OO");
    assert_eq!(outranked.http("routers", "admin")["priority"], 101);
}

#[test]
fn a_revision_that_lacks_a_router_is_no_server_behind_an_older_ones() {
    let new =
        format!("{SITE}\nhttp.routers.x.rule=Path(`/x`)\nhttp.routers.x.middlewars=auth@file");
    let answer = render(&[task("a", 1, SITE), task("a", 2, &new)]);
    assert_eq!(answer.summary(), ["site Host(`a`) -> http://127.0.0.1:80"]);
}

#[test]
fn a_placeholder_port_costs_only_its_unused_service() {
    let edge = task(
        "edge",
        1,
        "http.routers.panel.service=api@internal
         http.middlewares.zip.compress=true
         http.services.unused.loadbalancer.server.port=7777",
    );
    let edge = TaskRecord { network_mode: model::NetworkMode::Bridge, ..edge };
    let answer = render(&[edge, task("shop", 2, "http.routers.shop.middlewares=zip@ecs")]);
    assert_eq!(routers(&answer), [("panel", true), ("shop", true)]);
    assert_eq!(answer.reasons(), [Reason::PortNotBound]);
}

#[test]
fn a_transport_without_its_provider_gets_one_message() {
    let answer = with("http.services.s.loadbalancer.serverstransport=slow");
    assert_eq!(answer.problems.len(), 1);
    assert!(answer.problems[0].message.ends_with("write slow@file."), "{}", answer.problems[0]);
}

#[test]
fn v1_labels_are_leftovers_beside_a_rule_and_the_route_without_one() {
    let leftover = with("port=80");
    assert_eq!(routers(&leftover), [("admin", true), ("site", true)]);
    assert_eq!(
        (leftover.reasons(), leftover.warned()),
        (vec![], vec![("a", WarningReason::IgnoredLabel)])
    );

    let only_v1 = render(&[task("a", 1, "frontend.rule=Host:a\nport=80")]);
    assert_eq!(routers(&only_v1), [("service-a-app", false)]);
    assert_eq!(only_v1.reasons(), [Reason::TraefikV1Label]);
}

#[test]
fn a_rule_that_the_version_rejects_is_served_with_a_warning_that_has_the_fix() {
    for (rule, fix) in [
        ("Host(`a`,`b`)", "Host(`a`) || Host(`b`)"),
        ("Headers(`a`,`b`)", "write Header,"),
        ("PathPrefix(`api`)", "leading slash"),
        ("HostRegexp(`*.a`)", "malformed regex"),
    ] {
        let answer = render(&[task("a", 1, &format!("http.routers.r.rule={rule}"))]);
        assert_eq!((routers(&answer), answer.reasons()), (vec![("r", true)], vec![]));
        assert_eq!(answer.warned(), [("a", WarningReason::RejectedRule)]);
        assert!(answer.warnings[0].message.contains(fix), "{}", answer.warnings[0]);
    }
}

#[test]
fn a_hint_is_given_only_when_it_is_near() {
    let message = |label| with(label).problems.remove(0).message;
    assert!(
        message("http.routers.site.prio=1")
            .contains("the nearest is traefik.http.routers.site.priority")
    );
    assert!(!message("http.routers.site.owner=ann").contains("nearest"));
    assert!(!message("http.routers.site.rule=Domain(`a`)").contains("nearest"));
}
