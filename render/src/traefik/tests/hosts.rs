//! Hosts that belong to teams, and who hears when they do not.

use super::*;
use crate::traefik::{Chance, Request};

const PAY: (&str, &str) = ("host", "pay.example=default/payments");
const PAYS: &str = "pay Host(`pay.example`) -> http://127.0.0.1:80";

fn payments() -> TaskRecord {
    task("payments", 1, "http.routers.pay.rule=Host(`pay.example`)")
}

/// The service `blog`, with `labels`, beside `payments`.
fn beside_payments(labels: &str, parameters: &[(&str, &str)]) -> Answer {
    let parameters = [&[("version", "3.7")], parameters].concat();
    render_with(&[payments(), task("blog", 2, labels)], &Filter::default(), &parameters)
}

fn is_served(rule: &str, parameters: &[(&str, &str)]) -> bool {
    let answer = beside_payments(&format!("http.routers.blog.rule={rule}"), parameters);
    let is_served = answer.routes.iter().any(|it| it.router == "blog");
    assert_eq!(answer.reasons().contains(&Reason::HostNotAllowed), !is_served, "{rule}");
    is_served
}

#[test]
fn no_spelling_of_a_rule_takes_a_reserved_host() {
    for labels in [
        "http.routers.blog.rule=Host(`blog.example`) || Host(`pay.example`)",
        "http.routers.blog.rule=host(`PAY.Example.`) && PathPrefix(`/a`)",
        "http.routers.blog.rule=HostHeader(`b`, `pay.example`)\nhttp.routers.blog.rulesyntax=v2",
        "http.routers.blog.rule=HostRegexp(`^pay`)",
        "http.routers.blog.rule=Host(`*.example`)",
        "http.routers.blog.rule=Host(`blog.example`) || Path(`/a`)",
        "http.routers.blog.rule=!Host(`blog.example`)",
        "http.routers.blog.rule=!!Host(`pay.example`)",
        "http.routers.pay.rule=Host(`pay.example`)",
        "tcp.routers.blog.rule=HostSNI(`pay.example`)\ntcp.routers.blog.tls.passthrough=true",
        "tcp.routers.blog.rule=HostSNI(`*`)",
    ] {
        let answer = beside_payments(labels, &[PAY]);
        assert_eq!(answer.summary(), [PAYS], "{labels}");
        assert_eq!(answer.reasons(), [Reason::HostNotAllowed], "{labels}");
        assert_eq!(answer.warnings, [], "{labels}");
    }
}

#[test]
fn a_router_that_would_answer_503_is_refused_too() {
    for fault in ["middlewares=absent", "prority=1", "priority=high"] {
        let labels = "http.routers.blog.rule=Host(`pay.example`) && Path(`/a`)";
        let answer = beside_payments(&format!("{labels}\nhttp.routers.blog.{fault}"), &[PAY]);
        assert_eq!(answer.summary(), [PAYS], "{fault}");
    }
}

#[test]
fn a_refused_router_with_middlewares_closes_its_containers_others() {
    let labels = "http.routers.blog.rule=Host(`blog.example`)
                  http.routers.admin.rule=PathPrefix(`/admin`)";
    let open = beside_payments(labels, &[PAY]);
    assert_eq!(open.summary(), ["blog Host(`blog.example`) -> http://127.0.0.2:80", PAYS]);
    let guarded = format!("{labels}\nhttp.routers.admin.middlewares=sso@file");
    let closed = beside_payments(&guarded, &[PAY]);
    assert_eq!(closed.summary(), ["blog Host(`blog.example`) -> 503", PAYS]);
    assert!(closed.problems[0].message.contains("other routers are closed"));
}

#[test]
fn the_most_specific_pattern_applies_and_its_entries_are_alternatives() {
    let entries = [
        "*.example=default/payments",
        "*.blog.example=default/bl*",
        "admin.blog.example=default/payments",
        "Both.Example.=default/payments",
        "both.example=arn:aws:ecs:us-east-1:123456789012:service/default/blog",
        "far.test=arn:aws:ecs:us-east-1:222222222222:service/default/blog",
        "lab.test=lab/*",
    ];
    let parameters = entries.map(|it| ("host", it));
    for (host, is_allowed) in [
        ("a.blog.example", true),
        ("a.b.c.blog.example", true),
        ("both.example", true),
        ("example", true),
        ("free.test", true),
        ("blog.example", false),
        ("admin.blog.example", false),
        ("a.b.example", false),
        (&format!("{}example", "a.".repeat(200)), false),
        ("far.test", false),
        ("lab.test", false),
    ] {
        assert_eq!(is_served(&format!("Host(`{host}`)"), &parameters), is_allowed, "{host}");
    }
}

#[test]
fn a_standalone_task_owns_no_host_whatever_it_is_called() {
    let job = TaskRecord { group: "family:payments".to_owned(), ..payments() };
    let answer = render_with(&[job], &Filter::default(), &[("host", "pay.example=default/*")]);
    assert_eq!(answer.reasons(), [Reason::HostNotAllowed]);
}

#[test]
fn a_catch_all_needs_its_entry_and_still_names_no_reserved_host() {
    let allowed = [PAY, ("catchAll", "default/blog")];
    assert!(is_served("PathPrefix(`/`)", &[]));
    assert!(is_served("PathPrefix(`/`)", &allowed));
    assert!(is_served("!Host(`pay.example`)", &allowed));
    assert!(!is_served("Host(`pay.example`) || Path(`/a`)", &allowed));
    assert!(is_served("Host(`pay.example`) || Path(`/a`)", &[PAY, ("supplier", "default/blog")]));
}

#[test]
fn only_a_supplier_leads_to_traefiks_own_services() {
    let router = "http.routers.blog.rule=Host(`blog.example`)\nhttp.routers.blog";
    let by_errors = format!(
        "{router}.middlewares=e
         http.middlewares.e.errors.status=404
         http.middlewares.e.errors.service=api@internal"
    );
    for labels in [format!("{router}.service=api@internal"), by_errors] {
        let answer = beside_payments(&labels, &[PAY]);
        assert_eq!(answer.reasons(), [Reason::HostNotAllowed]);
        assert!(!answer.document.to_string().contains("api@internal"));
        assert_eq!(beside_payments(&labels, &[PAY, ("supplier", "default/blog")]).problems, []);
    }
    assert_eq!(beside_payments(&format!("{router}.service=noop@internal"), &[PAY]).problems, []);
}

#[test]
fn an_entry_that_can_have_no_effect_is_a_warning() {
    let blog = "http.routers.blog.rule=Host(`blog.example`)";
    for parameters in [
        &[("host", "a.example=default/paymnets")][..],
        &[PAY, ("catchAll", "lab/*")],
        &[("catchAll", "default/blog")],
    ] {
        let answer = beside_payments(blog, parameters);
        assert_eq!(answer.warned(), [("", WarningReason::UnmatchedParameter)]);
        assert!(answer.warnings[0].message.contains(parameters[parameters.len() - 1].1));
    }
}

#[test]
fn a_malformed_entry_is_refused_with_its_value_and_the_fix() {
    for (entry, fix) in [
        ("pay.example", "host=HOST=CLUSTER/SERVICE"),
        ("=default/payments", "a host name"),
        ("*=default/payments", "a host name"),
        ("pay.*.example=default/payments", "a host name"),
        ("pay.example:443=default/payments", "without a port"),
        ("https://pay.example=default/payments", "a host name"),
        ("a.example,b.example=default/payments", "a host name"),
        ("bücher.example=default/payments", "ASCII"),
        ("pay.example=payments", "CLUSTER/SERVICE"),
        ("pay.example=*/payments", "CLUSTER/SERVICE"),
        ("pay.example=default/*-api", "may end in *"),
        ("pay.example=arn:aws:ecs:us-east-1:123456789012:service/pay", "lacks the cluster"),
    ] {
        let message = Options::default().set("host", entry).unwrap_err().to_string();
        assert!(
            message.contains(&format!("host is {entry:?}")) && message.contains(fix),
            "{message}"
        );
    }
}

#[test]
fn with_no_reserved_host_both_owners_hear_when_one_takes_the_others() {
    let rule = |rule| format!("http.routers.blog.rule={rule}");
    let taker = rule("Host(`blog.example`) || Host(`Pay.example`)");
    assert_eq!(
        beside_payments(&taker, &[]).warned(),
        ["blog", "payments"].map(|it| (it, WarningReason::TakenHost))
    );
    for deliberate in [
        rule("Host(`pay.example`) && PathPrefix(`/blog`)"),
        rule("HostRegexp(`.+`)"),
        format!("{taker}\nhttp.routers.blog.tls=true"),
    ] {
        assert_eq!(beside_payments(&deliberate, &[]).warnings, [], "{deliberate}");
    }
}

#[test]
fn a_request_goes_to_the_highest_router_that_matches_it() {
    let labels = "http.routers.blog.rule=Host(`pay.example`) && PathPrefix(`/blog`)
                  http.routers.beta.rule=Host(`pay.example`) && Path(`/blog`) && Header(`a`, `b`)
                  http.routers.secure.rule=HostRegexp(`^pay`)
                  http.routers.secure.tls=true
                  http.routers.other.rule=Host(`blog.example`)";
    let records = Records::from_iter([payments(), task("blog", 2, labels)]);
    let (selection, home) = (Filter::default().apply(&records), model::Home::default());
    let configuration = crate::traefik::build(&selection, &Options::default(), &home, None);
    let ask = |path| {
        let routers = Request { host: "PAY.example.", path }.routers(&configuration);
        Vec::from_iter(routers.into_iter().map(|(route, chance)| (route.router.as_str(), chance)))
    };
    let (wins, may_win) = (Chance::Wins, Chance::MayWin);
    assert_eq!(ask(Some("/")), [("pay", wins), ("secure", wins)]);
    assert_eq!(
        ask(Some("/blog")),
        [("beta", may_win), ("blog", wins), ("pay", Chance::Loses), ("secure", wins)]
    );
    assert_eq!(ask(None), [("beta", may_win), ("blog", may_win), ("pay", wins), ("secure", wins)]);
}
