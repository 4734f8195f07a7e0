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

    let highest = format!("http.routers.site.priority={}", i64::MAX - 1000);
    let unbeatable = with(&format!("{highest}\nhttp.routers.admin.priority=2OO"));
    assert_eq!(routers(&unbeatable), [("admin", false), ("site", false)]);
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
fn a_rule_that_the_version_rejects_is_left_out_with_a_problem_that_has_the_fix() {
    for (rule, fix) in [
        ("Host(`a`,`b`)", "Host(`a`) || Host(`b`)"),
        ("Headers(`a`,`b`)", "write Header,"),
        ("PathPrefix(`api`)", "leading slash"),
        ("HostRegexp(`*.a`)", "malformed regex"),
    ] {
        let answer = render(&[task("a", 1, &format!("http.routers.r.rule={rule}"))]);
        assert_eq!((routers(&answer), answer.reasons()), (vec![], vec![Reason::RejectedRule]));
        assert!(answer.problems[0].message.contains(fix), "{}", answer.problems[0]);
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

#[test]
fn a_guarded_router_whose_rule_traefik_would_drop_closes_its_container() {
    for (rule, reason) in [
        ("Host(`a`) && PathPrefix(`/admin`", Reason::InvalidLabel),
        ("Host(`a`) && PathPrefx(`/admin`)", Reason::InvalidLabel),
        ("", Reason::InvalidLabel),
        ("Host(`a`) && PathPrefix(`/admin`, `/ops`)", Reason::RejectedRule),
        ("Host(`a`) && PathPrefix(`admin`)", Reason::RejectedRule),
    ] {
        for more in ["", "http.routers.admin.priority=x", "http.routers.admin.middlewares[0]=a"] {
            let answer = with(&format!("http.routers.admin.rule={rule}\n{more}"));
            assert_eq!(routers(&answer), [("site", false)], "{rule} {more}");
            let mut problems = answer.problems.iter();
            let at_rule = problems.find(|it| it.label.as_ref().unwrap().ends_with("admin.rule"));
            assert_eq!(at_rule.unwrap().reason, reason, "{rule}");
            assert!(at_rule.unwrap().message.contains("other routers are closed"));
        }
        let unguarded = with(&format!("http.routers.x.rule={rule}"));
        assert_eq!(routers(&unguarded)[..2], [("admin", true), ("site", true)], "{rule}");
    }
}

#[test]
fn the_url_can_declare_the_old_rule_syntax_and_a_router_its_own() {
    let old = "http.routers.r.rule=Host(`a`,`b`)";
    let is_served = |labels: &str, syntax| {
        let answer =
            render_with(&[task("a", 1, labels)], &Filter::default(), &[("ruleSyntax", syntax)]);
        routers(&answer) == [("r", true)]
    };
    assert!(is_served(old, "v2") && !is_served(old, "v3"));
    assert!(is_served(&format!("{old}\nhttp.routers.r.rulesyntax=v2"), "v3"));
    assert!(!is_served(&format!("{old}\nhttp.routers.r.rulesyntax=v3"), "v2"));
}

#[test]
fn a_v1_guard_closes_the_routers_that_have_no_other() {
    let zip = "http.routers.site.middlewares=zip\nhttp.middlewares.zip.compress=true";
    for guard in ["frontend.auth.basic.users=a:x", "web.frontend.whiteList.sourceRange=127.0.0.9"] {
        for more in ["", zip] {
            let answer = with(&format!("{guard}\n{more}"));
            assert_eq!(routers(&answer), [("admin", true), ("site", false)], "{guard}");
            assert_eq!(answer.reasons(), [Reason::TraefikV1Label]);
        }
        let moved = with(&format!("{guard}\nhttp.routers.site.middlewares=auth"));
        assert_eq!(
            (routers(&moved), moved.reasons()),
            (vec![("admin", true), ("site", true)], vec![])
        );
    }
}

#[test]
fn tls_that_traefik_would_take_for_off_closes_its_router_unless_it_means_off() {
    for value in ["1", "t", "yes", "on", "true "] {
        let mut record = task("a", 1, SITE);
        let labels = Arc::make_mut(&mut record.containers[0].labels);
        labels.insert("traefik.http.routers.site.tls".to_owned(), value.to_owned());
        let answer = render(&[record]);
        assert_eq!(
            (routers(&answer), answer.reasons()),
            (vec![("site", false)], vec![Reason::InvalidLabel])
        );
        assert_eq!(answer.http("routers", "site")["tls"], false, "its requests come in the clear");
    }
    for value in ["false", "False", "0", "no"] {
        assert_eq!(with(&format!("http.routers.site.tls={value}")).problems, [], "{value}");
    }
}

#[test]
fn a_label_that_only_the_file_provider_could_have_is_a_warning() {
    for label in [
        "http.serversTransports.slow.forwardingTimeouts.dialTimeout=5s",
        "tcp.serverstransports.slow.dialtimeout=5s",
        "tls=true",
        "tls.options.default.minversion=VersionTLS13",
        "tls.certificates[0].certfile=/a",
        "tls.stores.mine.defaultgeneratedcert.resolver=r",
    ] {
        let answer = with(label);
        assert_eq!(answer.document, with("").document, "{label}");
        assert_eq!(
            (answer.reasons(), answer.warned()),
            (vec![], vec![("a", WarningReason::IgnoredLabel)])
        );
    }
}

#[test]
fn the_fields_of_3_8_are_served_and_a_later_version_hears_what_we_know() {
    let at = |version, label: &str| {
        let record = task("a", 1, &format!("{SITE}\nhttp.routers.site.{label}=30"));
        render_with(&[record], &Filter::default(), &[("version", version)])
    };
    for field in ["readTimeout", "writeTimeout"] {
        let label = format!("respondingTimeouts.{field}");
        assert_eq!(at("3.8", &label).http("routers", "site")["respondingTimeouts"][field], "30s");
        assert_eq!(at("3.7", &label).reasons(), [Reason::NeedsNewerTraefik]);
    }
    let message = |version| at(version, "novelty").problems.remove(0).message;
    assert!(message("3.9").contains("up to 3.8") && !message("3.8.3").contains("up to"));
}

#[test]
fn a_guard_whose_use_of_tls_is_in_doubt_is_passed_by_neither_with_tls_nor_without() {
    for public in ["true", "false"] {
        let labels = format!(
            "http.routers.web.rule=Host(`a`)
             http.routers.web.tls={public}
             http.routers.admin.rule=Host(`a`) && PathPrefix(`/admin`)
             http.routers.admin.middlewares=sso@file
             http.routers.admin.tls=1"
        );
        let answer = render(&[task("api", 1, &labels)]);
        assert_eq!(Vec::from_iter(answer.routes.iter().map(|it| it.fails_closed)), [true, true]);
    }
}
