//! What one owner's labels, or many URLs, can add to discovery's memory at 10,000 tasks.

use cloudmap_sd_tests::{Lambda, Stack};
use model::Labels;
use simulator::Simulator;

use crate::fleet::{real_time, service_name};
use crate::function::{PROMETHEUS, peak_mib, release, request, start_uncached, time, usage};
use crate::records::{Filled, routed};
use crate::table::Table;

const TASKS: usize = 10_000;
const MOST_MIB: f64 = 64.0;

pub fn measure(table: &mut Table) {
    let services = |count: usize| {
        let port = |n| (format!("services.s{n}.loadbalancer.server.port"), "8080".to_owned());
        routed((0..count).map(port))
    };
    let scheme = [("services.s.loadbalancer.server.scheme".to_owned(), "a".repeat(60_000))];
    let endpoint = |n| (format!("prometheus.endpoints.e{n}.port"), "8080".to_owned());
    let owners: [(_, Labels, _); 4] = [
        ("60 endpoints on 1,000 tasks", (0..60).map(endpoint).collect(), 1000),
        ("1,000 Traefik services on 1,900 tasks", services(1000), 1900),
        ("400 such services, which just fit in 32 MB", services(400), 1900),
        ("a `scheme` of 60 KB on 1,000 tasks", routed(scheme), 1000),
    ];
    real_time().block_on(async {
        let usual = Filled::usual(Simulator::default(), "", TASKS).await.stack;
        let before = peak_of_all_routes(&usual).await;
        let mut report = |cause: &str, peak: f64| {
            table.target(
                &format!("Peak memory that is added by {cause}"),
                &format!("{:.0} MiB, on {before:.0} MiB", peak - before),
                "at most 64 MiB",
                peak - before <= MOST_MIB,
            );
        };
        for (cause, labels, tasks) in owners {
            let mut filled = Filled::usual(Simulator::default(), "", TASKS).await;
            filled.add("large", labels, tasks);
            report(cause, peak_of_all_routes(&filled.stack).await);
        }

        let endpoint = usual.aws.listen().await.expect("a port");
        let mut variables = usual.environment(&endpoint, "discovery");
        variables.push(("CLOUDMAP_SD_CACHE_SECONDS".to_owned(), "1".to_owned()));
        let discovery = Lambda::start(&release("discovery"), &variables).await;
        let mut usages = Vec::new();
        for urls in [0..100, 100..1000] {
            for number in urls {
                time(&discovery, &request(&url_with_regexes(number))).await;
            }
            usages.push(usage(&discovery));
        }
        report("1,000 URLs with 16 regexes each", usages[1].peak_mib);
        table.tenfold("URLs", usages[0], usages[1]);
    });
}

async fn peak_of_all_routes(stack: &Stack) -> f64 {
    let endpoint = stack.aws.listen().await.expect("a port");
    let discovery = start_uncached(stack, &endpoint, "discovery").await;
    for route in ["/traefik", PROMETHEUS, "/prometheus?shard=0/4", "/status", "/traefik"] {
        time(&discovery, &request(route)).await;
    }
    peak_mib(&discovery)
}

/// Five in a row of every hundred keep the whole fleet, and the others one service.
fn url_with_regexes(number: usize) -> String {
    let regexes =
        (0..16).map(|n| format!("LabelRegex(`traefik.enable`,`true|.{{20}}{number}x{n}`)"));
    let mut parameters = form_urlencoded::Serializer::new(String::new());
    parameters.append_pair("constraints", &Vec::from_iter(regexes).join("&&"));
    if number % 100 >= 5 {
        parameters.append_pair("service", &service_name(number));
    }
    format!("/traefik?{}", parameters.finish())
}
