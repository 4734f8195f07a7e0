//! The stack's CloudWatch alarms.

use roxmltree::{Document, Node};
use shared::aws::QueryApi;

use super::deployed::{Deployed, RESTORE};
use super::verdict::Verdict;
use crate::report::count;

pub async fn states(stack: &Deployed) -> anyhow::Result<Verdict> {
    let alarms = stack.resources("AWS::CloudWatch::Alarm");
    anyhow::ensure!(!alarms.is_empty(), "The stack has no alarms: update it.");
    let names = alarms.iter().zip(1..);
    let names = Vec::from_iter(
        names.map(|((_, name), n)| (format!("AlarmNames.member.{n}"), (*name).to_owned())),
    );
    let reply =
        QueryApi::CLOUD_WATCH.call(&stack.config, "cloudwatch:DescribeAlarms", &names).await?;
    let reply = Document::parse(&reply)?;

    let mut firing = Vec::new();
    let mut all_have_actions = true;
    for (id, name) in &alarms {
        let Some(alarm) = reply.descendants().find(|it| text(*it, "AlarmName") == Some(name))
        else {
            return Ok(Verdict::failed(format!("{id} is gone."), RESTORE));
        };
        if text(alarm, "StateValue") == Some("ALARM") {
            firing.push(*id);
        }
        all_have_actions &=
            child(alarm, "AlarmActions").is_some_and(|it| child(it, "member").is_some());
    }
    let all = count(alarms.len(), "alarm");
    Ok(match (&firing[..], all_have_actions) {
        ([], true) => Verdict::ok(format!("None of {all} is firing.")),
        ([], false) => Verdict::note(
            format!("None of {all} is firing, and nobody would be told."),
            "Set AlarmTopic.",
        ),
        _ => Verdict::failed(
            format!("Firing: {}.", firing.join(", ")),
            "docs/operate/alarms.md has a section for each.",
        ),
    })
}

fn child<'a>(node: Node<'a, 'a>, name: &str) -> Option<Node<'a, 'a>> {
    node.children().find(|it| it.tag_name().name() == name)
}

fn text<'a>(node: Node<'a, 'a>, name: &str) -> Option<&'a str> {
    child(node, name)?.text()
}
