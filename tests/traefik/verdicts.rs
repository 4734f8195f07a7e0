//! We hold back a middleware, or leave out a router, exactly when real Traefik cannot build it.

use model::Labels;
use model::Reason;
use render::traefik::Options;
use serde_json::{Value, json};

use crate::proxy::{Proxy, enabled, review, task};

const REGEXES: &str = r"
    ^/a/(.*)$  /{id}  a{  a{,3}  a{2,}  a{01}  a{2,1}  a{1001}  a{1000}  \Qa.(\E  \Q(  \0  \12  \1  \8
    (?P<1a>x)  (?P<a.b>x)  (?<n>x)  (?)  (?i)a  (?i-s:a)  (?-)  (?x)a  (?=a)  (?!a)  (?#a)  [[]  []a]
    [^]  [\w-.]  [a-]  [z-a]  [a-\d]  [[:alpha:]]  [\b]  [a  a**  a++  a*?  a???  *a  a|*  (*)  ^*  (a
    a)  ()  a|  \  \/  \_  \z  \Z  \e  \u0041  \x41  \x4  \x{1F600}  \x{110000}  \pL  \p{Greek}  \é  a]";

const RULES: &str = r"
    Host(`a`,`b`)  Host(``)  Host(`é`)  Host(`*.a`)  HostHeader(`a`)  HostRegexp(`*.a`)
    HostRegexp(`{s:[a-z]+}.a`)  HostRegexp(`{s:(}`)  HostRegexp(`{s`)  Path(`a`)  Path(`/a`,`/b`)
    PathPrefix(`api`)  PathPrefix(`/{id:[0-9]{2}}`)  PathPrefix(`/{:a}`)  PathPrefix(`/}`)
    PathRegexp(`^/a`)  PathRegexp(`(`)  Header(`a`)  Header(`a`,`b`)  Headers(`a`,`b`)  Headers(`a`)
    HeaderRegexp(`a`,`(`)  HeadersRegexp(`a`,`(`)  HeadersRegexp(`a`,`b`)  Query(`a`)  Query(`a=b`)
    Query(`a`,`b`)  Query(`a`,`b`,`c`)  QueryRegexp(`a`,`(`)  QueryRegexp(`a`,`b`)  Method(`GET`,`PUT`)
    ClientIP(`127.0.0.0/8`)  ClientIP(`local`)  Host(`a`)&&!Path(`b`)";

/// Characters that Go's scanner refuses, or only seems to.
const ODD_RULES: [&str; 3] = ["Path(`/a\0`)", "Path(`/a\u{feff}`)", "Path(`/a\u{200b}`)"];

const TCP_RULES: &str = r"
    HostSNI(`*`)  HostSNI(`a`)  HostSNI(`a`,`b`)  HostSNI(`a_b`)  HostSNI(`*.a`)  HostSNI(`a/b`)
    HostSNIRegexp(`(`)  HostSNIRegexp(`.+`)  ALPN(`h2`)  ALPN(`acme-tls/1`)  ClientIP(`x`)";

fn middlewares() -> Vec<Value> {
    let ip = |strategy| json!({ "ipAllowList": { "sourceRange": ["127.0.0.9"], "ipStrategy": strategy } });
    let criterion = |it| json!({ "inFlightReq": { "amount": 1, "sourceCriterion": it } });
    let errors = |status| json!({ "errors": { "status": [status], "service": "noop@internal" } });
    let mut all = vec![
        json!({ "addPrefix": { "prefix": "" } }),
        json!({ "redirectScheme": { "permanent": true } }),
        json!({ "stripPrefixRegex": { "regex": ["("] } }),
        json!({ "replacePathRegex": { "regex": "(" } }),
        json!({ "forwardAuth": { "authResponseHeadersRegex": "(" } }),
        json!({ "forwardAuth": { "tls": { "cert": "a" } } }),
        json!({ "headers": { "frameDeny": false } }),
        json!({ "headers": { "stsSeconds": 0 } }),
        json!({ "headers": { "customResponseHeaders": { "Server": "" } } }),
        json!({ "headers": { "accessControlAllowOriginListRegex": ["("] } }),
        json!({ "ipAllowList": { "sourceRange": ["127.0.0.9"], "rejectStatusCode": 499 } }),
        json!({ "ipAllowList": { "sourceRange": ["127.0.0.9"], "rejectStatusCode": 418 } }),
        json!({ "rateLimit": { "average": 1, "period": "-1s" } }),
        json!({ "retry": { "attempts": 0 } }),
        json!({ "retry": { "attempts": 1, "status": ["5xx"] } }),
        json!({ "retry": { "attempts": 1, "disableRetryOnNetworkError": true } }),
        json!({ "buffering": { "maxRequestBodyBytes": -1 } }),
        json!({ "errors": { "status": ["500"] } }),
        json!({ "compress": { "excludedContentTypes": ["a/b"], "includedContentTypes": ["a/c"] } }),
        json!({ "compress": { "encodings": ["lzma"] } }),
        json!({ "compress": { "encodings": ["br"], "defaultEncoding": "gzip" } }),
        ip(json!({ "excludedIPs": ["office"] })),
        ip(json!({ "excludedIPs": ["office"], "depth": 1 })),
        ip(json!({ "ipv6Subnet": 129 })),
        criterion(json!({ "requestHost": true, "requestHeaderName": "a" })),
        criterion(json!({ "requestHost": false, "requestHeaderName": "a" })),
    ];
    all.extend(["500-599", "404", "5xx", "500-"].map(errors));
    all.extend(REGEXES.split_whitespace().map(|it| json!({ "redirectRegex": { "regex": it } })));
    let types = ["text/html; charset=utf-8", "text/*", "text", "text/", "a b"];
    all.extend(types.map(|it| json!({ "compress": { "excludedContentTypes": [it] } })));
    let breakers = [
        "ResponseCodeRatio(500, 600, 0, 600) >= 0.25 || (LatencyAtQuantileMS(50.0) > 100)",
        "NetworkErrorRatio() != .5",
        "NetworkErrorRatio() > 1",
        "LatencyAtQuantileMS(50) > 100",
        "Errors() > 0.5",
        "",
    ];
    all.extend(breakers.map(|it| json!({ "circuitBreaker": { "expression": it } })));
    let retries = [
        "IsNetworkError() && Attempts() <= 2",
        r#"RequestMethod() == "GET" || ResponseCode() != 200"#,
        "!IsNetworkError()",
        "Attempts()",
    ];
    all.extend(retries.map(|it| json!({ "buffering": { "retryExpression": it } })));
    all
}

/// Each case as a protocol's part of a document, with the router `name`.
fn cases() -> Vec<(&'static str, String, Value)> {
    let routers = |rules: &'static str, extras: [Value; 3]| {
        rules.split_whitespace().chain(ODD_RULES).flat_map(move |rule| {
            extras.clone().map(|mut router| {
                router["rule"] = rule.into();
                (router, None)
            })
        })
    };
    let [plain, old] = [json!({}), json!({ "ruleSyntax": "v2" })];
    let http = routers(RULES, [plain.clone(), old, json!({ "ruleSyntax": "v3" })])
        .chain(middlewares().into_iter().map(|it| (json!({ "rule": "Host(`a`)" }), Some(it))));
    let tls = json!({ "tls": { "passthrough": true } });
    let tcp =
        routers(TCP_RULES, [plain, tls.clone(), json!({ "ruleSyntax": "v2", "tls": tls["tls"] })]);
    let all = http.map(|it| ("http", it)).chain(tcp.map(|it| ("tcp", it))).enumerate();
    let named = all.map(|(n, (protocol, (mut router, middleware)))| {
        let (name, mut part) = (format!("c{n}"), json!({}));
        router["service"] = "none".into();
        if let Some(middleware) = middleware {
            router["middlewares"] = json!([name]);
            part["middlewares"][&name] = middleware;
        }
        part["routers"][&name] = router;
        (protocol, name, part)
    });
    named.collect()
}

fn flatten(key: &str, value: &Value, labels: &mut Labels) {
    let text = |it: &Value| it.as_str().map_or_else(|| it.to_string(), str::to_owned);
    match value {
        Value::Object(fields) => {
            fields.iter().for_each(|(name, it)| flatten(&format!("{key}.{name}"), it, labels));
        }
        Value::Array(items) => drop(labels.insert(key.to_owned(), text(&items[0]))),
        _ => drop(labels.insert(key.to_owned(), text(value))),
    }
}

async fn agrees_with(version: &str) {
    let (proxy, mut options) = (Proxy::start(version).await, Options::default());
    options.set("version", version).unwrap();
    let services = json!({ "services": { "none": { "loadBalancer": { "servers": [] } } } });
    let (mut document, mut ours) = (json!({ "http": services, "tcp": services }), Vec::new());
    for (protocol, name, part) in cases() {
        let mut labels = enabled([]);
        labels.insert(
            format!("traefik.{protocol}.services.none.loadbalancer.server.port"),
            "1".into(),
        );
        flatten(&format!("traefik.{protocol}"), &part, &mut labels);
        let notices = review([task(&name, labels, proxy.port)], &options).1;
        if notices.problems.count(|it| it == Reason::NeedsNewerTraefik) > 0 {
            continue;
        }
        for (section, objects) in part.as_object().unwrap() {
            document[protocol][section][&name] = objects[&name].clone();
        }
        let objections = notices.problems.count(|_| true);
        ours.push((protocol, name, part, objections > 0));
    }

    let text = document.to_string().replace('\u{feff}', r"\ufeff");
    let loaded = proxy.load(text.into_bytes(), "c0@http").await;
    let disagreements = ours.iter().filter_map(|(protocol, name, part, we_object)| {
        let section = if *protocol == "tcp" { "tcpRouters" } else { "routers" };
        let router = &loaded[section][format!("{name}@http")];
        ((router["status"] == "disabled") != *we_object)
            .then(|| format!("{part}: {}\n", router["error"]))
    });
    assert_eq!(String::from_iter(disagreements), "");
    assert!(ours.iter().any(|it| it.3) && ours.iter().any(|it| !it.3));
}

#[tokio::test]
async fn our_verdicts_are_those_of_each_release() {
    for version in ["2.11.2", "3.0.0", "3.6.12", "3.7.1"] {
        agrees_with(version).await;
    }
}
