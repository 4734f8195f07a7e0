//! What reserving hosts adds to a poll.

use std::time::Duration;

use shared::settings::PlacementKind::Catalog;

use crate::fleet::{Fleet, real_time, service_name};
use crate::function::{request, start_uncached, time};
use crate::polls::disturb;
use crate::table::{Table, median, ms};

const ROUNDS: usize = 31;

pub fn measure(table: &mut Table) {
    let Fleet { stack, .. } = Fleet::on_the_real_clock(10_000, Catalog);
    let entries =
        (0..100).map(service_name).map(|it| format!("host={it}.example.com=default/{it}"));
    let urls = ["/traefik".to_owned(), format!("/traefik?{}", Vec::from_iter(entries).join("&"))];
    // For the first poll of a function, and for later ones after a record has changed.
    let (mut cold, mut warm) = (<[Vec<Duration>; 2]>::default(), <[Vec<Duration>; 2]>::default());
    real_time().block_on(async {
        let endpoint = stack.aws.listen().await.expect("a port");
        let discovery = start_uncached(&stack, &endpoint, "discovery").await;
        for round in 0..ROUNDS {
            for (index, url) in urls.iter().enumerate() {
                disturb(&stack, round * 2 + index);
                warm[index].push(time(&discovery, &request(url)).await.cpu);
                if round % 3 == 0 {
                    let new = start_uncached(&stack, &endpoint, "discovery").await;
                    cold[index].push(time(&new, &request(url)).await.cpu);
                }
            }
        }
    });
    for (poll, times) in [("a warm", warm), ("the first", cold)] {
        let [without, with] = times.map(median);
        let ratio = with.div_duration_f64(without);
        table.target(
            &format!("The CPU of {poll} `/traefik` at 10,000 tasks with 100 `host=`, against none"),
            &format!("{ratio:.2} times: {} and {}", ms(with), ms(without)),
            "at most 1.2 times",
            ratio <= 1.2,
        );
    }
}
