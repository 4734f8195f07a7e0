//! Replies to `DiscoverInstances` that break off or are not Cloud Map's, over a real connection.

use aws_sdk_servicediscovery::config::{Credentials, Region};
use shared::aws::AwsError;
use shared::aws::cloud_map::CloudMap;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

const LIST: &str = r#"{"Instances":[{"InstanceId":"a"},{"InstanceId":"b"}]}"#;

fn reply(status: u16, body: &str) -> String {
    let length = body.len();
    format!("HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}")
}

fn broken_off() -> String {
    reply(200, LIST).replace(r#",{"InstanceId":"b"}]}"#, "]}")
}

/// The count of instances from one call, whose attempts get these replies.
async fn discover(replies: Vec<String>) -> Result<usize, AwsError> {
    let listener = TcpListener::bind("127.0.0.1:0").await.expect("a port");
    let config = shared::aws::loader()
        .endpoint_url(format!("http://{}", listener.local_addr().expect("its address")))
        .region(Region::new("us-east-1"))
        .credentials_provider(Credentials::new("id", "secret", None, None, "test"));
    tokio::spawn(async move {
        for reply in replies {
            let (mut stream, _) = listener.accept().await.expect("an attempt");
            // The request's body is a flat object.
            while stream.read_u8().await.expect("a request") != b'}' {}
            stream.write_all(reply.as_bytes()).await.expect("a reader");
        }
    });
    let cloud_map = CloudMap::new(&config.load().await);
    Ok(cloud_map.discover("internal", None, "api", &[]).await?.instances.len())
}

#[tokio::test]
async fn a_reply_that_breaks_off_or_fails_is_asked_for_again() {
    let (whole, failed) = (reply(200, LIST), reply(500, r#"{"Instances":[]}"#));
    for mut replies in [
        vec![broken_off()],
        vec![failed.clone()],
        vec![broken_off(), failed.clone()],
        vec![failed, broken_off()],
    ] {
        replies.push(whole.clone());
        assert_eq!(discover(replies.clone()).await.unwrap(), 2, "{replies:?}");
    }
}

#[tokio::test]
async fn what_is_not_a_whole_list_is_an_error_that_quotes_no_label() {
    let wrong = ["", "{}", "<html>", r#"{"Instances":[{"InstanceId":"a","Attributes":"secret"}]}"#];
    let failed = vec![broken_off(), reply(500, LIST), reply(500, LIST)];
    let all = wrong.map(|body| vec![reply(200, body)]).into_iter();
    for replies in all.chain([vec![broken_off(); 3], failed]) {
        let error = discover(replies).await.unwrap_err();
        assert!(!format!("{error} {error:?}").contains("secret"), "{error}");
    }
    let gone = reply(400, r#"{"__type":"ServiceNotFound"}"#);
    assert!(discover(vec![gone]).await.unwrap_err().is("ServiceNotFound"));
}

#[tokio::test]
async fn a_revision_alone_is_an_empty_shard_and_a_list_in_a_list_is_refused() {
    assert_eq!(discover(vec![reply(200, r#"{"InstancesRevision":7}"#)]).await.unwrap(), 0);
    assert!(discover(vec![reply(200, "[[]]")]).await.is_err());
}
