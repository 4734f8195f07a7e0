use super::*;

const WEB: &str = "http.routers.web.rule=Host(`a`)\nhttp.services.web.loadbalancer.server.port=80";

fn guarded(service: &str, n: u8, users: &str) -> TaskRecord {
    let labels = format!(
        "http.routers.{service}.middlewares=secure
         http.middlewares.secure.chain.middlewares=auth@ecs
         http.middlewares.auth.basicauth.{users}"
    );
    task(service, n, &labels)
}

/// The users that the router's first middleware, a chain, lets in.
fn users<'a>(answer: &'a Answer, router: &str) -> &'a Value {
    let chain = answer.http("routers", router)["middlewares"][0].as_str().unwrap();
    let auth = answer.http("middlewares", chain)["chain"]["middlewares"][0].as_str().unwrap();
    &answer.http("middlewares", auth)["basicAuth"]["users"]
}

#[test]
fn equal_objects_merge_in_one_cluster_however_they_spell_a_default() {
    let explicit = format!(
        "{WEB}\nhttp.services.web.loadbalancer.passhostheader=1\nhttp.routers.web.tls=false"
    );
    let answer = render(&[task("blue", 1, WEB), task("green", 2, &explicit)]);
    assert_eq!(answer.summary(), ["web Host(`a`) -> http://127.0.0.1:80 http://127.0.0.2:80"]);
    assert_eq!(answer.problems, []);
}

#[test]
fn clusters_merge_only_when_the_url_names_both() {
    let staging = TaskRecord { cluster: ClusterArn::example("staging"), ..task("api", 2, WEB) };
    let records = [task("api", 1, WEB), staging];
    let apart = render(&records);
    assert_eq!(apart.summary(), ["web Host(`a`) -> http://127.0.0.1:80"]);
    assert_eq!(apart.reasons(), [Reason::DuplicateRouter, Reason::NameConflict]);

    let both = Filter { clusters: vec!["default".into(), "staging".into()], ..Filter::default() };
    let merged = render_with(&records, &both, &[]);
    assert_eq!(merged.summary(), ["web Host(`a`) -> http://127.0.0.1:80 http://127.0.0.2:80"]);
}

#[test]
fn a_closed_router_never_hands_its_requests_to_another_cluster() {
    let staging = TaskRecord { cluster: ClusterArn::example("staging"), ..task("api", 2, WEB) };
    assert_eq!(
        render(&[unready(task("api", 1, WEB)), staging]).summary(),
        ["web Host(`a`) -> 503"]
    );
}

#[test]
fn the_newer_owner_of_a_name_is_served_under_a_suffix() {
    let answer = render(&[
        task("a", 2, "http.routers.web.rule=Host(`a`)"),
        task("b", 1, WEB.replace("`a`", "`b`").as_str()),
    ]);
    assert_eq!(
        answer.summary(),
        ["web Host(`b`) -> http://127.0.0.1:80", "web.default-a Host(`a`) -> http://127.0.0.2:80"]
    );
    assert_eq!(answer.reasons(), [Reason::NameConflict]);
}

#[test]
fn references_follow_a_suffix_even_through_chains_that_read_the_same() {
    let borrower = task("c", 3, "http.routers.c.middlewares=secure");
    let answer =
        render(&[guarded("a", 1, "users=ann:x"), guarded("b", 2, "users=bob:x"), borrower]);
    let found = ["a", "b"].map(|router| users(&answer, router).clone());
    assert_eq!(found, [json!(["ann:x"]), json!(["bob:x"])]);
    assert!(answer.routes[2].fails_closed);
}

#[test]
fn another_teams_middleware_never_stands_in_for_an_owners_own() {
    let answer = render(&[guarded("a", 1, "usrs=ann:x"), guarded("b", 2, "users=bob:x")]);
    assert_eq!(Vec::from_iter(answer.routes.iter().map(|it| it.fails_closed)), [true, false]);
    assert_eq!(*users(&answer, "b"), json!(["bob:x"]));
}

#[test]
fn both_sides_hear_when_an_older_service_takes_a_host() {
    let answer =
        render(&[task("thief", 1, "http.routers.web.rule=Host(`a`)"), task("victim", 2, WEB)]);
    assert_eq!(answer.summary(), ["web Host(`a`) -> http://127.0.0.1:80"]);
    assert_eq!(answer.reasons(), [Reason::DuplicateRouter]);
    assert_eq!(answer.warned(), [("thief", WarningReason::ContestedName)]);
}

#[test]
fn routers_of_two_owners_that_tie_are_both_warned() {
    let site =
        |more| task("b", 2, &format!("http.routers.site.rule=Host(`a`)\nhttp.routers.site.{more}"));
    let web = || task("a", 1, &format!("{WEB}\nhttp.routers.web.entrypoints=web"));
    let tied = [("a", WarningReason::TiedRouters), ("b", WarningReason::TiedRouters)];
    for same in ["entrypoints=web,other", "priority=9"] {
        assert_eq!(render(&[web(), site(same)]).warned(), tied, "{same}");
    }
    let taken = [("a", WarningReason::TakenHost), ("b", WarningReason::TakenHost)];
    assert_eq!(render(&[web(), site("priority=10")]).warned(), taken);
    for apart in ["entrypoints=other", "tls=true"] {
        assert_eq!(render(&[web(), site(apart)]).warned(), [], "{apart}");
    }
}

#[test]
fn a_name_that_clusters_of_two_accounts_have_merges_neither() {
    let cluster = "arn:aws:ecs:us-east-1:222222222222:cluster/default".parse().unwrap();
    let records = [task("api", 1, WEB), TaskRecord { cluster, ..task("api", 2, WEB) }];
    let servers = |clusters: Vec<String>| {
        render_with(&records, &Filter { clusters, ..Filter::default() }, &[]).routes[0]
            .servers
            .len()
    };
    assert_eq!(servers(vec!["default".into()]), 1);
    assert_eq!(servers(records.iter().map(|it| it.cluster.to_string()).collect()), 2);
}

#[test]
fn a_closed_router_takes_nothing_from_a_working_one_with_its_rule() {
    let broken =
        task("a", 1, "http.routers.typo.rule=Host(`a`)\nhttp.routers.typo.listen=internal");
    let answer = render(&[broken, task("b", 2, WEB)]);
    assert_eq!(answer.summary(), ["web Host(`a`) -> http://127.0.0.2:80"]);
}

#[test]
fn two_containers_of_one_task_that_disagree_count_as_two_owners() {
    let mut record = guarded("a", 1, "users=ann:x");
    let sidecar = guarded("b", 1, "users=bob:x").containers.remove(0);
    record.containers.push(Container { name: "sidecar".to_owned(), ..sidecar });
    let answer = render(&[record]);
    assert_eq!([users(&answer, "a"), users(&answer, "b")], [&json!(["ann:x"]), &json!(["bob:x"])]);
    assert_eq!(answer.reasons(), [Reason::NameConflict; 4]);
}

#[test]
fn the_older_owner_keeps_the_default_tls_store() {
    let store = |resolver| format!("tls.stores.default.defaultgeneratedcert.resolver={resolver}");
    let answer = render(&[task("a", 1, &store("one")), task("b", 2, &store("two"))]);
    let expected = json!({"stores": {"default": {"defaultGeneratedCert": {"resolver": "one"}}}});
    assert_eq!(answer.document["tls"], expected);
    assert_eq!(answer.reasons(), [Reason::NameConflict]);
}

/// A router of the service's own name for `host`, which leads to the Traefik service `app`.
fn with_app(service: &str, n: u8, host: &str, more: &str) -> TaskRecord {
    let labels = format!(
        "http.routers.{service}.rule=Host(`{host}`)\nhttp.services.app.loadbalancer.server.port=80\n{more}"
    );
    task(service, n, &labels)
}

#[test]
fn equal_services_keep_their_own_servers_unless_their_routers_merge_too() {
    let records = [with_app("blog", 1, "blog", ""), with_app("pay", 2, "pay", "")];
    assert_eq!(
        render(&records).summary(),
        ["blog Host(`blog`) -> http://127.0.0.1:80", "pay Host(`pay`) -> http://127.0.0.2:80"]
    );
    let extra = task("b", 2, &format!("{WEB}\nhttp.routers.extra.rule=Host(`b`)"));
    assert_eq!(
        render(&[task("a", 1, WEB), extra]).summary(),
        ["extra Host(`b`) -> http://127.0.0.2:80", "web Host(`a`) -> http://127.0.0.1:80"]
    );
}

#[test]
fn a_third_party_cannot_name_a_service_that_two_owners_have() {
    let third = task("c", 3, "http.routers.c.rule=Host(`c`)\nhttp.routers.c.service=app");
    let answer = render(&[with_app("a", 1, "a", ""), with_app("b", 2, "b", ""), third]);
    assert_eq!(answer.summary()[2], "c Host(`c`) -> 503");
}

#[test]
fn a_standalone_task_never_serves_an_ecs_services_route() {
    let job = |family: &str, labels: &str| TaskRecord {
        group: format!("family:{family}"),
        ..task(family, 1, labels)
    };
    let longer = WEB.replace("Host(`a`)", "Host(`a`) || Host(`b`)");
    for job in [job("api", WEB), job("api", &longer), job("other", WEB)] {
        let answer = render(&[job.clone(), task("api", 2, WEB)]);
        assert_eq!(answer.summary(), ["web Host(`a`) -> http://127.0.0.2:80"]);
        assert_eq!(
            render(&[job, unready(task("api", 2, WEB))]).summary(),
            ["web Host(`a`) -> 503"]
        );
    }
    let migration = render(&[job("api", WEB), task("api", 2, WEB)]);
    assert_eq!(
        (migration.reasons(), migration.warned()),
        (vec![], vec![("api", WarningReason::StandaloneTask)])
    );
    let preview = job("api", "http.routers.preview.rule=Host(`p`)");
    assert_eq!(render(&[preview, task("api", 2, WEB)]).routes.len(), 2);
}

#[test]
fn of_identical_routers_the_guarded_one_wins_then_the_working_one_then_the_older() {
    let router = |service: &str, n, rule: &str, guard: &str| {
        let labels = format!(
            "http.routers.{service}.rule={rule}\nhttp.routers.{service}.middlewares={guard}"
        );
        task(service, n, &labels)
    };
    let rule = "Host(`a`) && Path(`/`)";
    for same in [rule, "Path(`/`) && host(\"A\")"] {
        let (old, new) =
            (|guard| router("old", 1, rule, guard), |guard| router("new", 2, same, guard));
        for (records, winner) in [
            ([old(""), new("")], "old"),
            ([unready(old("")), new("")], "new"),
            ([old(""), new("sso@file")], "new"),
            ([old(""), unready(new("sso@file"))], "new"),
            ([old(""), new("absent")], "new"),
            ([unready(old("sso@file")), new("sso@file")], "new"),
        ] {
            let answer = render(&records);
            assert_eq!(Vec::from_iter(answer.routes.iter().map(|it| &it.router)), [winner]);
            assert!(answer.reasons().contains(&Reason::DuplicateRouter));
        }
    }
}
