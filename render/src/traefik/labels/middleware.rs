//! Finds middlewares that decode, but that Traefik cannot build.
//!
//! For most of them Traefik disables their routers, and a broader router then takes the requests
//! that a guard should have seen. For a few it panics, and applies no further configuration until
//! it restarts.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::object::Object;
use crate::traefik::syntax::{Version, expression, go_regex, is_range};

/// Redis's client allocates its pool at once: a negative or huge size panics.
const MAX_POOL: i64 = 100_000;

const RANGES: &str = "must be a list of addresses or ranges, such as 10.0.0.0/8";
const STATUSES: &str = "must be a list of statuses or ranges, such as 500-599";
const REGEX: &str = "must be a regex in Go's syntax";
const REQUIRED: &str = "is missing or empty: set it";

/// An error has the field's path below the middleware's type, and the message that follows the
/// label's key.
type Check = Result<(), (&'static str, &'static str)>;

/// An error has the field's full path, and the message that follows the label's key.
pub(crate) fn check(middleware: &Object, version: Version) -> Result<(), (String, &'static str)> {
    let mut types = middleware.fields.iter().filter(|(_, options)| options.is_object());
    let (Some((ty, options)), None) = (types.next(), types.next()) else {
        let rest = "belongs to a middleware with no type or several: give each exactly one";
        return Err((String::new(), rest));
    };
    check_options(ty, options, version)
        .map_err(|(field, rest)| (format!("{ty}.{field}").trim_end_matches('.').to_owned(), rest))
}

fn check_options(ty: &str, options: &Value, version: Version) -> Check {
    let text = |field: &str| options[field].as_str().unwrap_or_default();
    let number = |field: &str| options[field].as_i64().unwrap_or_default();
    let has = |field: &str| !is_zero(&options[field]);
    let set = |field| ensure(has(field), field, REQUIRED);
    let each = |field, holds: fn(&str) -> bool, rest| {
        ensure(list(&options[field]).all(holds), field, rest)
    };
    let regex = |field| ensure(go_regex::compiles(text(field)), field, REGEX);
    match ty {
        "addPrefix" => set("prefix"),
        "redirectScheme" => set("scheme"),
        "redirectRegex" => regex("regex"),
        "replacePathRegex" => ensure(go_regex::compiles(text("regex").trim()), "regex", REGEX),
        "stripPrefixRegex" => each("regex", go_regex::compiles, REGEX),
        "basicAuth" => {
            // Traefik 3.6.12 and 3.7.1 panic on this one.
            let rest = "is missing or empty: list the users, or set usersfile";
            ensure(has("users") || has("usersFile"), "users", rest)?;
            each("users", |it| it.split(':').count() == 2, "must be a list of name:hash")
        }
        "digestAuth" => {
            each("users", |it| it.split(':').count() == 3, "must be a list of name:realm:hash")
        }
        "forwardAuth" => regex("authResponseHeadersRegex").and(client_tls(&options["tls"], "tls")),
        "ipAllowList" | "ipWhiteList" => {
            ensure(has("sourceRange"), "sourceRange", RANGES)?;
            each("sourceRange", is_range, RANGES)?;
            let status = u16::try_from(number("rejectStatusCode")).ok();
            let known =
                status.and_then(|it| http::StatusCode::from_u16(it).ok()?.canonical_reason());
            let rest = "must be an HTTP status, such as 404";
            ensure(!has("rejectStatusCode") || known.is_some(), "rejectStatusCode", rest)?;
            ip_strategy(&options["ipStrategy"], "ipStrategy")
        }
        "inFlightReq" => source_criterion(&options["sourceCriterion"]),
        "rateLimit" => {
            let redis = &options["redis"];
            let is_pool =
                |field: &str| redis[field].as_i64().is_none_or(|it| (0..=MAX_POOL).contains(&it));
            ensure(is_pool("poolSize"), "redis.poolSize", "must be 0 to 100,000")?;
            ensure(is_pool("minIdleConns"), "redis.minIdleConns", "must be 0 to 100,000")?;
            ensure(!text("period").starts_with('-'), "period", "must not be negative")?;
            client_tls(&redis["tls"], "redis.tls")
                .and(source_criterion(&options["sourceCriterion"]))
        }
        "headers" => {
            let has_age = version.is_at_least(3, 6) && options.get("stsSeconds").is_some();
            let rest = "belongs to a middleware that sets no header: set one, or remove it";
            ensure(has_age || !is_zero(options), "", rest)?;
            each("accessControlAllowOriginListRegex", go_regex::compiles, REGEX)
        }
        "errors" => {
            let mut rewritten = options["statusRewrites"].as_object().into_iter().flatten();
            ensure(rewritten.all(|(from, _)| is_statuses(from)), "statusRewrites", STATUSES)?;
            each("status", is_statuses, STATUSES).and(set("service"))
        }
        "retry" => {
            ensure(number("attempts") > 0, "attempts", "must be 1 or more")?;
            let rest = "is missing, so nothing would be retried: set it";
            ensure(has("status") || !has("disableRetryOnNetworkError"), "status", rest)?;
            each("status", is_statuses, STATUSES)
        }
        "buffering" => {
            let limits = [
                "maxRequestBodyBytes",
                "memRequestBodyBytes",
                "maxResponseBodyBytes",
                "memResponseBodyBytes",
            ];
            limits
                .into_iter()
                .try_for_each(|it| ensure(number(it) >= 0, it, "must not be negative"))?;
            let holds = !has("retryExpression") || is_condition(text("retryExpression"), &RETRY);
            ensure(holds, "retryExpression", "must be like IsNetworkError() && Attempts() < 2")
        }
        "circuitBreaker" => {
            let rest = "must be like NetworkErrorRatio() > 0.5 || LatencyAtQuantileMS(50.0) > 100";
            ensure(is_condition(text("expression"), &BREAKER), "expression", rest)
        }
        "compress" => compress(options),
        "plugin" => {
            let rest = "belongs to a middleware with several plugins: give each its own";
            ensure(options.as_object().is_some_and(|it| it.len() == 1), "", rest)
        }
        _ => Ok(()),
    }
}

fn compress(options: &Value) -> Check {
    const TYPES: &str = "must be a list of media types, such as text/html";
    static MEDIA_TYPE: LazyLock<Regex> = LazyLock::new(|| {
        let token = r#"[!-~&&[^()<>@,;:\\"/\[\]?=]]+"#;
        pattern(&format!(r"^\s*{token}(/{token})?\s*(;\s*|;.*=.*)?$"))
    });
    let [excluded, included] = ["excludedContentTypes", "includedContentTypes"];
    for field in [excluded, included] {
        ensure(list(&options[field]).all(|it| MEDIA_TYPE.is_match(it)), field, TYPES)?;
    }
    let rest = "cannot be used with excludedContentTypes: set one or the other";
    ensure(is_zero(&options[excluded]) || is_zero(&options[included]), included, rest)?;
    let known = ["gzip", "br", "zstd"];
    let encodings = options.get("encodings").map_or(known.to_vec(), |it| list(it).collect());
    let are_known = !encodings.is_empty() && encodings.iter().all(|it| known.contains(it));
    ensure(are_known, "encodings", "must be a list of gzip, br and zstd")?;
    let default = options["defaultEncoding"].as_str().filter(|it| !it.is_empty());
    let rest = "must be one of the encodings";
    ensure(default.is_none_or(|it| encodings.contains(&it)), "defaultEncoding", rest)
}

fn source_criterion(criterion: &Value) -> Check {
    let strategy = &criterion["ipStrategy"];
    let chosen = [
        strategy.is_object(),
        !is_zero(&criterion["requestHeaderName"]),
        criterion["requestHost"] == true,
    ];
    let rest = "is one of several criteria: keep ipStrategy, requestHeaderName or requestHost";
    ensure(chosen.into_iter().filter(|it| *it).count() < 2, "sourceCriterion", rest)?;
    ip_strategy(strategy, "sourceCriterion.ipStrategy")
}

/// Traefik ignores `excludedIPs` if `depth` is set, and ignores `ipv6Subnet` if it uses
/// `excludedIPs`.
fn ip_strategy(strategy: &Value, field: &'static str) -> Check {
    if strategy["depth"].as_i64().is_none_or(|it| it <= 0) && !is_zero(&strategy["excludedIPs"]) {
        let rest = "belongs to a strategy whose excludedIPs must be addresses or ranges, such as 10.0.0.0/8";
        return ensure(list(&strategy["excludedIPs"]).all(is_range), field, rest);
    }
    let rest = "belongs to a strategy whose ipv6Subnet must be 1 to 128";
    ensure(strategy["ipv6Subnet"].as_i64().is_none_or(|it| (1..=128).contains(&it)), field, rest)
}

fn client_tls(tls: &Value, field: &'static str) -> Check {
    let rest = "needs both a cert and a key, or neither";
    ensure(is_zero(&tls["cert"]) == is_zero(&tls["key"]), field, rest)
}

/// The comparisons that a circuit breaker takes. Go tells `1` from `1.0`.
static BREAKER: LazyLock<Regex> = LazyLock::new(|| {
    let (int, float, operator) = (r"\s*\d+\s*", r"\s*(\d+\.\d*|\.\d+)\s*", r"\s*([<>]=?|[=!]=)");
    let ratio = format!(r"(NetworkErrorRatio\(\s*\)|ResponseCodeRatio\({int}(,{int}){{3}}\))");
    pattern(&format!(r"{ratio}{operator}{float}|LatencyAtQuantileMS\({float}\){operator}{int}"))
});

/// The comparisons that a buffer's `retryExpression` takes.
static RETRY: LazyLock<Regex> = LazyLock::new(|| {
    let number = r"(Attempts|ResponseCode)\(\s*\)\s*([<>]=?|[=!]=)\s*\d+";
    pattern(&format!(
        r#"IsNetworkError\(\s*\)|{number}|RequestMethod\(\s*\)\s*[=!]=\s*("\w*"|`\w*`)"#
    ))
});

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is compiled in and tested")
}

/// Whether `text` joins comparisons with `&&`, `||` and parentheses.
fn is_condition(text: &str, comparison: &Regex) -> bool {
    let joined = comparison.replace_all(text, "Holds(``)");
    let parsed = expression::parse(&joined).filter(|_| !joined.contains('!'));
    parsed.is_some_and(|it| it.calls().iter().all(|call| call.name == "Holds"))
}

fn ensure(holds: bool, field: &'static str, rest: &'static str) -> Check {
    if holds { Ok(()) } else { Err((field, rest)) }
}

fn list(value: &Value) -> impl Iterator<Item = &str> {
    value.as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// Whether Go would see nothing set. An entry in a map of headers counts, whatever its value.
fn is_zero(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().all(|it| !it.is_object() && is_zero(it)),
        Value::Array(items) => items.is_empty(),
        _ => value.is_null() || *value == false || *value == 0 || *value == "",
    }
}

fn is_statuses(text: &str) -> bool {
    text.split('-').take(2).all(|status| status.parse::<i64>().is_ok())
}
