//! `doctor`: a sound stack passes, and each check fails for its own fault.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use cloudmap_sd_tests::{Server, Stack, TOKEN, definition};
use serde_json::{Value, json};
use shared::settings::{PlacementKind, Variable};
use simulator::{
    Aim, DEAD_LETTER_QUEUE_URL, Interference, Outage, Queue, STOP_QUEUE_URL, Simulator, TaskSpec,
};

use crate::account::{describe_as_deployed, template};
use crate::shell::{CALLER, Ran, Shell};

/// A stack with the template's rules and alarms, and one task.
struct Patient {
    stack: Stack,
    url: Server,
    /// A status that the URL gives in place of the function's answer.
    status: Arc<Mutex<Option<u16>>>,
    /// Whether the annotator gets the queue's messages.
    is_polled: bool,
}

impl Patient {
    async fn new(settings: &[(Variable, &str)]) -> Self {
        let stack = Stack::deploy(Simulator::default(), PlacementKind::Catalog, settings);
        stack
            .run(
                definition("api", "awsvpc", &json!({ "traefik.enable": "true" })),
                TaskSpec::default(),
            )
            .await;
        stack.sweep().await;
        let (status, discovery) = (Arc::new(Mutex::new(None)), stack.discovery.clone());
        let forced = status.clone();
        let url = Server::start(move |request| {
            let (discovery, forced) = (discovery.clone(), *forced.lock().expect("no panic"));
            async move {
                let is_signed = request.headers().contains_key("x-amz-date");
                match forced.map(|it| if it == 403 && is_signed { 200 } else { it }) {
                    Some(status) => {
                        http::Response::builder().status(status).body("{}".into()).expect("valid")
                    }
                    None => discovery.handle(&request.map(drop)).await,
                }
            }
        });
        let patient = Self { stack, url: url.await, status, is_polled: true };
        for (id, resource) in template()["Resources"].as_mapping().expect("resources") {
            let (id, kind) =
                (id.as_str().expect("an id"), resource["Type"].as_str().expect("a type"));
            let name =
                if id == "StopQueue" { STOP_QUEUE_URL.to_owned() } else { format!("sd-{id}") };
            patient.stack.aws.add_stack_resource("sd", kind, id, &name);
            match kind {
                "AWS::Events::Rule" => patient.put_rule(id, |_| {}),
                "AWS::CloudWatch::Alarm" => {
                    patient.stack.aws.put_alarm(&format!("sd-{id}"), "OK", Some("topic"))
                }
                _ => {}
            }
        }
        patient.describe(Some([TOKEN; 2]));
        patient
    }

    fn describe(&self, tokens: Option<[&str; 2]>) {
        let urls = ["/prometheus", "/traefik"].map(|it| self.url.url(it));
        let mut outputs = vec![
            ("PrometheusUrl", urls[0].as_str()),
            ("TraefikUrl", &urls[1]),
            ("DeadLetterQueueUrl", DEAD_LETTER_QUEUE_URL),
        ];
        let secrets =
            ["PrometheusSecret", "TraefikSecret"].into_iter().zip(tokens.into_iter().flatten());
        let secrets = Vec::from_iter(
            secrets.map(|(name, token)| (name, self.stack.aws.put_secret(name, token))),
        );
        outputs.extend(secrets.iter().map(|(name, arn)| (*name, arn.as_str())));
        describe_as_deployed(&self.stack, &outputs);
    }

    fn put_rule(&self, id: &str, edit: impl FnOnce(&mut Value)) {
        let mut rule =
            serde_json::to_value(&template()["Resources"][id]["Properties"]).expect("JSON");
        let queue = if id == "TaskStops" { Queue::Stops } else { Queue::Main };
        rule["Targets"][0]["Arn"] = json!(queue.arn());
        if rule["ScheduleExpression"].is_object() {
            rule["ScheduleExpression"] = json!("rate(5 minutes)");
        }
        edit(&mut rule);
        self.stack.aws.put_rule(&format!("sd-{id}"), rule);
    }

    async fn run(&self, flags: &str) -> Ran {
        let (shell, arguments) =
            (Shell::new(&self.stack.aws).await, format!("doctor --stack sd {flags}"));
        let lambda = async {
            loop {
                if self.is_polled {
                    self.stack.settle().await;
                }
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::select! {
            ran = shell.run(arguments.trim_end()) => ran,
            () = lambda => unreachable!("it polls for ever"),
        }
    }

    /// Asserts that just these checks do not pass, and that the first says `phrase`.
    async fn assert_fails(&self, status: i32, checks: &[&str], phrase: &str) {
        let report =
            self.run(if self.is_polled { "--json" } else { "--json --wait 0" }).await.json(status);
        let all = report["checks"].as_array().into_iter().flatten();
        let others = Vec::from_iter(all.filter(|it| it["outcome"] != "ok"));
        assert_eq!(Vec::from_iter(others.iter().map(|it| &it["check"])), checks, "{report:#}");
        assert!(others[0].to_string().contains(phrase), "{report:#}");
        assert!(others.iter().all(|it| it["fix"].is_string() || it["outcome"] == "unknown"));
        let text = report.to_string();
        assert!(!text.contains(TOKEN) && !text.contains(&self.url.address.to_string()), "{text}");
    }
}

#[tokio::test]
async fn a_sound_stack_passes_and_only_gets_a_sweep() {
    let patient = Patient::new(&[]).await;
    let transcript = patient.run("").await.transcript();
    let varying = regex::Regex::new(r"\d+ (s|bytes)\.").unwrap();
    insta::assert_snapshot!("sound", varying.replace_all(&transcript, "N $1."));
    let mut actions = Vec::from_iter(patient.stack.aws.calls().counts.into_keys());
    let reads = [":Describe", ":Get", ":List", ":Discover", ":Test"];
    actions.retain(|(by, action)| by == CALLER && !reads.iter().any(|it| action.contains(it)));
    assert_eq!(actions, [(CALLER.to_owned(), "sqs:SendMessage".to_owned())]);
}

#[tokio::test]
async fn the_url_must_refuse_strangers_and_take_each_token() {
    let patient = Patient::new(&[]).await;
    patient.describe(Some(["wrong", TOKEN]));
    patient.assert_fails(1, &["prometheus"], "gets 401").await;
    patient.describe(Some([TOKEN, "wrong"]));
    patient.assert_fails(1, &["traefik"], "gets 401").await;

    let all = ["no token", "prometheus", "traefik"];
    for (status, checks, phrase) in [
        (200, &all[..1], "no token gets 200"),
        (403, &all, "lambda:InvokeFunctionUrl"),
        (429, &all, "ReservedConcurrency"),
        (502, &all, "/cloudmap-sd/sd/discovery"),
    ] {
        *patient.status.lock().unwrap() = Some(status);
        patient.assert_fails(1, checks, phrase).await;
    }
    let closed = format!("--json --url http://127.0.0.1:{}", cloudmap_sd_tests::free_port());
    assert!(patient.run(&closed).await.json(1).to_string().contains("cannot be reached"));
}

#[tokio::test]
async fn with_iam_the_polls_are_signed() {
    let patient = Patient::new(&[]).await;
    patient.describe(None);
    *patient.status.lock().unwrap() = Some(403);
    let ran = patient.run("").await;
    assert!(ran.status == 0 && ran.stdout.contains("A signed request gets 200"), "{ran:?}");
}

#[tokio::test]
async fn a_queue_that_nobody_polls_fails_the_sweep_and_then_the_records() {
    let patient = Patient { is_polled: false, ..Patient::new(&[]).await };
    patient.assert_fails(1, &["sweep"], "/cloudmap-sd/sd/annotator").await;
    patient.stack.aws.start_task("shop", "api", TaskSpec::default());
    patient.assert_fails(1, &["sweep", "records"], "None finished").await;
}

#[tokio::test]
async fn what_only_the_functions_role_is_denied_fails_the_records() {
    let patient = Patient::new(&[]).await;
    patient.stack.aws.interfere(|call| {
        let is_denied = call.caller == "annotator" && call.action == "ecs:DescribeTaskDefinition";
        is_denied.then_some(Interference::Fail("AccessDeniedException"))
    });
    patient
        .stack
        .run(definition("web", "awsvpc", &json!({ "traefik.enable": "true" })), TaskSpec::default())
        .await;
    patient.assert_fails(1, &["records"], "ecs:DescribeTaskDefinition").await;
}

#[tokio::test]
async fn each_rule_must_be_on_send_to_the_queue_and_match() {
    let patient = Patient::new(&[]).await;
    for (id, check, pointer, value, phrase) in [
        ("TaskEvents", "events", "/EventPattern/source", json!(["aws.ec2"]), "the start"),
        ("TaskStops", "events", "/EventPattern/detail/desiredStatus", json!([]), "the stop"),
        ("TaskStops", "events", "/Targets/0/Arn", json!(Queue::Main.arn()), "does not send"),
        ("TaskEvents", "events", "/EventPattern/detail/$or/1/version", json!([]), "the launch"),
        ("TaskEvents", "events", "/Targets", json!([]), "does not send to the queue"),
        ("SweepSchedule", "schedule", "", json!({ "State": "DISABLED" }), "is disabled"),
    ] {
        patient.put_rule(id, |rule| *rule.pointer_mut(pointer).unwrap() = value);
        patient.assert_fails(1, &[check], phrase).await;
        patient.put_rule(id, |_| {});
    }
}

#[tokio::test]
async fn a_nearly_full_catalog_fails() {
    let patient = Patient::new(&[(Variable::NamespaceQuota, "2")]).await;
    patient.assert_fails(1, &["quota"], "2 of 2").await;
}

#[tokio::test]
async fn a_dead_letter_fails() {
    let patient = Patient::new(&[]).await;
    patient.stack.aws.purge_queue();
    patient.stack.aws.send_message("nonsense");
    // Each receive hides it for six minutes, and the eleventh finds it spent.
    while patient.stack.aws.dead_letters().is_empty() {
        patient.stack.aws.skip(Duration::from_secs(360));
        patient.stack.aws.try_receive();
    }
    patient.assert_fails(1, &["dead letters"], "1 message").await;
}

#[tokio::test]
async fn an_alarm_fails_if_it_fires_or_is_gone_and_is_a_note_if_nobody_hears_it() {
    let patient = Patient::new(&[]).await;
    patient.stack.aws.put_alarm("sd-QueueAgeAlarm", "INSUFFICIENT_DATA", None);
    patient.assert_fails(0, &["alarms"], "AlarmTopic").await;
    patient.stack.aws.put_alarm("sd-QueueAgeAlarm", "ALARM", None);
    patient.assert_fails(1, &["alarms"], "Firing: QueueAgeAlarm").await;
    patient.stack.aws.add_stack_resource("sd", "AWS::CloudWatch::Alarm", "Other", "sd-Other");
    patient.assert_fails(1, &["alarms"], "Other is gone").await;
}

#[tokio::test]
async fn a_missing_permission_is_named_and_spares_the_other_checks() {
    let patient = Patient::new(&[]).await;
    for (action, checks) in [
        ("cloudwatch:DescribeAlarms", &["alarms"][..]),
        ("events:DescribeRule", &["events", "schedule"]),
        ("events:ListTargetsByRule", &["events", "schedule"]),
        ("events:TestEventPattern", &["events"]),
        ("secretsmanager:GetSecretValue", &["prometheus", "traefik"]),
        ("sqs:GetQueueAttributes", &["dead letters"]),
    ] {
        patient.stack.aws.add_outage(Outage::new(
            action,
            Aim::Operation,
            Interference::Fail("AccessDenied"),
        ));
        patient.assert_fails(2, checks, &format!("lack the permission {action}")).await;
        patient.stack.aws.end_outages();
    }
}

#[tokio::test]
async fn a_stack_with_no_url_is_checked_through_a_serve_or_else_noted() {
    let patient = Patient::new(&[]).await;
    let secret = patient.stack.aws.put_secret("token", TOKEN);
    let outputs = [
        ("PrometheusSecret", &*secret),
        ("TraefikSecret", &secret),
        ("DeadLetterQueueUrl", DEAD_LETTER_QUEUE_URL),
    ];
    describe_as_deployed(&patient.stack, &outputs);
    patient.assert_fails(0, &["no token", "prometheus", "traefik"], "--url").await;

    let mut shell = Shell::of(&patient.stack).await;
    for (ranges, phrase) in
        [("127.0.0.1", "Its token gets 200"), ("10.0.0.0/8", "outside AllowedCidrs")]
    {
        shell.set("CLOUDMAP_SD_ALLOWED_CIDRS", ranges);
        let (_server, address) = shell.serve("").await;
        let ran = patient.run(&format!("--url http://{address}")).await;
        assert!(ran.status == 0 && ran.stdout.contains(phrase), "{ran:?}");
    }
}

#[tokio::test]
async fn a_stack_with_routes_fails_while_traefiks_url_would_be_refused() {
    let patient = Patient::new(&[(Variable::TraefikParameters, "version=3.7")]).await;
    patient.assert_fails(1, &["traefik"], "with no cluster Traefik gets 400").await;
    assert_eq!(patient.run("--cluster shop").await.status, 0);
}
