//! Who has a shared middleware's name, when one of those that want it is a guard.

use super::*;

const GUARD: &str = "http.middlewares.secure.basicauth.users=ann:x";
const HARMLESS: &str = "http.middlewares.secure.headers.framedeny=true";
const SUPPLIER: [(&str, &str); 1] = [("supplier", "default/platform")];

fn borrower() -> TaskRecord {
    task("shop", 9, "http.routers.shop.middlewares=secure")
}

/// A service whose own router uses `secure`.
fn owner(service: &str, n: u8, labels: &str) -> TaskRecord {
    task(service, n, &format!("http.routers.{service}.middlewares=secure\n{labels}"))
}

fn in_staging(record: TaskRecord) -> TaskRecord {
    TaskRecord { cluster: ClusterArn::example("staging"), ..record }
}

/// The type of the router's middleware, or `503`.
fn behind<'a>(answer: &'a Answer, router: &str) -> &'a str {
    let Some(name) = answer.http("routers", router)["middlewares"][0].as_str() else {
        return "503";
    };
    answer.http("middlewares", name).as_object().unwrap().keys().next().unwrap()
}

#[test]
fn an_older_harmless_middleware_never_replaces_a_guard() {
    for (guard, ty) in [
        (GUARD, "basicAuth"),
        ("http.middlewares.secure.digestauth.users=ann:r:x", "digestAuth"),
        ("http.middlewares.secure.forwardauth.address=http://127.0.0.1:1", "forwardAuth"),
        ("http.middlewares.secure.ipallowlist.sourcerange=127.0.0.9", "ipAllowList"),
        ("http.middlewares.secure.ipwhitelist.sourcerange=127.0.0.9", "ipWhiteList"),
        ("http.middlewares.secure.plugin.sso.realm=r", "plugin"),
        ("http.middlewares.secure.chain.middlewares=sso@file", "chain"),
        (
            "http.middlewares.secure.chain.middlewares=a\nhttp.middlewares.a.basicauth.users=a:x",
            "chain",
        ),
    ] {
        let answer = render(&[owner("old", 1, HARMLESS), owner("platform", 2, guard), borrower()]);
        let found = ["old", "platform", "shop"].map(|router| behind(&answer, router));
        assert_eq!(found, ["headers", ty, "503"], "{guard}");
        assert_eq!(*answer.http("middlewares", "secure"), Value::Null, "{guard}");
        let reasons = [Reason::NameConflict, Reason::NameConflict, Reason::ContestedGuard];
        assert_eq!(answer.reasons(), reasons, "{guard}");
    }
}

#[test]
fn no_third_party_may_use_a_guards_name_that_two_owners_disagree_on() {
    let other = GUARD.replace("ann", "bob");
    for (first, second) in [(GUARD, HARMLESS), (GUARD, &other), (&other, GUARD)] {
        let records = [owner("platform", 1, first), owner("new", 2, second), borrower()];
        let answer = render(&records);
        assert_eq!([behind(&answer, "platform"), behind(&answer, "shop")], ["basicAuth", "503"]);
        assert_ne!(behind(&answer, "new"), "503");
        assert!(answer.reasons().contains(&Reason::ContestedGuard));
        assert_eq!(
            behind(&render_with(&records, &Filter::default(), &SUPPLIER), "shop"),
            "basicAuth"
        );
    }
    let equal = render(&[owner("platform", 1, GUARD), owner("new", 2, GUARD), borrower()]);
    assert_eq!((behind(&equal, "shop"), equal.reasons()), ("basicAuth", vec![]));
}

#[test]
fn another_provider_gets_a_guard_of_two_clusters_only_if_they_agree() {
    for (staging, has_name) in [(GUARD.to_owned(), true), (GUARD.replace("ann", "bob"), false)] {
        let answer = render(&[in_staging(owner("lab", 1, &staging)), owner("platform", 2, GUARD)]);
        assert_eq!(answer.http("middlewares", "secure").is_object(), has_name);
    }
}

#[test]
fn a_standalone_task_with_another_password_contests_nothing() {
    let job = owner("job", 1, &GUARD.replace("ann", "bob"));
    let job = TaskRecord { group: "family:job".to_owned(), ..job };
    let answer = render(&[job, owner("platform", 2, GUARD), borrower()]);
    assert_eq!(answer.http("middlewares", "secure")["basicAuth"]["users"], json!(["ann:x"]));
    assert_eq!(behind(&answer, "shop"), "basicAuth");
}

#[test]
fn no_router_reaches_another_owners_guarded_service_even_if_that_is_a_supplier() {
    let app = "http.services.app.loadbalancer.server.port=80";
    let stray = task("shop", 9, "http.routers.shop.service=app");
    let records = [owner("platform", 1, &format!("{GUARD}\n{app}")), stray.clone()];
    let is_open = |answer: Answer| !answer.routes.iter().any(|it| it.fails_closed);
    assert_eq!(render(&records).reasons(), [Reason::GuardedService]);
    assert!(!is_open(render(&records)));
    assert!(!is_open(render_with(&records, &Filter::default(), &SUPPLIER)));
    let second = "http.routers.platform.service=own\nhttp.services.own.loadbalancer.server.port=80";
    assert!(is_open(render(&[
        owner("platform", 1, &format!("{GUARD}\n{app}\n{second}")),
        stray.clone()
    ])));
    assert!(is_open(render(&[task("login", 1, app), stray])));
}

#[test]
fn a_guard_is_not_replaced_during_the_deploy_that_disarms_its_twin() {
    let records = [
        owner("old", 1, GUARD),
        owner("platform", 2, GUARD),
        owner("old", 3, HARMLESS),
        borrower(),
    ];
    assert_eq!(behind(&render(&records), "shop"), "503");
}

#[test]
fn a_container_that_traefik_would_drop_gives_way_but_a_guard_only_to_a_guard() {
    let misspelt = |labels: &str| format!("{labels}\nhttp.routers.old.prority=1");
    for (old, young, expected) in [
        (misspelt(HARMLESS), GUARD, "basicAuth"),
        (HARMLESS.replace("framedeny", "framdeny"), GUARD, "basicAuth"),
        (GUARD.replace("users", "usrs"), GUARD, "basicAuth"),
        (GUARD.replace("users", "usrs"), HARMLESS, "503"),
        (GUARD.replace("basicauth", "password"), HARMLESS, "503"),
        (misspelt(GUARD), HARMLESS, "503"),
    ] {
        let answer = render(&[owner("old", 1, &old), owner("young", 2, young), borrower()]);
        assert_eq!(behind(&answer, "shop"), expected, "{old}");
    }
}

#[test]
fn a_supplier_wins_and_nobody_replaces_it_while_it_is_down() {
    let weaker = "http.middlewares.secure.ipallowlist.sourcerange=0.0.0.0/0";
    for (rival, ty) in [(HARMLESS, "headers"), (weaker, "ipAllowList")] {
        let records = [owner("old", 1, rival), borrower(), owner("platform", 2, GUARD)];
        let up = render_with(&records, &Filter::default(), &SUPPLIER);
        assert_eq!([behind(&up, "old"), behind(&up, "shop")], [ty, "basicAuth"]);

        let down = render_with(&records[..2], &Filter::default(), &SUPPLIER);
        assert_eq!([behind(&down, "old"), behind(&down, "shop")], [ty, "503"]);
        // Nor for the file provider's `secure@http`.
        assert_eq!(*down.http("middlewares", "secure"), Value::Null);
        assert_eq!(down.warned(), [("", WarningReason::UnmatchedParameter)]);
    }
}

#[test]
fn nobody_adds_servers_to_a_suppliers_service() {
    let login = "http.services.login.loadbalancer.server.port=80";
    let user = task("shop", 9, "http.routers.shop.service=login");
    let records = [task("old", 1, login), task("platform", 2, login), user];
    let routes = render_with(&records, &Filter::default(), &SUPPLIER).routes;
    let shop = routes.iter().find(|route| route.router == "shop").unwrap();
    assert_eq!(*shop.servers, ["http://127.0.0.2:80"]);
}

#[test]
fn a_bare_supplier_is_of_the_stacks_own_account() {
    let cluster = "arn:aws:ecs:us-east-1:222222222222:cluster/default".parse().unwrap();
    let records = [TaskRecord { cluster, ..owner("platform", 1, GUARD) }, borrower()];
    let arn = "arn:aws:ecs:us-east-1:222222222222:service/default/platform";
    for (supplier, expected) in [("default/platform", "503"), (arn, "basicAuth")] {
        let answer = render_with(&records, &Filter::default(), &[("supplier", supplier)]);
        assert_eq!(behind(&answer, "shop"), expected);
    }
}

#[test]
fn a_reference_stays_in_its_cluster_unless_the_url_names_both_or_a_supplier() {
    let records = [in_staging(owner("lab", 1, HARMLESS)), borrower()];
    let open = render(&records);
    assert_eq!(behind(&open, "shop"), "503");
    assert!(open.problems[0].message.contains("only another cluster has"), "{}", open.problems[0]);
    let only = |clusters: &[&str]| Filter {
        clusters: clusters.iter().map(|it| it.to_string()).collect(),
        ..Filter::default()
    };
    assert_eq!(behind(&render_with(&records, &only(&["default"]), &[]), "shop"), "503");
    assert_eq!(behind(&render_with(&records, &Filter::default(), &SUPPLIER), "shop"), "503");
    let both = render_with(&records, &only(&["default", "staging"]), &[]);
    let supplied = render_with(&records, &Filter::default(), &[("supplier", "staging/lab")]);
    assert_eq!([behind(&both, "shop"), behind(&supplied, "shop")], ["headers"; 2]);
}

#[test]
fn another_clusters_supplier_does_not_stand_in_for_one_that_is_down() {
    let both = [SUPPLIER[0], ("supplier", "staging/platform")];
    let records = [in_staging(owner("platform", 1, GUARD)), borrower()];
    assert_eq!(behind(&render_with(&records, &Filter::default(), &both), "shop"), "503");
}

#[test]
fn another_clusters_copy_of_a_supplier_never_supplies_what_this_one_lacks() {
    let all = [SUPPLIER[0], ("supplier", "staging/platform"), ("supplier", "staging/edge")];
    for (other, expected) in [("platform", "503"), ("edge", "basicAuth")] {
        let records = [in_staging(owner(other, 1, GUARD)), task("platform", 2, ""), borrower()];
        assert_eq!(behind(&render_with(&records, &Filter::default(), &all), "shop"), expected);
    }
}
