//! The simulator is as strict as AWS's documentation. The other tests mean nothing if it is not.

use aws_sdk_servicediscovery::error::ProvideErrorMetadata;
use shared::aws::cloud_map::CloudMap;
use simulator::{Attributes, Conditions, Simulator};

fn attributes(count: usize, value: &str) -> Attributes {
    (0..count).map(|n| (format!("k{n}"), value.to_owned())).collect()
}

#[tokio::test(start_paused = true)]
async fn attributes_past_a_limit_are_refused() {
    let aws = Simulator::default();
    let (cloud_map, service) =
        (CloudMap::new(&aws.sdk_config("test")), aws.cloud_map_service("ns", "s"));
    let long = "x".repeat(1024);
    let key = |key: String| Attributes::from([(key, String::new())]);
    let refused = [
        attributes(31, ""),
        attributes(5, &long),
        attributes(1, &format!("{long}x")),
        key("k".repeat(256)),
        key("a b".to_owned()),
    ];
    for attributes in
        refused.into_iter().chain([" a", "a\nb", "é"].map(|value| attributes(1, value)))
    {
        assert!(
            cloud_map
                .register(&service, "i", attributes)
                .await
                .expect_err("refused")
                .is("InvalidInput")
        );
    }
    for (id, attributes) in [("a", attributes(30, "`a` && b ")), ("b", attributes(4, &long))] {
        cloud_map.register(&service, id, attributes).await.expect("accepted");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_takes_effect_later_and_blocks_the_next() {
    let aws = Simulator::default();
    let (cloud_map, service) =
        (CloudMap::new(&aws.sdk_config("test")), aws.cloud_map_service("ns", "s"));
    cloud_map.register(&service, "i", attributes(1, "v")).await.expect("accepted");
    assert_eq!(cloud_map.attributes(&service, "i").await.expect("a read"), None);
    assert!(cloud_map.deregister(&service, "i").await.expect_err("refused").is("DuplicateRequest"));
    aws.instances_changed(0).await;
    assert_eq!(
        cloud_map.attributes(&service, "i").await.expect("a read"),
        Some(attributes(1, "v"))
    );
}

#[tokio::test(start_paused = true)]
async fn a_service_holds_1000_and_discovery_gives_a_random_100_by_default() {
    let aws = Simulator::default();
    let config = aws.sdk_config("test").to_builder().endpoint_url("http://localhost").build();
    let (cloud_map, service) = (CloudMap::new(&config), aws.cloud_map_service("ns", "s"));
    (0..1000).for_each(|n| aws.put_instance("ns", "s", &n.to_string(), Some(Attributes::new())));
    assert!(
        cloud_map
            .register(&service, "more", Attributes::new())
            .await
            .expect_err("full")
            .is("ResourceLimitExceeded")
    );
    assert_eq!(cloud_map.instance_ids(&service).await.expect("a read").len(), 1000);
    assert_eq!(aws.calls().count("", "servicediscovery:ListInstances"), 10);

    let http_name = cloud_map.namespaces().await.expect("a read").remove(0).http_name;
    let query =
        aws_sdk_servicediscovery::Client::new(&config).discover_instances().service_name("s");
    let by_name =
        query.clone().namespace_name("ns").send().await.expect_err("it takes the HttpName");
    assert_eq!(by_name.code(), Some("NamespaceNotFound"));
    let query = query.namespace_name(http_name);
    let (first, second) =
        (query.clone().send().await.expect("a read"), query.clone().send().await.expect("a read"));
    assert_eq!(first.instances().len(), 100);
    assert_ne!(first.instances(), second.instances());
    assert_eq!(
        query.max_results(1001).send().await.expect_err("too many").code(),
        Some("InvalidInput")
    );
}

#[tokio::test(start_paused = true)]
async fn ecs_throttles_past_its_documented_burst() {
    let aws = Simulator::new(Conditions { ecs_buckets: true, ..Conditions::default() }, 0);
    aws.create_cluster("default");
    let no_retries = aws_sdk_ecs::config::retry::RetryConfig::disabled();
    let ecs = aws_sdk_ecs::Client::new(
        &aws.sdk_config("test").to_builder().retry_config(no_retries).build(),
    );
    for (pause, allowed) in [(0, 100), (1, 20)] {
        tokio::time::sleep(std::time::Duration::from_secs(pause)).await;
        for _ in 0..allowed {
            ecs.list_tasks().send().await.expect("within the bucket");
        }
        assert_eq!(
            ecs.list_tasks().send().await.expect_err("throttled").code(),
            Some("ThrottlingException")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn cloud_maps_rate_limits_are_shared_with_ecs() {
    let aws = Simulator::default();
    aws.limit_cloud_map_rates();
    let no_retries = aws_sdk_ecs::config::retry::RetryConfig::disabled();
    let config = aws.sdk_config("test").to_builder().retry_config(no_retries).build();
    let (client, service) =
        (aws_sdk_servicediscovery::Client::new(&config), aws.cloud_map_service("ns", "s"));
    for n in 0..101 {
        let _ = client.list_services().send().await;
        let request = client.register_instance().service_id(&service).instance_id(n.to_string());
        let _ = request.attributes("k", "v").send().await;
    }
    assert_eq!(aws.throttled_by_cloud_map("test"), 91 + 1);
    aws.add_ecs_registrations(1, std::time::Duration::from_secs(1));
    assert_eq!(aws.throttled_by_cloud_map("ecs"), 1);
}
