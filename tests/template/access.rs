//! A URL that is still open, because a change of `Auth` reaches the function first, gives nothing away.

use cloudmap_sd_tests::url_event;
use discovery::Route;
use serde_json::json;
use strum::IntoEnumIterator;

use crate::deployment::Deployment;

const TRAEFIK: (&str, &str) = ("TraefikParameters", "version=3.7&cluster=prod");

#[tokio::test]
async fn no_value_of_auth_answers_a_caller_that_nobody_checked() {
    for (auth, unsigned, signed) in [("token", 401, 401), ("iam", 403, 200)] {
        let deployment = Deployment::new(&[("Auth", auth), TRAEFIK]);
        deployment.stack.sweep().await;
        deployment.stack.settle().await;
        let endpoint = deployment.stack.aws.listen().await.unwrap();
        let discovery = deployment.start("Discovery", &endpoint, &[]).await;

        for route in Route::iter() {
            let mut event = url_event(&http::Request::get(format!("/{route}")).body(()).unwrap());
            let answer = discovery.invoke(&event).await.unwrap();
            assert_eq!(answer["statusCode"], unsigned, "{auth} {route}");

            let caller = json!({ "userArn": "arn:aws:iam::123456789012:role/proxy", "cognitoIdentity": null });
            event["requestContext"]["authorizer"] = json!({ "iam": caller });
            let answer = discovery.invoke(&event).await.unwrap();
            assert_eq!(answer["statusCode"], signed, "{auth} {route}, signed");
        }
    }
}

#[tokio::test]
async fn a_caller_outside_the_ranges_gets_403_whatever_its_token_and_headers_say() {
    let deployment =
        Deployment::new(&[("AllowedCidrs", "203.0.113.0/24,198.51.100.7,2001:db8::/32"), TRAEFIK]);
    deployment.stack.sweep().await;
    deployment.stack.settle().await;
    let endpoint = deployment.stack.aws.listen().await.unwrap();
    let discovery = deployment.start("Discovery", &endpoint, &[]).await;
    for (address, token, status) in [
        ("203.0.113.9", "TraefikToken", 200),
        ("198.51.100.7", "TraefikToken", 200),
        ("2001:db8::1", "TraefikToken", 200),
        ("::ffff:203.0.113.9", "TraefikToken", 200),
        ("203.0.113.9", "wrong", 401),
        ("198.51.100.8", "TraefikToken", 403),
        ("198.51.100.8", "wrong", 403),
        ("", "TraefikToken", 403),
    ] {
        for route in ["/traefik", "/status", "/metrics"] {
            let request = http::Request::get(route).header("authorization", token);
            let request = request.header("x-forwarded-for", "203.0.113.9").body(()).unwrap();
            let mut event = url_event(&request);
            event["requestContext"]["http"]["sourceIp"] = json!(address);
            let answer = discovery.invoke(&event).await.unwrap();
            assert_eq!(answer["statusCode"], status, "{address} {token} {route}");
        }
    }
}
