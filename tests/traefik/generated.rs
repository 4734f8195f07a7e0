//! Whatever the labels, real Traefik takes the document, reads it exactly, and disables no router
//! that we have not spoken of.

use std::sync::LazyLock;

use model::{ClusterArn, TaskRecord};
use model::{Problem, Reason};
use regex::Regex;
use render::traefik::Options;
use serde_json::Value;

use crate::fields::SETTABLE;
use crate::generator::Generator;
use crate::proxy::{Proxy, enabled, review, setting, task};

const SETS_PER_DOCUMENT: u64 = 100;

#[tokio::test]
async fn traefik_2_11_takes_every_document() {
    takes_every_document("2.11.2").await;
}

#[tokio::test]
async fn traefik_3_0_takes_every_document() {
    takes_every_document("3.0.0").await;
}

#[tokio::test]
async fn traefik_3_6_takes_every_document() {
    takes_every_document("3.6.12").await;
}

#[tokio::test]
async fn traefik_3_7_takes_every_document() {
    takes_every_document("3.7.1").await;
}

/// First each field alone, which proves that the schema gives the release none that it lacks. Then
/// `TRAEFIK_LABEL_SETS` generated label sets, from `TRAEFIK_LABEL_SEED` on.
async fn takes_every_document(version: &str) {
    let proxy = Proxy::start(version).await;
    let mut options = Options::default();
    options.set("version", version).unwrap();

    let alone = SETTABLE.iter().enumerate().map(|(n, field)| {
        let name = format!("f{n}");
        task(&name, enabled(field.labels(&name, proxy.port)), proxy.port)
    });
    for problem in check(&proxy, &options, "alone", alone.collect()).await.1 {
        let is_store = problem.reason == Reason::NameConflict && problem.message.contains("store");
        // Traefik 2 has `contentType`, but not as a switch.
        let is_switch =
            version.starts_with('2') && problem.message.contains("contentType takes no");
        assert!(is_store || is_switch || problem.reason == Reason::NeedsNewerTraefik, "{problem}");
    }

    let (first, sets) = (setting("TRAEFIK_LABEL_SEED", 0), setting("TRAEFIK_LABEL_SETS", 400));
    let (mut open, mut problems) = (0, 0);
    for seed in (first..).take(sets.div_ceil(SETS_PER_DOCUMENT).try_into().unwrap()) {
        let mut generator = Generator::new(seed, proxy.port);
        let fleet = (0..SETS_PER_DOCUMENT).map(|n| {
            let service = format!("s{}", generator.rng.u64(..SETS_PER_DOCUMENT));
            let mut record = task(&service, generator.label_set(), proxy.port);
            record.revision = n.try_into().unwrap();
            record.deployed_at = jiff::Timestamp::from_second(generator.rng.i64(1..100)).ok();
            record.containers[0].has_health_check = generator.rng.u8(..10) == 0;
            if generator.rng.u8(..10) == 0 {
                record.cluster = ClusterArn::example("other");
            }
            record
        });
        let counts = check(&proxy, &options, &format!("seed-{seed}"), fleet.collect()).await;
        (open, problems) = (open + counts.0, problems + counts.1.len() as u64);
    }
    println!("Traefik {version}: {sets} label sets, {open} open routers, {problems} problems");
    assert!(open > sets / 10 && problems > sets / 10, "the generator must reach both outcomes");
}

/// Loads a fleet beside a healthy neighbour. Returns the count of open routers, and the problems.
async fn check(
    proxy: &Proxy,
    options: &Options,
    name: &str,
    mut fleet: Vec<TaskRecord>,
) -> (u64, Vec<Problem>) {
    let rule = (format!("traefik.http.routers.{name}.rule"), "Host(`neighbour`)".to_owned());
    fleet.push(task("neighbour", enabled([rule]), proxy.port));
    let (configuration, notices) = review(fleet.iter().cloned(), options);
    let bytes = configuration.to_bytes();
    let reversed = review(fleet.into_iter().rev(), options).0;
    assert!(bytes == reversed.to_bytes(), "{name}: equal records gave other bytes");
    let document: Value = serde_json::from_slice(&bytes).unwrap();
    assert_dials_only(proxy.port, &document);

    // A rejected document would leave the last one in force, and that has no router of this name.
    let neighbour = format!("{name}@http");
    let loaded = proxy.load(bytes, &neighbour).await;
    assert_eq!(loaded["routers"][&neighbour]["status"], "enabled", "{name}");
    let servers = &loaded["services"]["service-neighbour-app@http"]["loadBalancer"]["servers"];
    assert_eq!(servers[0]["url"], format!("http://127.0.0.1:{}", proxy.port), "{name}");

    let routes = configuration.routes();
    for route in &routes {
        let section = format!("{}Routers", route.protocol).replace("httpR", "r");
        let router = &loaded[section][format!("{}@http", route.router)];
        let sent = &document[route.protocol.to_string()]["routers"][&route.router];
        let [read, sent] = [router, sent].map(|it| it["rule"].as_str().unwrap_or_default());
        assert_eq!(read, sent, "{name}: {route:?}");
        assert!(router.is_object(), "{name}: {route:?}");
        assert!(is_accounted_for(router), "{name}: no word about {router}");
    }
    for (middleware, sent) in document["http"]["middlewares"].as_object().into_iter().flatten() {
        let read = &loaded["middlewares"][format!("{middleware}@http")];
        assert!(is_read_exactly(sent, read), "{name}: sent {sent}, but Traefik has {read}");
    }
    let open = routes.iter().filter(|route| !route.fails_closed).count();
    (open as u64, notices.problems.expand())
}

/// What Traefik says when the cause is outside the document: a plugin, another provider's object,
/// or an entry point or a file of its own host.
static BEYOND_THE_DOCUMENT: LazyLock<Regex> = LazyLock::new(|| {
    let files = "no such file or directory|cert file does not exist|failed to parse CA";
    Regex::new(&format!("plugin|@|no valid entryPoint|{files}")).unwrap()
});

fn is_accounted_for(router: &Value) -> bool {
    let errors = router["error"].to_string().replace("@http", "");
    router["status"] != "disabled" || BEYOND_THE_DOCUMENT.is_match(&errors)
}

/// Traefik's API leaves out zero values, qualifies a chain's names, and has its own spelling
/// of durations.
fn is_read_exactly(sent: &Value, read: &Value) -> bool {
    match sent {
        Value::Object(fields) => fields.iter().all(|(key, it)| is_read_exactly(it, &read[key])),
        Value::Array(items) if items.is_empty() => true,
        Value::Array(items) => read.as_array().is_some_and(|read| {
            items.len() == read.len() && items.iter().zip(read).all(|(a, b)| is_read_exactly(a, b))
        }),
        Value::String(text) if is_duration(text) || *read == format!("{text}@http") => true,
        _ => sent == read || (read.is_null() && (*sent == false || *sent == 0 || sent == "")),
    }
}

fn is_duration(text: &str) -> bool {
    text.ends_with('s') && text.trim_end_matches(['n', 'm', 's']).parse::<i64>().is_ok()
}

/// No generated label may send Traefik anywhere but to the test's own server.
fn assert_dials_only(port: u16, value: &Value) {
    let own = format!("127.0.0.1:{port}");
    let is_own = |target: &Value| {
        target
            .as_str()
            .is_none_or(|it| it.trim_end_matches("/at").rsplit("://").next() == Some(&own))
    };
    for (key, inner) in value.as_object().into_iter().flatten() {
        let is_safe = match key.as_str() {
            "servers" => inner
                .as_array()
                .unwrap()
                .iter()
                .all(|it| is_own(&it["url"]) && is_own(&it["address"])),
            "forwardAuth" => is_own(&inner["address"]),
            "redis" => inner["endpoints"] == Value::from([own.as_str()]),
            "healthCheck" => {
                inner.get("port").is_none_or(|it| *it == port)
                    && inner.get("path").is_none_or(|it| it == "/up")
            }
            _ => true,
        };
        assert!(is_safe, "{key}: {inner}");
        assert_dials_only(port, inner);
    }
}
