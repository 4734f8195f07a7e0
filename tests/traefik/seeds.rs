//! Runs seeded fleets on a few Traefiks side by side.

use futures::future::join_all;

use crate::proxy::setting;

/// Each waits for its Traefik much of the time.
const BENCHES: u64 = 3;

/// Asserts that `run` passes for `fleets` seeds, from `TRAEFIK_FLEET_SEED` on. `start` makes a bench,
/// which serves many seeds.
pub async fn assert_all_pass<Bench>(
    fleets: u64,
    start: impl AsyncFn() -> Bench,
    run: impl AsyncFn(&mut Bench, u64) -> Result<(), String>,
) {
    let first = setting("TRAEFIK_FLEET_SEED", 0);
    let work = async |number: u64| {
        let (mut bench, mut failures) = (start().await, Vec::new());
        for seed in (first..first + fleets).filter(|seed| seed % BENCHES == number) {
            if let Err(why) = run(&mut bench, seed).await {
                failures.push(format!("seed {seed}: {why}\n"));
            }
        }
        failures
    };
    let failures = join_all((0..BENCHES).map(work)).await.concat();
    assert!(failures.is_empty(), "{} fleets fail:\n{}", failures.len(), failures.concat());
}
