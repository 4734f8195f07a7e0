//! Real Traefiks on one fleet: with the ECS provider, or polling us.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cloudmap_sd_tests::{Answer, Lambda, Server, Traefik, http_get};
use simulator::Endpoint;
use tokio::sync::OnceCell;
use tokio::time::sleep;

use crate::function::release;

pub const TASKS: usize = 1000;
const VERSION: &str = "3.7.1";

/// A Traefik that has every server, and how long that took from starting it.
pub struct Started {
    pub traefik: Traefik,
    pub first_table: Duration,
}

/// With its ECS provider, whose calls are counted under `caller`.
pub async fn with_ecs_provider(endpoint: &Endpoint, caller: &str) -> Started {
    start(&["--providers.ecs=true".to_owned()], &endpoint.environment(caller)).await
}

/// With its HTTP provider, and these further arguments.
pub async fn polling(url: &Server, arguments: &[&str]) -> Started {
    let provider =
        format!("--providers.http.endpoint=http://traefik:token@{}/traefik", url.address);
    let all = arguments.iter().map(ToString::to_string).chain([provider]);
    start(&Vec::from_iter(all), &[]).await
}

/// A Function URL whose function starts when the first request arrives, as in Lambda.
pub async fn cold_url(variables: Vec<(String, String)>) -> Server {
    let (variables, function) = (Arc::new(variables), Arc::new(OnceCell::new()));
    Server::start(move |request| {
        let (function, variables) = (function.clone(), variables.clone());
        async move {
            let start = || async { Lambda::start(&release("discovery"), &variables).await };
            function.get_or_init(start).await.clone().answer(request).await
        }
    })
    .await
}

async fn start(arguments: &[String], variables: &[(String, String)]) -> Started {
    let started = Instant::now();
    let traefik = Traefik::start(VERSION, arguments, variables).await;
    loop {
        let first_table = started.elapsed();
        if servers(&rawdata(&traefik).await).len() == TASKS {
            return Started { traefik, first_table };
        }
        sleep(Duration::from_millis(10)).await;
    }
}

pub async fn rawdata(traefik: &Traefik) -> Answer {
    http_get(&format!("{}/api/rawdata", traefik.api_url()), &[]).await.expect("an answer")
}

pub fn servers(rawdata: &Answer) -> BTreeSet<String> {
    let rawdata = rawdata.json();
    let services =
        rawdata["services"].as_object().into_iter().flat_map(|services| services.values());
    let servers =
        services.filter_map(|service| service["loadBalancer"]["servers"].as_array()).flatten();
    servers.filter_map(|server| server["url"].as_str().map(str::to_owned)).collect()
}
