//! Requests through real Traefik while a service has no task, and after ECS has rolled it back.

use std::time::Duration;

use cloudmap_sd_tests::{App, Server, Traefik};
use simulator::ServiceSpec;

use crate::fleet::{Fleet, app_name, behind, bridge};

const VERSIONS: [&str; 2] = ["2.11.2", "3.7.1"];

/// A fleet behind a Traefik that polls us. Its service `rest` takes what no other router does.
struct Site {
    fleet: Fleet,
    traefik: Traefik,
    rest: App,
    _discovery: Server,
}

impl Site {
    async fn start(version: &str) -> Self {
        let fleet = Fleet::new().await;
        let (traefik, discovery) = fleet.start_traefik(version, &[]).await;
        let site = Self { fleet, traefik, rest: App::start("rest").await, _discovery: discovery };
        site.deploy("rest", "http.routers.rest.rule=PathPrefix(`/`)\nhttp.routers.rest.priority=1");
        site.start_task("rest", &site.rest);
        site
    }

    fn deploy(&self, service: &str, lines: &str) {
        let aws = &self.fleet.stack.aws;
        let definition = aws.register_definition(bridge(service, lines));
        aws.deploy(&ServiceSpec::new("shop", service, &definition));
        aws.set_desired_count("shop", service, 1);
    }

    fn start_task(&self, service: &str, app: &App) -> String {
        self.fleet.stack.aws.start_task("shop", service, behind(app))
    }

    /// Ten seconds pass, and Traefik serves a router that was deployed after them.
    async fn catch_up(&self) {
        self.fleet.stack.run_for(Duration::from_secs(10)).await;
        self.fleet.await_traefik(&self.traefik).await;
    }

    async fn app_for(&self, host: &str) -> String {
        app_name(&self.traefik.request(host, "/").await)
    }
}

#[tokio::test]
async fn a_broader_router_gets_no_request_of_a_service_whose_only_task_has_crashed() {
    let guarded = "http.routers.admin.rule=Host(`admin`)\n\
                   http.routers.admin.middlewares=inside\n\
                   http.middlewares.inside.ipwhitelist.sourcerange=127.0.0.0/8";
    for version in VERSIONS {
        let site = Site::start(version).await;
        let admin = App::start("admin").await;
        site.deploy("admin", guarded);
        let task = site.start_task("admin", &admin);
        site.catch_up().await;
        assert_eq!(site.app_for("admin").await, "admin");

        site.fleet.stack.aws.stop_task(&task);
        site.catch_up().await;
        assert_eq!(site.traefik.request("admin", "/secret").await.status, 503, "{version}");
        assert!(!site.rest.requests().contains("/secret"));
        assert_eq!(site.app_for("other").await, "rest");

        site.start_task("admin", &admin);
        site.catch_up().await;
        assert_eq!(site.app_for("admin").await, "admin");
    }
}

#[tokio::test]
async fn the_circuit_breaker_gives_a_service_its_host_back() {
    for version in VERSIONS {
        let site = Site::start(version).await;
        let aws = &site.fleet.stack.aws;
        let app = App::start("api").await;
        for host in ["shop", "shpo"] {
            site.deploy("api", &format!("http.routers.api.rule=Host(`{host}`)"));
            site.start_task("api", &app);
            site.catch_up().await;
        }
        assert_eq!([site.app_for("shop").await, site.app_for("shpo").await], ["rest", "api"]);

        aws.trip_circuit_breaker("shop", "api");
        site.start_task("api", &app);
        site.catch_up().await;
        assert_eq!([site.app_for("shop").await, site.app_for("shpo").await], ["api", "rest"]);
    }
}
