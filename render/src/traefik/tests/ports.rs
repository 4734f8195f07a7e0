use model::NetworkMode;
use model::Protocol::{Tcp, Udp};

use super::*;

const PORT: &str = "http.services.s.loadbalancer.server.port";
const CHECK: &str = "http.services.s.loadbalancer.healthcheck";

fn bridge(labels: &str, ports: &[(u16, u16, Protocol)]) -> TaskRecord {
    let mut record = TaskRecord { network_mode: NetworkMode::Bridge, ..task("a", 1, labels) };
    record.containers[0].ports = ports.iter().map(|it| mapping(it.0, it.1, it.2)).collect();
    record
}

fn servers(record: TaskRecord) -> Vec<String> {
    render(&[record]).routes.into_iter().flat_map(|route| route.servers.to_vec()).collect()
}

#[test]
fn in_bridge_mode_a_container_port_becomes_its_host_port() {
    let ports = [(81, 32135, Tcp), (80, 32134, Tcp)];
    assert_eq!(servers(bridge(&format!("{PORT}=81"), &ports)), ["http://127.0.0.1:32135"]);
    assert_eq!(servers(bridge("", &ports)), ["http://127.0.0.1:32134"]);
}

#[test]
fn two_containers_on_one_container_port_get_their_own_host_ports() {
    let mut record = bridge("", &[(80, 32001, Tcp)]);
    let second = bridge("", &[(80, 32002, Tcp)]).containers.remove(0);
    record.containers.push(Container { name: "second".to_owned(), ..second });
    assert_eq!(servers(record), ["http://127.0.0.1:32001", "http://127.0.0.1:32002"]);
}

#[test]
fn each_protocol_takes_its_own_binding() {
    let labels = format!(
        "{PORT}=53
         tcp.routers.r.rule=HostSNI(`*`)
         tcp.services.s.loadbalancer.server.port=53
         udp.routers.r.entrypoints=dns"
    );
    assert_eq!(
        servers(bridge(&labels, &[(53, 32002, Udp), (53, 32001, Tcp)])),
        ["http://127.0.0.1:32001", "127.0.0.1:32001", "127.0.0.1:32002"]
    );
}

#[test]
fn a_port_that_cannot_be_reached_holds_its_service_back() {
    for (record, reason) in [
        (bridge(&format!("{PORT}=8090"), &[(80, 32001, Tcp)]), Reason::PortNotBound),
        (bridge(&format!("{PORT}=0"), &[(80, 32001, Tcp)]), Reason::InvalidLabel),
        (bridge(&format!("{PORT}=admin"), &[(80, 32001, Tcp)]), Reason::UnknownPortName),
        (bridge("", &[(53, 32001, Udp)]), Reason::NoPort),
        (TaskRecord { ipv4: None, ..task("a", 1, "") }, Reason::NoAddress),
    ] {
        let answer = render(&[record]);
        assert_eq!(answer.reasons(), [reason]);
        assert_eq!(answer.summary(), ["service-a-app Host(`service-a-app`) -> 503"]);
    }
}

#[test]
fn host_mode_needs_no_mapping() {
    let record = bridge(&format!("{PORT}=443"), &[]);
    let record = TaskRecord { network_mode: NetworkMode::Host, ..record };
    assert_eq!(servers(record), ["http://127.0.0.1:443"]);
}

#[test]
fn a_port_may_be_a_name() {
    let mut record = bridge(&format!("{PORT}=admin"), &[(80, 32001, Tcp), (81, 32002, Tcp)]);
    record.containers[0].ports[1].name = Some("admin".to_owned());
    assert_eq!(servers(record), ["http://127.0.0.1:32002"]);
}

#[test]
fn ipv6_is_bracketed_and_used_only_without_ipv4() {
    let dual =
        TaskRecord { ipv6: "2001:db8::5".parse().ok(), ..task("a", 1, &format!("{PORT}=8080")) };
    assert_eq!(servers(dual.clone()), ["http://127.0.0.1:8080"]);
    assert_eq!(servers(TaskRecord { ipv4: None, ..dual }), ["http://[2001:db8::5]:8080"]);
}

#[test]
fn in_bridge_mode_a_health_check_follows_the_server_or_is_reported() {
    let check = |port: u16| {
        let labels = format!("{PORT}=80\n{CHECK}.path=/up\n{CHECK}.port={port}");
        let answer =
            render(&[bridge(&labels, &[(80, 32001, Tcp), (81, 32002, Tcp), (82, 9000, Tcp)])]);
        (answer.http("services", "s")["loadBalancer"]["healthCheck"].clone(), answer.reasons())
    };
    assert_eq!(check(80), (json!({"path": "/up"}), vec![]));
    assert_eq!(check(9000), (json!({"path": "/up", "port": 9000}), vec![]));
    assert_eq!(check(81), (Value::Null, vec![Reason::HealthCheckPort]));
}
