//! Polls the stack's URL without credentials, and then as each consumer.

use anyhow::{Context, anyhow};
use reqwest::StatusCode;
use serde_json::Value;
use shared::aws::{AwsError, bounded, signed};
use shared::settings::Variable;

use super::deployed::{Deployed, RESTORE};
use super::verdict::Verdict;
use crate::input::web;

pub async fn refuses_anonymous(stack: &Deployed) -> anyhow::Result<Verdict> {
    let Some(url) = url(stack, "Prometheus") else { return Ok(no_url()) };
    let request = http::Request::get(url).body(String::new())?;
    let has_tokens = stack.outputs.contains_key("PrometheusSecret");
    Ok(match send(request).await {
        Ok((StatusCode::UNAUTHORIZED, _)) => Verdict::ok("A request with no token gets 401."),
        Ok((StatusCode::FORBIDDEN, _)) if !has_tokens => {
            Verdict::ok("An unsigned request gets 403.")
        }
        Ok((StatusCode::OK, _)) => Verdict::failed(
            "A request with no token gets 200, so CLOUDMAP_SD_AUTH was changed.",
            RESTORE,
        ),
        other => failure(stack, other),
    })
}

/// `consumer` is the prefix of its stack outputs: `Prometheus` or `Traefik`.
pub async fn answers(
    stack: &Deployed,
    consumer: &str,
    parameters: &str,
) -> anyhow::Result<Verdict> {
    let Some(url) = url(stack, consumer) else { return Ok(no_url()) };
    let request = http::Request::get(format!("{url}?{parameters}").trim_end_matches('?'));
    let (request, means) = match stack.outputs.get(&format!("{consumer}Secret")) {
        Some(secret) => {
            let bearer = format!("Bearer {}", token(stack, secret).await?.trim());
            (request.header("authorization", bearer).body(String::new())?, "Its token")
        }
        None => {
            let request = signed(&stack.config, "lambda", request.body(String::new())?).await;
            (request.map_err(|it| anyhow!(it))?, "A signed request")
        }
    };
    Ok(match send(request).await {
        Ok((StatusCode::OK, body)) if serde_json::from_slice::<Value>(&body).is_ok() => {
            Verdict::ok(format!("{means} gets 200, with {} bytes.", body.len()))
        }
        Ok((StatusCode::UNAUTHORIZED, _)) => Verdict::failed(
            format!("{means} gets 401."),
            "If it has just been changed, try again in a minute. Else compare the function's variables with the stack's secrets.",
        ),
        other => failure(stack, other),
    })
}

fn url(stack: &Deployed, consumer: &str) -> Option<String> {
    let base = stack.url.as_ref().map(|it| it.as_str().trim_end_matches('/'));
    let given = base.map(|base| format!("{base}/{}", consumer.to_lowercase()));
    given.or_else(|| stack.outputs.get(&format!("{consumer}Url")).cloned())
}

fn no_url() -> Verdict {
    Verdict::note("The stack has no Function URL.", "To check a `serve`, pass its --url.")
}

async fn token(stack: &Deployed, secret: &str) -> anyhow::Result<String> {
    let client = aws_sdk_secretsmanager::Client::new(&bounded(&stack.config));
    let reply = client.get_secret_value().secret_id(secret).send().await;
    let reply = reply.map_err(AwsError::from_sdk("secretsmanager:GetSecretValue"))?;
    reply.secret_string.context("The secret holds no text: put a token in it.")
}

async fn send(request: http::Request<String>) -> anyhow::Result<(StatusCode, Vec<u8>)> {
    web::send(reqwest::RequestBuilder::from_parts(web::client(None)?, request.try_into()?)).await
}

fn failure(stack: &Deployed, answer: anyhow::Result<(StatusCode, Vec<u8>)>) -> Verdict {
    let (status, body) = match answer {
        Ok(answer) => answer,
        Err(error) => {
            let fix = "Check this machine's network and HTTPS_PROXY.";
            return Verdict::failed(format!("The URL cannot be reached: {error}."), fix);
        }
    };
    let said = String::from_utf8_lossy(&body);
    if status == StatusCode::FORBIDDEN && said.contains(&Variable::AllowedCidrs.to_string()) {
        let fix = "To check the rest, run this from a consumer's network.";
        return Verdict::note("This machine is outside AllowedCidrs, and gets 403.", fix);
    }
    let fix = match status {
        StatusCode::FORBIDDEN => {
            "This 403 comes from Lambda: allow lambda:InvokeFunctionUrl and lambda:InvokeFunction \
             in the function's policy, and in your organisation's."
        }
        StatusCode::BAD_REQUEST => "Correct the parameter, or give this command Traefik's own.",
        StatusCode::TOO_MANY_REQUESTS => "Lambda is out of concurrency: set ReservedConcurrency.",
        StatusCode::OK | StatusCode::NOT_FOUND => {
            "That is not the function's answer: check the URL."
        }
        _ => &stack.logs("discovery"),
    };
    // Our own 503 says what it waits for, and our 400 which parameter is wrong.
    let is_ours = [StatusCode::SERVICE_UNAVAILABLE, StatusCode::BAD_REQUEST].contains(&status);
    let said = said.lines().next().and_then(|it| it.split(" Use http").next()).filter(|_| is_ours);
    let said: String = said.unwrap_or_default().chars().take(500).collect();
    Verdict::failed(format!("The URL answers {status}. {said}").trim_end(), fix)
}
