use super::*;

#[test]
fn labels_are_read_by_traefiks_rules() {
    let answer = render(&[task(
        "api",
        1,
        "HTTP.Routers.Web.Rule=Host(`a`)
         http.routers.web.entrypoints=web , websecure
         http.routers.web.priority=+7
         http.routers.web.middlewares=zip@ecs,auth@file
         http.routers.web.tls.domains[2].main=two
         http.routers.web.tls.domains[10].main=ten
         http.middlewares.zip.compress=TRUE
         http.services.s.loadbalancer.sticky=no
         http.services.s.loadbalancer.sticky.cookie.secure=maybe
         http.services.s.loadbalancer.healthcheck.interval=90
         http.middlewares.p.plugin.Demo.list[0]=x
         http.middlewares.p.plugin.Demo.rules[0].to=a,b
         docker.network=ignored",
    )]);
    assert_eq!(answer.problems, []);
    assert_eq!(
        answer.document["http"],
        json!({
            "routers": {"Web": {
                "rule": "Host(`a`)", "entryPoints": ["web", "websecure"], "priority": 7,
                "middlewares": ["zip", "auth@file"], "service": "s",
                "tls": {"domains": [{"main": "ten"}, {"main": "two"}]},
            }},
            "middlewares": {
                "zip": {"compress": {}},
                "p": {"plugin": {"Demo": {"list": ["x"], "rules": [{"to": "a,b"}]}}},
            },
            "services": {"s": {"loadBalancer": {
                "sticky": false, "healthCheck": {"interval": "90s"},
                "servers": [{"url": "http://127.0.0.1:80"}],
            }}},
        })
    );
}

#[test]
fn a_bad_label_names_its_fix_and_closes_the_routers_that_need_it() {
    use Reason::{ForbiddenLabel, InvalidLabel, UnknownLabel};
    let long = format!("http.routers.{}.rule=Host(`b`)", "n".repeat(601));
    let deep = format!("http.middlewares.m.plugin.p{}=1", ".a".repeat(40));
    for (label, reason, fix) in [
        ("http.services.s.loadbalancer.sever.port=80", UnknownLabel, "s.loadbalancer.server.port."),
        ("http.services.s.loadbalancer.port=80", UnknownLabel, "s.loadbalancer.server.port."),
        ("htp.routers.web.middlewares=auth", UnknownLabel, "traefik.http.routers.web.middlewares."),
        ("http.routers.web.middlewares[0]=auth", UnknownLabel, "with commas"),
        (
            "http.middlewares.m.headers.customrequestheaders.a.b=1",
            UnknownLabel,
            "cannot hold a dot",
        ),
        ("http.routers..rule=x", UnknownLabel, "stray dot"),
        ("http.routers.web.tls.domains.[0].main=x", UnknownLabel, "bracket"),
        ("http.routers.web].rule=x", UnknownLabel, "bracket"),
        ("enabled=true", UnknownLabel, "traefik.enable."),
        (&long, UnknownLabel, "too long"),
        (&deep, UnknownLabel, "too deeply"),
        ("http.routers.web.priority=high", InvalidLabel, "is \"high\", but must be a whole number"),
        ("http.middlewares.m.headers=true", InvalidLabel, "takes no value"),
        ("http.routers.web.tls.domains=a", InvalidLabel, "domains.0.main"),
        ("http.routers.web.entrypoints=a║b", InvalidLabel, "U+2551"),
        ("http.middlewares.m.plugin.p.a=║x", InvalidLabel, "U+2551"),
        ("http.services.s.loadbalancer.server.scheme=ht tp", InvalidLabel, "not a scheme"),
        ("http.services.s.middlewares=a@file", InvalidLabel, "no load balancer"),
        ("http.services.s.weighted.services[0].name=x", ForbiddenLabel, "file provider"),
        ("tcp.services.s.loadbalancer.server.address=127.0.0.1:1", ForbiddenLabel, "address"),
        ("tls.stores.default.defaultcertificate.certfile=/a", ForbiddenLabel, "file provider"),
        ("http.routers.rule=Host(`b`)", InvalidLabel, "traefik.http.routers.<name>.rule"),
    ] {
        let user =
            if label.contains("middlewares.m.") { "http.routers.web.middlewares=m" } else { "" };
        let bad = task("bad", 1, &format!("http.routers.web.rule=Host(`a`)\n{user}\n{label}"));
        let is_unneeded = label.starts_with("tcp.") || label.starts_with("tls.stores.");
        let web = if is_unneeded { "http://127.0.0.1:80" } else { "503" };
        let answer = render(&[bad, task("good", 2, "")]);
        assert_eq!(answer.reasons(), [reason], "{label}");
        let problem = &answer.problems[0];
        assert_eq!(problem.label, label.split_once('=').map(|(key, _)| format!("traefik.{key}")));
        assert!(problem.message.contains(fix), "{problem}");
        assert_eq!(
            answer.summary(),
            [
                "service-good-app Host(`service-good-app`) -> http://127.0.0.2:80",
                &format!("web Host(`a`) -> {web}")
            ],
            "{label}"
        );
    }
}

#[test]
fn one_service_of_300_with_a_typo_leaves_299_served_and_each_of_its_tasks_is_named() {
    let fleet: Vec<_> = (0..303)
        .map(|n| {
            let (n, field) = if n < 299 { (n, "server") } else { (299, "sever") };
            task(&format!("s{n}"), 1, &format!("http.services.s{n}.loadbalancer.{field}.port=80"))
        })
        .collect();
    let answer = render(&fleet);
    assert_eq!(answer.routes.iter().filter(|route| !route.fails_closed).count(), 299);
    assert_eq!(
        Vec::from_iter(answer.problems.iter().map(Problem::to_string)),
        ["default/s299: container \"app\": traefik.http.services.s299.loadbalancer.sever.port is not a \
          Traefik label: the nearest is traefik.http.services.s299.loadbalancer.server.port.";
            4]
    );
}

#[test]
fn a_field_needs_the_release_that_has_it() {
    let strategy = "http.services.s.loadbalancer.strategy=p2c";
    let backported = "http.middlewares.m.forwardauth.maxresponsebodysize=1";
    for (label, version, needed) in [
        (strategy, "3.3.7", Some("3.4")),
        (strategy, "v3.4", None),
        (backported, "2.11", Some("2.11.38")),
        (backported, "2.11.38", None),
        (backported, "3.0", Some("3.6.9")),
        (backported, "3.7", None),
        ("http.middlewares.m.plugin.p.a.b[0].c[0]=x", "3.0", Some("3.3.4")),
        ("http.middlewares.m.plugin.p.b[0].c[0]=x", "3.0", None),
    ] {
        let answer =
            render_with(&[task("a", 1, label)], &Filter::default(), &[("version", version)]);
        assert_eq!(answer.reasons(), Vec::from_iter(needed.map(|_| Reason::NeedsNewerTraefik)));
        for (problem, needed) in answer.problems.iter().zip(needed) {
            assert!(problem.message.contains(&format!("version={needed} ")), "{problem}");
        }
    }
}

#[test]
fn a_problem_quotes_no_value_of_a_middleware_or_rule() {
    for label in [
        "http.middlewares.m.basicauth.removeheader=hunter2",
        "http.middlewares.m.basicauth.user=hunter2",
        "http.middlewares.m.basicauth.users=hunter2║",
        "http.middleware.m.retry.attempts=hunter2",
        "http.routers.r.rule=Heder(`Key`, `hunter2`)",
    ] {
        let problems = render(&[task("a", 1, label)]).problems;
        assert!(!problems.is_empty() && !format!("{problems:?}").contains("hunter2"), "{label}");
    }
}

#[test]
fn a_closed_router_keeps_the_rule_and_entry_points_that_were_meant() {
    let labels = "http.router.web.rul=Host(`a`)
                  http.router.web.entrypoint=internal
                  http.router.web.tls.certresolvr=acme
                  http.router.web.middlewares=auth@file";
    assert_eq!(
        *render(&[task("a", 1, labels)]).http("routers", "web"),
        json!({
            "rule": "Host(`a`)", "entryPoints": ["internal"], "tls": {"certResolver": "acme"},
            "service": "cloudmap-sd.unavailable",
        })
    );
}

#[test]
fn a_tcp_catch_all_with_unknown_entry_points_is_left_out() {
    let labels = "tcp.routers.db.rule=HostSNI(`*`)\ntcp.routers.db.listen=postgres";
    assert_eq!(render(&[task("a", 1, labels)]).routes, []);
}

#[test]
fn a_flaw_in_one_router_spares_the_containers_others() {
    let answer = render(&[task(
        "a",
        1,
        "http.services.one.loadbalancer.server.port=1
         http.services.two.loadbalancer.server.port=2
         http.routers.fine.service=one
         http.routers.fine.rule=host(\"a\") && !(PATH(`/x`) || Pathprefix(`/y`,))
         http.routers.unlinked.rule=Host(`b`)
         http.routers.unreadable.rule=Host('c')
         tcp.routers.ruleless.entrypoints=db",
    )]);
    assert_eq!(
        answer.summary(),
        [
            "fine host(\"a\") && !(PATH(`/x`) || Pathprefix(`/y`,)) -> http://127.0.0.1:1",
            "unlinked Host(`b`) -> 503"
        ]
    );
    assert_eq!(
        answer.reasons(),
        [Reason::IncompleteRouter, Reason::InvalidLabel, Reason::IncompleteRouter]
    );
}

#[test]
fn a_router_fails_closed_when_traefik_could_not_build_what_it_names() {
    for labels in [
        "",
        "http.middlewares.m.chain.middlewares=absent",
        "http.middlewares.m.chain.middlewares=m",
        "http.middlewares.m.errors.service=absent",
        "http.middlewares.m.compress=false",
        "http.middlewares.m.basicauth.realm=nobody",
        "http.middlewares.m.basicauth.users=ann",
        "http.middlewares.m.digestauth.users=ann:hash",
        "http.middlewares.m.ipallowlist.sourcerange=10.0.0.0/33",
        "http.middlewares.m.ipwhitelist.ipstrategy=true",
        "http.middlewares.m.ratelimit.redis.poolsize=-1",
        "http.middlewares.m.compress=true\nhttp.middlewares.m.retry.attempts=2",
        "http.middlewares.m.compress=true\nhttp.services.s.loadbalancer.serverstransport=absent",
    ] {
        let router = "http.routers.web.rule=Host(`a`)\nhttp.routers.web.middlewares=m";
        let answer = render(&[task("a", 1, &format!("{router}\n{labels}"))]);
        assert_eq!(answer.summary(), ["web Host(`a`) -> 503"], "{labels}");
        assert_ne!(answer.problems, [], "{labels}");
    }
}
