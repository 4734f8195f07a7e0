//! A source that is down, is not ready, or is not as its entry says.

use std::time::Duration;

use cloudmap_sd_tests::Stack;
use shared::settings::PlacementKind::{Catalog, InPlace};
use shared::settings::Variable;
use simulator::{ACCOUNT, Aim, Interference, Outage};

use super::{Company, EUROPE, LAB, PAYMENTS, at};
use crate::{CATALOG, web};

const DENY: Interference = Interference::Fail("AccessDeniedException");
const MINUTE: Duration = Duration::from_secs(60);

fn break_reads(stack: &Stack, effect: Interference) {
    stack.aws.add_outage(Outage::new("servicediscovery:DiscoverInstances", Aim::Operation, effect));
}

fn faults() -> [Interference; 3] {
    [DENY, Interference::Fail("InternalFailure"), Interference::Hang]
}

#[tokio::test(start_paused = true)]
async fn a_required_source_that_is_down_gives_503_unless_the_url_leaves_it_out() {
    for fault in faults() {
        let company = Company::with_a_task_each().await;
        assert_eq!(company.served("").await, [1, 2, 3]);
        break_reads(&company.payments, fault);
        assert!(company.refusal("").await.contains(&format!("{PAYMENTS}/us-east-1")));
        assert_eq!(company.served(&format!("account={ACCOUNT}&account={LAB}")).await, [1, 3]);
        assert!(!company.hub.discovery.is_ready(&http::Request::new(())).await);

        let status = company.hub.get("/status").await.json();
        let down = status["sources"].as_array().unwrap().iter().filter(|it| !it["error"].is_null());
        assert_eq!(Vec::from_iter(down.map(|it| &it["account"])), [PAYMENTS], "{status}");
        assert_eq!(status["ready"], false);
        let metrics = company.hub.get("/metrics").await.text();
        assert!(metrics.contains("optional=\"false\"} 0\n"), "{metrics}");
        company.payments.aws.end_outages();
        assert_eq!(company.served("").await, [1, 2, 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_optional_source_that_is_down_is_left_out_and_reported() {
    for fault in faults() {
        let company = Company::with_a_task_each().await;
        assert_eq!(company.served("").await, [1, 2, 3]);
        break_reads(&company.lab, fault);
        assert_eq!(company.served("").await, [1, 2]);
        let [problem] = &company.hub.problems().await[..] else { panic!("expected one problem") };
        assert!(problem.message.contains(&format!("{LAB}/{EUROPE}")), "{problem:?}");
        let metrics = company.hub.get("/metrics").await.text();
        assert!(metrics.contains("optional=\"true\"} 0\n") && metrics.contains("_ready 1\n"));
        company.lab.aws.end_outages();
        assert_eq!(company.served("").await, [1, 2, 3]);
        assert_eq!(company.hub.problems().await, []);
    }
}

#[tokio::test(start_paused = true)]
async fn the_own_catalog_is_needed_only_by_the_urls_that_keep_it() {
    let company = Company::with_a_task_each().await;
    let outage = Outage::new("servicediscovery:DiscoverInstances", Aim::Operation, DENY);
    company.hub.aws.add_outage(outage);
    company.refusal("").await;
    assert_eq!(company.served(&format!("account={PAYMENTS}")).await, [2]);
}

#[tokio::test(start_paused = true)]
async fn each_unusable_source_is_named_with_its_fix() {
    let mut company = Company::with_a_task_each().await;
    let entry = company.entries[0].clone();
    let (namespace, _) = entry.split_once(';').expect("a role");
    for (entry, fix) in
        [(&*format!("{entry}-typo"), "ReaderAccounts"), (namespace, "output Source")]
    {
        company.hub.set_sources(entry);
        let message = company.refusal("").await;
        assert!(message.contains(PAYMENTS) && message.contains(fix), "{message}");
    }

    company.hub.set_sources(&entry);
    let disabled = Interference::Fail("RegionDisabledException");
    company.hub.aws.add_outage(Outage::new("sts:AssumeRole", Aim::Operation, disabled));
    assert!(company.refusal("").await.contains("has not enabled the Region"));
    company.hub.aws.end_outages();

    company.payments.aws.put_instance(CATALOG, "tasks-0", "cloudmap-sd.sweep", None);
    assert!(company.refusal("").await.contains("no marker"));
    Stack::deploy(company.payments.aws.clone(), InPlace, &[]).sweep().await;
    assert!(company.refusal("").await.contains("placement in-place"));
}

#[tokio::test(start_paused = true)]
async fn a_change_of_a_sources_shards_never_gives_a_part() {
    let company = Company::with_a_task_each().await;
    for last in 10..30 {
        company.payments.aws.start_task("shop", "payments", at(last));
    }
    company.payments.settle().await;
    let all = company.served("").await;
    assert_eq!(all.len(), 23);
    for shards in ["16", "4"] {
        let settings = [(Variable::Shards, shards)];
        let changed = Stack::deploy(company.payments.aws.clone(), Catalog, &settings);
        let poll = async {
            loop {
                let answer = company.hub.get("/prometheus").await;
                assert!(answer.status == 503 || answer.targets().len() == 23, "{}", answer.text());
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        tokio::select! { _ = changed.sweep() => {}, () = poll => {} }
        changed.settle().await;
        assert_eq!(company.served("").await, all);
    }
}

#[tokio::test(start_paused = true)]
async fn sessions_are_kept_and_renewed_ahead_so_that_a_short_outage_of_sts_costs_nothing() {
    let company = Company::with_a_task_each().await;
    let poll_for = async |minutes| {
        for _ in 0..minutes {
            assert_eq!(company.served("").await, [1, 2, 3]);
            tokio::time::sleep(MINUTE).await;
        }
    };
    poll_for(110).await;
    assert_eq!(company.hub.aws.calls().count("", "sts:AssumeRole"), 2 * 3);
    company.hub.aws.add_outage(Outage::new("sts:", Aim::Operation, Interference::Hang));
    poll_for(25).await;
    tokio::time::sleep(10 * MINUTE).await;
    assert!(company.refusal("").await.contains(PAYMENTS));
    company.hub.aws.end_outages();
    poll_for(1).await;
}

#[tokio::test(start_paused = true)]
async fn a_url_that_tests_a_label_needs_its_prefix_in_every_source() {
    let mut company = Company::new().await;
    let mut labelled = web("api");
    labelled["containerDefinitions"][0]["dockerLabels"]["team"] = "a".into();
    company.payments.run(labelled, at(2)).await;
    company.hub = Stack::deploy(company.hub.aws, Catalog, &[(Variable::LabelPrefixes, "team")]);
    company.hub.set_sources(&company.entries[0]);
    let message = company.refusal("label=team=a").await;
    assert!(message.contains(PAYMENTS) && message.contains("LABEL_PREFIXES"), "{message}");

    let more = [(Variable::LabelPrefixes, "owner,team")];
    Stack::deploy(company.payments.aws.clone(), Catalog, &more).sweep().await;
    assert_eq!(company.served("label=team=a").await, [2]);
}

#[tokio::test(start_paused = true)]
async fn a_stack_without_sources_makes_no_further_call() {
    let stack = Stack::new(Catalog).await;
    stack.targets().await;
    stack.aws.take_calls();
    stack.get(&format!("/prometheus?account={ACCOUNT}")).await.json();
    let calls = stack.aws.calls();
    assert_eq!(
        [calls.count("", ""), calls.count("", "servicediscovery:DiscoverInstances")],
        [4, 4]
    );
}
