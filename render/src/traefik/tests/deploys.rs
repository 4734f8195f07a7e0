use super::*;

const A: &str = "http.routers.web.rule=Host(`a`)";
const B: &str = "http.routers.web.rule=Host(`b`)";
const BOTH: &str = "http://127.0.0.7:80 http://127.0.0.8:80";

#[test]
fn the_newest_revision_supplies_the_rule_and_both_supply_servers() {
    let answer = render(&[task("api", 7, A), task("api", 8, B)]);
    assert_eq!(answer.summary(), [format!("web Host(`b`) -> {BOTH}")]);
    assert_eq!(answer.problems, []);
}

#[test]
fn a_rollback_wins_because_its_deployment_is_newer() {
    let rolled_back = TaskRecord { revision: 6, ..task("api", 8, A) };
    let answer = render(&[task("api", 7, B), rolled_back]);
    assert_eq!(answer.summary(), [format!("web Host(`a`) -> {BOTH}")]);
}

#[test]
fn a_deployment_counts_only_once_one_of_its_own_tasks_is_ready() {
    let starting = TaskRecord { revision: 7, ..unready(task("api", 9, A)) };
    let answer = render(&[task("api", 7, A), task("api", 8, B), starting]);
    assert_eq!(answer.summary(), [format!("web Host(`b`) -> {BOTH}")]);
}

#[test]
fn a_revision_that_is_unready_or_invalid_leaves_the_old_one_serving() {
    let typo = task("api", 8, &format!("{B}\nhttp.rooters.web.priority=1"));
    for new in [unready(task("api", 8, B)), typo] {
        let answer = render(&[task("api", 7, A), new]);
        assert_eq!(answer.summary(), ["web Host(`a`) -> http://127.0.0.7:80"]);
    }
}

#[test]
fn a_router_that_cannot_work_does_not_replace_one_that_does() {
    for labels in ["http.routers.web.rule=Host(`b`", &format!("{B}\nhttp.routers.web.prority=1")] {
        let answer = render(&[task("api", 7, A), task("api", 8, labels)]);
        assert_eq!(answer.summary(), [format!("web Host(`a`) -> {BOTH}")]);
        assert_eq!(answer.problems.len(), 1);
    }
}

#[test]
fn a_revision_whose_new_guard_cannot_work_gets_no_request_through_the_old_router() {
    for labels in [
        "http.routers.web.middlewares=absent",
        "http.routers.web.middlewares[0]=auth@file",
        "http.routers.site.rule=Host(`a`)\nhttp.routers.site.middlewares=absent",
    ] {
        let answer = render(&[task("api", 7, A), task("api", 8, labels)]);
        assert_eq!(answer.summary(), ["web Host(`a`) -> http://127.0.0.7:80"]);
        assert_eq!(answer.problems.len(), 1);
    }
}

#[test]
fn a_renamed_router_replaces_its_old_self_and_a_dropped_one_lasts_as_long_as_its_tasks() {
    let old = task("api", 7, &format!("{A}\nhttp.routers.legacy.rule=Host(`old`)"));
    let answer = render(&[old, task("api", 8, "http.routers.site.rule=Host(`a`)")]);
    assert_eq!(
        answer.summary(),
        [format!("legacy Host(`old`) -> {BOTH}"), format!("site Host(`a`) -> {BOTH}")]
    );
}

#[test]
fn a_router_with_no_ready_server_fails_closed_and_no_label_is_blamed() {
    let mut stopped = task("api", 7, A);
    stopped.containers[0].running = false;
    for record in [unready(task("api", 7, A)), stopped] {
        let answer = render(&[record]);
        assert_eq!(answer.summary(), ["web Host(`a`) -> 503"]);
        assert_eq!(answer.problems, []);
    }
}

#[test]
fn a_shared_middleware_comes_from_a_task_that_is_not_ready() {
    let auth = unready(task("auth", 1, "http.middlewares.auth.basicauth.users=u:p"));
    let answer =
        render(&[auth, task("api", 2, &format!("{A}\nhttp.routers.web.middlewares=auth"))]);
    assert_eq!(answer.summary()[1], "web Host(`a`) -> http://127.0.0.2:80");
    assert_eq!(*answer.http("middlewares", "auth"), json!({"basicAuth": {"users": ["u:p"]}}));
}
