//! Whose tasks, names and guards are whose.

use std::collections::BTreeSet;

use cloudmap_sd_tests::{App, Lambda, Prometheus, TOKEN, Traefik, binary, definition, eventually};
use model::{Reason, WarningReason};
use serde_json::{Value, json};
use simulator::{ACCOUNT, REGION};

use super::{Company, EUROPE, LAB, PAYMENTS, at};
use crate::{CATALOG, web};

/// `ann:secret`.
const GUARD: &str = "http.middlewares.auth.basicauth.users=ann:{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ=";
const HARMLESS: &str = "http.middlewares.auth.headers.customrequestheaders.x=1";
const GUARDED: &str = "http.routers.api.middlewares=auth";

/// A service `name` whose router `api` takes `host` to `app`, with more labels under `traefik.`.
fn service(name: &str, host: &str, app: &App, more: &[&str]) -> Value {
    let port = app.port().to_string();
    let mut labels = json!({
        "prometheus.io/port": port,
        "traefik.enable": "true",
        "traefik.http.routers.api.rule": format!("Host(`{host}`)"),
        "traefik.http.services.api.loadbalancer.server.port": port,
    });
    for (key, value) in more.iter().filter_map(|it| it.split_once('=')) {
        labels[format!("traefik.{key}")] = json!(value);
    }
    definition(name, "awsvpc", &labels)
}

async fn traefik(address: std::net::SocketAddr, parameters: &str) -> Traefik {
    let url = format!("http://traefik:{TOKEN}@{address}/traefik?{parameters}");
    let traefik = Traefik::start("3.7.1", &Traefik::polling(&url), &[]).await;
    let is_loaded = async || match traefik.request("hub", "/").await.status {
        404 => Err(()),
        _ => Ok(()),
    };
    eventually("Traefik has the routes", is_loaded).await;
    traefik
}

#[tokio::test]
async fn one_url_gives_three_accounts_and_equal_names_never_pool() {
    let (company, mut apps) = (Company::new().await, Vec::new());
    for (name, _, stack) in company.stacks() {
        let app = App::start(name).await;
        stack.run(service("api", name, &app, &[]), at(1)).await;
        // Even labels that are equal throughout.
        stack.run(service("twin", "twin", &app, &[]), at(1)).await;
        apps.push(app);
    }
    let endpoint = company.hub.aws.listen().await.expect("a port");
    let variables = company.hub.environment(&endpoint, "discovery");
    let url = Lambda::start(&binary("discovery"), &variables).await.function_url().await;

    let traefik = traefik(url.address, "").await;
    for (host, owner) in [("hub", "hub"), ("payments", "payments"), ("lab", "lab"), ("twin", "hub")]
    {
        for _ in 0..6 {
            let body = traefik.request(host, "/").await.text();
            assert_eq!(body, format!("app_info{{name=\"{owner}\"}} 1\n"), "{host}");
        }
    }

    let discovery = json!({
        "url": url.url("/prometheus?service=api&labels=account,region&meta=none"),
        "authorization": { "type": "Bearer", "credentials": TOKEN },
    });
    let job = json!({ "job_name": "ecs", "scrape_interval": "1s", "http_sd_configs": [discovery] });
    let prometheus = Prometheus::start(&json!({ "scrape_configs": [job] }).to_string()).await;
    let places = [(ACCOUNT, REGION), (PAYMENTS, REGION), (LAB, EUROPE)].into_iter().zip(&apps);
    let expected = BTreeSet::from_iter(places.map(|((account, region), app)| {
        let instance = app.server.address;
        json!([{ "job": "ecs", "account": account, "region": region, "instance": instance }, "up"])
            .to_string()
    }));
    eventually("each account's task is scraped", async || {
        let describe = |it: &Value| json!([it["labels"], it["health"]]).to_string();
        let seen = BTreeSet::from_iter(prometheus.targets().await.iter().map(describe));
        if seen == expected { Ok(()) } else { Err(seen) }
    })
    .await;
    for source in [&company.payments, &company.lab] {
        assert_eq!(source.aws.calls().count("reader", "ecs:"), 0);
    }
}

#[tokio::test]
async fn no_source_replaces_a_guard_and_only_a_supplier_lends_one() {
    let (company, app) = (Company::new().await, App::start("app").await);
    // The oldest owner of the name, which within one account would count.
    company.lab.run(service("platform", "lab", &app, &[HARMLESS, GUARDED]), at(1)).await;
    company.hub.run(service("platform", "platform", &app, &[GUARD]), at(1)).await;
    company.hub.run(service("api", "hub", &app, &[GUARDED]), at(1)).await;
    company.payments.run(service("api", "payments", &app, &[GUARDED]), at(1)).await;
    let routes = company.hub.serve().await;
    for (parameters, expected) in
        [("", [401, 503, 200]), ("supplier=shop/platform", [401, 401, 200])]
    {
        let traefik = traefik(routes.address, parameters).await;
        for (host, status) in ["hub", "payments", "lab"].into_iter().zip(expected) {
            assert_eq!(traefik.request(host, "/").await.status, status, "{host} {parameters}");
        }
    }

    // With the real guard gone, its users close rather than take another account's.
    for task in company.hub.aws.tasks() {
        if company.hub.aws.events(&task.id)[0]["detail"]["group"] == "service:platform" {
            company.hub.aws.stop_task(&task.id);
        }
    }
    company.hub.settle().await;
    for parameters in ["", "supplier=shop/platform"] {
        let traefik = traefik(routes.address, parameters).await;
        for host in ["hub", "payments"] {
            assert_eq!(traefik.request(host, "/").await.status, 503, "{host} {parameters}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_catalog_supplies_the_records_of_another_account() {
    let company = Company::with_a_task_each().await;
    company.payments.run(web("forged"), at(9)).await;
    let instances = company.payments.aws.instances(CATALOG);
    let is_forged =
        |it: &simulator::Instance| it.attributes.values().any(|it| it.contains("forged"));
    let ((shard, id), forged) =
        instances.into_iter().find(|it| is_forged(&it.1)).expect("a record");
    company.payments.aws.put_instance(CATALOG, &shard, &id, None);

    for stack in [&company.lab, &company.hub] {
        stack.aws.put_instance(CATALOG, &shard, &id, Some(forged.attributes.clone()));
        assert_eq!(company.served("").await, [1, 2, 3]);
        let [problem] = &company.hub.problems().await[..] else { panic!("expected one problem") };
        assert_eq!((problem.reason, &problem.cluster), (Reason::ForeignRecord, &None));
        assert!(problem.message.contains(PAYMENTS) && problem.message.contains("deregister"));
        stack.aws.put_instance(CATALOG, &shard, &id, None);
    }
}

#[tokio::test(start_paused = true)]
async fn filters_choose_the_catalogs_and_only_those_are_read() {
    let company = Company::with_a_task_each().await;
    for (parameters, expected) in [
        (String::new(), &[1, 2, 3][..]),
        (format!("account={PAYMENTS}"), &[2]),
        (format!("account={ACCOUNT}&account={LAB}"), &[1, 3]),
        (format!("region={REGION}"), &[1, 2]),
        (format!("region={EUROPE}"), &[3]),
    ] {
        company.stacks().iter().for_each(|it| drop(it.2.aws.take_calls()));
        assert_eq!(company.served(&parameters).await, expected, "{parameters}");
        for ((name, _, stack), last) in company.stacks().into_iter().zip(1..) {
            let reads = stack.aws.calls().count("", "servicediscovery:DiscoverInstances");
            assert_eq!(reads, if expected.contains(&last) { 8 } else { 0 }, "{name} {parameters}");
        }
    }
    let by_arn = format!("cluster=arn:aws:ecs:{EUROPE}:{LAB}:cluster/shop");
    assert_eq!(company.served(&by_arn).await, [3]);
    let none = company.hub.get(&format!("/traefik?account={PAYMENTS}&region={EUROPE}")).await;
    assert!(none.refusal(400).contains("keeps no catalog"));
    let warnings = company.hub.warnings(&format!("account={LAB}&account=444444444444")).await;
    assert_eq!(
        Vec::from_iter(warnings.iter().map(|it| it.reason)),
        [WarningReason::UnmatchedParameter]
    );
}

#[tokio::test(start_paused = true)]
async fn one_address_in_two_sources_is_a_warning() {
    let company = Company::with_a_task_each().await;
    assert_eq!(company.hub.warnings("").await, []);
    company.lab.run(web("overlap"), at(2)).await;
    let warnings = company.hub.warnings("").await;
    let told = Vec::from_iter(warnings.iter().map(|it| (it.reason, it.service.as_deref())));
    let reason = WarningReason::SharedAddress;
    assert_eq!(
        BTreeSet::from_iter(told),
        [(reason, Some("payments")), (reason, Some("overlap"))].into()
    );
    assert_eq!(company.hub.warnings(&format!("region={EUROPE}")).await, []);
}

#[tokio::test]
async fn a_malformed_entry_stops_the_start() {
    let company = Company::new().await;
    let endpoint = company.hub.aws.listen().await.expect("a port");
    let mut variables = company.hub.environment(&endpoint, "discovery");
    let entry = company.entries[0].replace("role=", "rol=");
    variables.push(("CLOUDMAP_SD_SOURCES".to_owned(), entry.clone()));
    let discovery = Lambda::start(&binary("discovery"), &variables).await;
    let status = async || discovery.process.lock().expect("no panic").exit_status().ok_or(());
    assert!(!eventually("it ends", status).await.success());
    assert!(discovery.logs().contains("CLOUDMAP_SD_SOURCES") && discovery.logs().contains(&entry));
}
