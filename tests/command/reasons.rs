//! Every reason code is produced here, and has a row in the reference.

use std::collections::BTreeSet;

use annotator::SweepMode;
use cloudmap_sd_tests::{NAMESPACE, Stack, TOKEN, definition, http_get, project_root};
use model::{Reason, TaskRecord, WarningReason, codec};
use serde_json::{Value, json};
use shared::settings::{PlacementKind, Variable};
use simulator::{ConnectPort, Interference, ServiceSpec, Simulator, TaskSpec};
use strum::IntoEnumIterator;

use crate::check::noise;
use crate::shell::Shell;

#[test]
fn the_reference_has_a_row_for_each_reason_and_no_other() {
    let page =
        std::fs::read_to_string(project_root().join("docs/reference/reason-codes.md")).unwrap();
    let row = regex::Regex::new(r"(?m)^\| `([a-z0-9_]+)` \| \S.* \| \S.* \|$").unwrap();
    let rows: BTreeSet<_> = row.captures_iter(&page).map(|it| it[1].to_owned()).collect();
    let warnings = WarningReason::iter().map(|reason| reason.to_string());
    assert_eq!(rows, Reason::iter().map(|reason| reason.to_string()).chain(warnings).collect());
}

#[tokio::test]
async fn each_reason_is_produced() {
    let offline = Shell::offline().await;
    for reason in Reason::iter() {
        let problems = match cause(reason) {
            Cause::Definitions(definitions) => {
                let mut arguments = "check --json --traefik-version 3.0".to_owned();
                if reason == Reason::HostNotAllowed {
                    arguments += " --host a=default/other";
                }
                for (index, definition) in definitions.iter().enumerate() {
                    offline.write(&index.to_string(), definition.to_string());
                    arguments += &format!(" {index}");
                }
                offline.run(&arguments).await.json(1)["definitions"][definitions.len() - 1]["problems"].take()
            }
            Cause::Outage => {
                let stack = Stack::new(PlacementKind::Catalog).await;
                let shell = Shell::of(&stack).await;
                let (_server, address) = shell.serve("").await;
                let url = format!("http://{address}/status");
                http_get(&url, &[("authorization", TOKEN)]).await.unwrap();
                stack.aws.interfere(|_| Some(Interference::Fail("AccessDeniedException")));
                http_get(&url, &[("authorization", TOKEN)]).await.unwrap().json()["problems"].take()
            }
            Cause::Account => {
                let shell = Shell::of(&account_with(reason).await).await;
                shell.run("status --json").await.json(1)["problems"].take()
            }
        };
        let reasons: BTreeSet<_> =
            problems.as_array().unwrap().iter().map(|it| it["reason"].as_str()).collect();
        assert_eq!(reasons, [Some(&*reason.to_string())].into(), "{problems}");
    }
}

enum Cause {
    /// `check` finds it in the last of these.
    Definitions(Vec<Value>),
    /// It takes a running stack: see `account_with`.
    Account,
    /// It takes `serve`, and an outage of Cloud Map.
    Outage,
}

fn cause(reason: Reason) -> Cause {
    let labelled = |mode, labels: &[(&str, &str)]| {
        definition("api", mode, &labels.iter().copied().collect::<Value>())
    };
    let scraped =
        |key, value| labelled("bridge", &[("prometheus.io/scrape", "true"), (key, value)]);
    let routed = |key, value| labelled("bridge", &[("traefik.enable", "true"), (key, value)]);
    let with_ports = |mut definition: Value, ports: &[u16]| {
        let mappings = ports.iter().map(|port| json!({ "containerPort": port }));
        definition["containerDefinitions"][0]["portMappings"] = mappings.collect();
        definition
    };
    let rule = |rule| routed("traefik.http.routers.a.rule", rule);
    let large = noise(6000);
    Cause::Definitions(match reason {
        Reason::UnknownLabel => vec![scraped("prometheus.io/prot", "80")],
        Reason::InvalidLabel => vec![scraped("prometheus.io/scheme", "ftp")],
        Reason::ForbiddenLabel => vec![scraped("prometheus.labels.__address__", "a")],
        Reason::LabelCollision => {
            let labels = ["prometheus.labels.a-b", "prometheus.labels.a.b", "prometheus.io/scrape"];
            vec![labelled("bridge", &labels.map(|key| (key, "1")))]
        }
        Reason::NoAddress => vec![labelled("none", &[("prometheus.io/port", "80")])],
        Reason::NoPort => vec![with_ports(scraped("prometheus.io/path", "/a"), &[])],
        Reason::AmbiguousPort => vec![with_ports(scraped("prometheus.io/path", "/a"), &[80, 81])],
        Reason::UnknownPortName => vec![scraped("prometheus.io/port", "admin")],
        Reason::PortNotBound => vec![scraped("prometheus.io/port", "9090")],
        Reason::TraefikV1Label => vec![routed("traefik.frontend.rule", "Host:a")],
        Reason::NeedsNewerTraefik => {
            vec![routed("traefik.http.routers.a.observability.metrics", "true")]
        }
        Reason::IncompleteRouter => vec![routed("traefik.tcp.routers.a.entrypoints", "db")],
        Reason::MissingReference => vec![routed("traefik.http.routers.a.middlewares", "absent")],
        Reason::ContestedGuard => vec![
            routed("traefik.http.middlewares.m.compress", "true"),
            routed("traefik.http.middlewares.m.basicauth.users", "ann:x"),
            routed("traefik.http.routers.a.middlewares", "m"),
        ],
        Reason::RejectedRule => vec![rule("PathPrefix(`api`)")],
        Reason::HostNotAllowed => vec![rule("Host(`a`)")],
        Reason::GuardedService => vec![
            labelled(
                "bridge",
                &[
                    ("traefik.enable", "true"),
                    ("traefik.http.routers.g.middlewares", "sso@file"),
                    ("traefik.http.services.g.loadbalancer.server.port", "8080"),
                ],
            ),
            routed("traefik.http.routers.a.service", "g"),
        ],
        Reason::TooManyEndpoints => vec![with_endpoints(200)],
        Reason::NameConflict => vec![rule("Host(`a`)"), rule("Host(`b`)")],
        Reason::DuplicateRouter => vec![rule("Host(`a`)"), rule("Host(`a`)")],
        Reason::HealthCheckPort => {
            let check = routed("traefik.http.services.a.loadbalancer.healthcheck.port", "81");
            vec![with_ports(check, &[80, 81])]
        }
        Reason::LabelsTooLarge => vec![scraped("prometheus.labels.a", &large)],
        Reason::AttributeRefused => vec![scraped("cloudmap.AWS_INSTANCE_PORT", "80")],
        Reason::StaleRead => return Cause::Outage,
        _ => return Cause::Account,
    })
}

fn with_endpoints(count: u16) -> Value {
    let port = |n| (format!("prometheus.endpoints.e{n}.port"), "8080");
    definition("api", "awsvpc", &(0..count).map(port).collect())
}

async fn account_with(reason: Reason) -> Stack {
    let aws = Simulator::default();
    let mut api = match reason {
        Reason::ResponseTooLarge => with_endpoints(60),
        _ => definition("api", "awsvpc", &json!({ "prometheus.io/port": "http" })),
    };
    if reason == Reason::NoReadyTask {
        api["containerDefinitions"][0]["dockerLabels"] = json!({ "traefik.enable": "true" });
        api["containerDefinitions"][0]["healthCheck"] = json!({ "command": ["CMD", "check"] });
    }
    let mut service = ServiceSpec::new("shop", "api", &aws.register_definition(api));
    let (mut task, mut settings) = (TaskSpec::default(), Vec::new());
    let mut placement = PlacementKind::Catalog;
    match reason {
        Reason::ServiceConnectTls => {
            service
                .connect
                .push(ConnectPort { tls: true, ..ConnectPort::new(NAMESPACE, "http", "api") });
        }
        Reason::TagsTooLarge => {
            settings.push((Variable::TagPrefixes, "tag"));
            task.tags.extend((200..250).map(|length| (format!("tag{length}"), noise(length))));
        }
        // The marker takes the only place.
        Reason::CatalogFull => aws.set_conditions(|it| it.namespace_quota = 1),
        Reason::HostStopped => task.launch = simulator::Launch::Ec2,
        Reason::NotRegistered => placement = PlacementKind::InPlace,
        Reason::ClusterNotFound => settings.push((Variable::Clusters, "shop,shpo")),
        Reason::RecordFailed => aws.interfere(|call| {
            let refused = call.action == "ecs:DescribeTaskDefinition";
            refused.then_some(Interference::Fail("ClientException"))
        }),
        Reason::SourceUnavailable => {
            let absent = "arn:aws:servicediscovery:us-east-1:123456789012:namespace/ns-absent";
            settings.push((Variable::Sources, absent));
        }
        Reason::NoReadyTask
        | Reason::CorruptRecord
        | Reason::ForeignRecord
        | Reason::ResponseTooLarge
        | Reason::ClusterNotSwept
        | Reason::SweepFailed => {}
        _ => panic!("no test produces {reason}: add its cause to this file"),
    }
    let mut stack = Stack::deploy(aws.clone(), placement, &settings);
    aws.deploy(&service);
    let id = aws.start_task("shop", "api", task);
    stack.sweep().await;
    let fail = |action: &'static str, cluster: &'static str| {
        aws.interfere(move |call| {
            let fails = call.action == action && call.input.to_string().contains(cluster);
            fails.then_some(Interference::Fail("AccessDeniedException"))
        });
    };
    match reason {
        Reason::CorruptRecord => {
            let attributes = [("a".into(), "b".into())].into();
            aws.put_instance("cloudmap-sd", "tasks-0", "by-hand", Some(attributes));
        }
        Reason::HostStopped => {
            aws.stop_host(&id);
            aws.skip(std::time::Duration::from_secs(1));
            stack.sweep().await;
        }
        Reason::NoReadyTask => {
            aws.set_health(&id, false);
            stack.sweep().await;
        }
        Reason::ForeignRecord => {
            let (source, entry) = stack.add_source("222222222222", "us-east-1");
            source.sweep().await;
            let ours = TaskRecord::example("api", "abc".parse().expect("an id"));
            let attributes = codec::encode(&ours, &[].into(), &[].into()).expect("a record");
            source.aws.put_instance("cloudmap-sd", "tasks-0", "abc", Some(attributes));
            stack.set_sources(&entry);
        }
        Reason::ResponseTooLarge => {
            (0..30).for_each(|_| drop(aws.start_task("shop", "api", TaskSpec::default())));
            stack.settle().await;
        }
        Reason::ClusterNotSwept => {
            aws.deploy(&ServiceSpec { cluster: "lab".to_owned(), ..service });
            fail("ecs:ListTasks", "lab");
            stack.sweep().await;
        }
        Reason::SweepFailed => {
            aws.skip(std::time::Duration::from_secs(300));
            fail("ecs:ListClusters", "");
            stack.annotator.sweep(SweepMode::Repair, |_| {}).await.expect_err("it fails");
        }
        _ => {}
    }
    stack
}
