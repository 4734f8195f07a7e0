//! What we add only for safety.

use super::*;

const FALLBACK: &str = "admin.cloudmap-sd.fallback";
const SITE: &str = "http.routers.site.rule=Host(`a`)";
const ADMIN: &str = "http.routers.admin.rule=Host(`a`) && PathPrefix(`/admin`)
                     http.routers.admin.middlewares=auth";
const SSO: &str = "http.middlewares.auth.chain.middlewares=sso@file";

fn priorities<const N: usize>(answer: &Answer, routers: [&str; N]) -> [Option<i64>; N] {
    routers.map(|it| answer.http("routers", it)["priority"].as_i64())
}

#[test]
fn a_router_that_traefik_may_drop_unseen_gets_a_closed_one_below_it() {
    for guard in [
        SSO,
        "http.middlewares.auth.plugin.sso.realm=r",
        "http.middlewares.auth.basicauth.usersfile=/users",
        "http.middlewares.auth.forwardauth.tls.ca=/ca",
    ] {
        let own = render(&[task("a", 1, &format!("{SITE}\n{ADMIN}\n{guard}"))]);
        let shared = render(&[task("a", 1, &format!("{SITE}\n{ADMIN}")), task("b", 2, guard)]);
        for answer in [own, shared] {
            let rule = "Host(`a`) && PathPrefix(`/admin`)";
            let closed =
                json!({ "rule": rule, "priority": 32, "service": "cloudmap-sd.unavailable" });
            assert_eq!(*answer.http("routers", FALLBACK), closed, "{guard}");
            assert_eq!(priorities(&answer, ["admin", "site"]), [None; 2]);
            assert!(answer.routes.iter().all(|it| it.router != FALLBACK && !it.fails_closed));
        }
    }
}

#[test]
fn there_is_none_where_nothing_can_be_lost_or_it_could_take_other_teams_requests() {
    for labels in [
        format!("{SITE}\n{ADMIN}\nhttp.middlewares.auth.basicauth.users=a:x"),
        format!("{ADMIN}\n{SSO}"),
        format!("{ADMIN}\n{SSO}\nhttp.routers.site.rule=Host(`b`)"),
        format!("{SITE}\n{ADMIN}\n{SSO}\nhttp.routers.admin.rule=PathPrefix(`/admin`)"),
    ] {
        assert_eq!(*render(&[task("a", 1, &labels)]).http("routers", FALLBACK), Value::Null);
    }
}

#[test]
fn routers_move_down_to_make_room_and_keep_their_order() {
    for (given, expected) in [
        ([3, 2, 1], [3, 2, 1, -1]),
        ([2, 1, -5], [2, 1, -1, -5]),
        ([1, -1, -2], [1, -1, -2, -3]),
        ([9, 5, 1], [9, 8, 5, 1]),
    ] {
        let [admin, site, all] = given;
        let own = format!(
            "{SITE}\n{ADMIN}\n{SSO}\nhttp.routers.admin.priority={admin}\nhttp.routers.site.priority={site}"
        );
        let others = format!(
            "http.routers.all.rule=PathPrefix(`/`)\nhttp.routers.all.priority={all}
             http.routers.far.rule=Host(`b`)\nhttp.routers.far.priority={site}"
        );
        let answer = render(&[task("a", 1, &own), task("b", 2, &others)]);
        assert_eq!(priorities(&answer, ["admin", FALLBACK, "site", "all"]), expected.map(Some));
        assert_eq!(priorities(&answer, ["far"]), [Some(site)]);
    }
}

#[test]
fn of_routers_that_tie_on_some_entry_points_the_guarded_one_stands_higher() {
    let guarded = "http.routers.g.rule=Host(`a`)\nhttp.routers.g.middlewares=sso@file";
    let open = |more| task("a", 1, &format!("{SITE}\nhttp.routers.site.entrypoints={more}"));
    let on_web = task("b", 2, &format!("{guarded}\nhttp.routers.g.entrypoints=web"));
    for (records, site) in [
        ([open("web"), task("b", 2, guarded)], Some(8)),
        ([open("web,other"), on_web.clone()], Some(8)),
        ([open("other"), on_web], None),
    ] {
        assert_eq!(priorities(&render(&records), ["g", "site"]), [None, site]);
    }
    let one_container = render(&[task("a", 1, &format!("{SITE}\n{guarded}"))]);
    assert_eq!(
        priorities(&one_container, ["g", "g.cloudmap-sd.fallback", "site"]),
        [None, Some(8), Some(7)]
    );
}

#[test]
fn a_comparison_sees_none_of_it() {
    let records = [task("a", 1, &format!("{SITE}\n{ADMIN}\n{SSO}")), task("b", 2, "")];
    let document = |options| super::text_of(&records, &options);
    assert!(["sd.fallback", "sd.loop"].iter().all(|it| document(Options::default()).contains(it)));
    assert!(!document(Options::default().without_safeguards()).contains("cloudmap-sd"));
}
