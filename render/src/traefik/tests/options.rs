use super::*;
use crate::traefik::{Exposure, exposure};

fn labelled(labels: &[(&str, &str)]) -> TaskRecord {
    let mut record = task("api", 1, "");
    record.containers[0].labels =
        Arc::new(labels.iter().map(|(k, v)| ((*k).into(), (*v).into())).collect());
    record
}

fn exposed(record: &TaskRecord, parameters: &[(&str, &str)]) -> Exposure {
    exposure(record, &record.containers[0], &options(parameters))
}

#[test]
fn exposure_says_why_a_container_is_not_routed() {
    let by_default = [("exposedByDefault", "true")];
    let mut dropped = labelled(&[]);
    dropped.left_out.labels.insert("app".to_owned());
    for (record, parameters, expected) in [
        (labelled(&[("traefik.enable", "True")]), &[][..], Exposure::Routed),
        (labelled(&[("prometheus.io/port", "80")]), &[], Exposure::NotEnabled),
        (labelled(&[("prometheus.io/port", "80")]), &by_default, Exposure::Routed),
        (
            labelled(&[("traefik.enable", "0"), ("traefik.port", "1")]),
            &by_default,
            Exposure::OptedOut,
        ),
        (labelled(&[("traefik.enable", "no")]), &by_default, Exposure::HeldBack),
        (labelled(&[("Traefik.enable", "false")]), &by_default, Exposure::HeldBack),
        (labelled(&[("traefik.frontend.rule", "Host:a")]), &[], Exposure::HeldBack),
        (unready(task("a", 1, "")), &[], Exposure::NotReady),
        (
            task("a", 1, ""),
            &[("constraints", "Label(`traefik.tags`,`x`)")],
            Exposure::FailsConstraints,
        ),
        (dropped, &by_default, Exposure::HeldBack),
    ] {
        assert_eq!(exposed(&record, parameters), expected, "{:?}", record.containers);
        let routes = render_with(&[record], &Filter::default(), parameters).routes;
        assert_eq!(routes.iter().any(|it| !it.fails_closed), expected == Exposure::Routed);
    }
}

#[test]
fn constraints_mean_what_they_do_in_traefik() {
    let record = labelled(&[("traefik.enable", "true"), ("a", "one"), ("b", "٣")]);
    for (constraints, holds) in [
        ("", true),
        ("Label(`a`, `one`)", true),
        ("Label(\"a\", \"\\x6fne\") && !Label(`b`, `one`)", true),
        ("Label(`absent`, ``)", true),
        ("Label(`a`,`one`) || Label(`a`,`x`) && Label(`a`,`y`)", true),
        ("(Label(`a`,`one`) || Label(`a`,`x`)) && Label(`a`,`y`)", false),
        (r"LabelRegex(`a`, `^[\w-]{3}\b`)", true),
        (r"LabelRegex(`a`, `\Qo.e\E`)", false),
        (r"LabelRegex(`b`, `\d`)", false),
    ] {
        let exposure = exposed(&record, &[("constraints", constraints)]);
        assert_eq!(exposure == Exposure::Routed, holds, "{constraints}");
    }
}

#[test]
fn a_default_rule_is_a_template() {
    let record = labelled(&[("traefik.enable", "true"), ("team", "Shop Front")]);
    for (action, host) in [
        (r#"{{ .Name | trimPrefix "service-" | replace "-app" "" }}.test"#, "api.test"),
        (r#"{{ normalize (index .Labels "team") | lower }}"#, "shop-front"),
        (r#"{{ index .Labels "absent" | default .Name }}"#, "service-api-app"),
        (r#"a {{- printf "%s.%v" (splitList "-" .Name | last) `x` -}} b"#, "aapp.xb"),
        (
            r#"{{ if .Labels.absent }}a{{ else if eq .Labels.team "x" "Shop Front" }}b{{ else }}c{{ end }}"#,
            "b",
        ),
        (r#"{{ or .Labels.absent "fallback" }}"#, "fallback"),
    ] {
        let rule = format!("Host(`{action}`)");
        let answer = render_with(
            std::slice::from_ref(&record),
            &Filter::default(),
            &[("defaultRule", &rule)],
        );
        assert_eq!(answer.routes[0].rule, format!("Host(`{host}`)"));
    }
}

#[test]
fn a_default_rule_that_gives_no_rule_is_reported_unless_it_is_empty() {
    let exploding = format!("{{{{ .Name {} }}}}", r#"| replace "" "0123456789" "#.repeat(30));
    for (rule, reported) in [("", false), ("{{ .Name }}", true), (&exploding, true)] {
        let answer = render_with(&[task("a", 1, "")], &Filter::default(), &[("defaultRule", rule)]);
        assert_eq!(answer.routes, []);
        assert_eq!(answer.reasons(), Vec::from_iter(reported.then_some(Reason::IncompleteRouter)));
    }
}

#[test]
fn label_keys_are_those_that_either_parameter_reads() {
    let options = options(&[
        ("constraints", "Label(`b`,`1`) || !LabelRegex(`a.x`,`.`)"),
        ("defaultRule", r#"{{ if .Labels.c }}{{ index .Labels "b" }}{{ end }}"#),
    ]);
    assert_eq!(options.label_keys(), ["a.x", "b", "c"]);
}

#[test]
fn a_parameter_that_cannot_be_used_is_refused_with_the_fix() {
    for (name, value, fix) in [
        ("version", "2.10".to_owned(), "2.11 or 3.x"),
        ("version", "4.0".to_owned(), "2.11 or 3.x"),
        ("version", "latest".to_owned(), "\"latest\""),
        ("exposedByDefault", "yes".to_owned(), "true or false"),
        ("constraints", "Tag(`a`)".to_owned(), "calls Tag"),
        ("constraints", "Label(`a`,`b`) &".to_owned(), "%26"),
        ("constraints", "(".repeat(4000), "32 deep"),
        ("constraints", "!".repeat(4000), "32 deep"),
        ("constraints", "x".repeat(4097), "at most 4096"),
        ("constraints", "LabelRegex(`a`,`(`)".to_owned(), "malformed"),
        ("constraints", "LabelRegex(`a`,`((a{999}){999}){999}`)".to_owned(), "256 KiB"),
        ("constraints", ["LabelRegex(`a`,`b`)"; 17].join("||"), "at most 16"),
        ("defaultRule", "{{ env \"HOME\" }}".to_owned(), "cannot be evaluated at \"env"),
        ("defaultRule", "{{ range .Labels }}{{ end }}".to_owned(), "cannot be evaluated"),
        ("defaultRule", "{{ index .Labels .Name }}".to_owned(), "cannot be evaluated"),
        ("defaultRule", "{{ .Name".to_owned(), "cannot be evaluated"),
        ("defaultRule", "{{ printf \"%d\" .Name }}".to_owned(), "one %s"),
        ("defaultRule", "{{ first .Name }}".to_owned(), "wrong arguments"),
        ("defaultRule", "{{ if .Name }}".to_owned(), "without its end"),
        ("defaultRule", "{{ end }}".to_owned(), "without its if"),
        ("defaultRule", format!("{{{{{}", "(".repeat(4000)), "32 levels"),
        ("defaultRule", "{{if .Name}}".repeat(300), "32 levels"),
        ("defaultRule", format!("{{{{.Name{}}}}}", "|trim".repeat(800)), "32 levels"),
    ] {
        let message = Options::default().set(name, &value).unwrap_err().to_string();
        assert!(message.starts_with(name) && message.contains(fix), "{message}");
    }
}
