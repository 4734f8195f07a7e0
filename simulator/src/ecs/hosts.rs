//! Container instances, as ECS, EC2 and Systems Manager describe them.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde_json::{Value, json};

use super::Launch;
use crate::Simulator;
use crate::protocol::{Reply, items, page, refuse, reply, text, texts};
use crate::world::World;

const TASKS_PER_HOST: usize = 10;

pub(super) struct Host {
    pub arn: String,
    pub ec2_id: String,
    address: Ipv4Addr,
    /// If set, the host has no IPv4 address, and EC2 shows this one only on its interface.
    pub only_ipv6: Option<Ipv6Addr>,
    is_agent_connected: bool,
    is_stopped: bool,
    external: bool,
    hidden: bool,
    /// Its attribute `cloudmap-sd.address`.
    attribute: Option<String>,
    /// Whether Systems Manager has lost it.
    is_deregistered: bool,
    cluster: String,
    /// How many more tasks it is given, unless they ask for its address.
    room: usize,
}

impl Host {
    pub fn reached_at(&self) -> IpAddr {
        self.only_ipv6.map_or(self.address.into(), IpAddr::V6)
    }

    /// A task's own interface is listed too, under the same tag names and before the host's.
    fn ec2_xml(&self) -> String {
        let state = if self.is_stopped { "stopped" } else { "running" };
        let interface = |index: u8, address: &str| {
            format!(
                "<item><attachment><deviceIndex>{index}</deviceIndex></attachment>{address}</item>"
            )
        };
        let ipv4 = |it: Ipv4Addr| format!("<privateIpAddress>{it}</privateIpAddress>");
        let ipv6 = |it: Ipv6Addr| {
            format!(
                "<ipv6AddressesSet><item><ipv6Address>{it}</ipv6Address></item></ipv6AddressesSet>"
            )
        };
        let of_task =
            ipv4(Ipv4Addr::new(127, 3, 0, 1)) + &ipv6(Ipv4Addr::new(127, 3, 0, 1).to_ipv6_mapped());
        let own = self.only_ipv6.map_or(ipv4(self.address), ipv6);
        format!(
            "<item><instancesSet><item><instanceId>{}</instanceId>\
             <instanceState><name>{state}</name></instanceState>\
             <networkInterfaceSet>{}{}</networkInterfaceSet>{}</item></instancesSet></item>",
            self.ec2_id,
            interface(1, &of_task),
            interface(0, &own),
            if self.only_ipv6.is_none() { &own } else { "" },
        )
    }

    pub fn launch_type(&self) -> &'static str {
        match self {
            Self { external: true, .. } => "EXTERNAL",
            Self { hidden: true, .. } => "MANAGED_INSTANCES",
            _ => "EC2",
        }
    }
}

impl Simulator {
    /// Sets the attribute `cloudmap-sd.address` of a task's host.
    pub fn set_host_address_attribute(&self, task: &str, value: &str) {
        self.world().host_of(task).attribute = Some(value.to_owned());
    }

    /// Disconnects the agent of a task's host. Its tasks run on.
    pub fn disconnect_agent(&self, task: &str) {
        self.world().host_of(task).is_agent_connected = false;
    }

    /// Stops a task's host. ECS goes on saying that its tasks run, and sends no event for them.
    pub fn stop_host(&self, task: &str) {
        self.disconnect_agent(task);
        self.world().host_of(task).is_stopped = true;
    }

    /// Makes Systems Manager refuse the id of a task's host.
    pub fn deregister_managed_node(&self, task: &str) {
        self.world().host_of(task).is_deregistered = true;
    }
}

impl World {
    fn host_of(&mut self, task: &str) -> &mut Host {
        &mut self.ecs.hosts[self.ecs.tasks[task].host.expect("the task has a host")]
    }

    pub fn describe_managed_nodes(&self, input: &Value) -> Reply {
        let ids = items(input, "Filters").iter().filter(|it| it["Key"] == "InstanceIds");
        let ids: Vec<_> = ids.flat_map(|filter| texts(filter, "Values")).collect();
        let size = input["MaxResults"].as_u64().unwrap_or(10);
        if ids.len() > 100 || size > 50 {
            return refuse("ValidationException", "At most 100 ids, in pages of at most 50.");
        }
        let asked =
            self.ecs.hosts.iter().filter(|it| it.external && ids.contains(&it.ec2_id.as_str()));
        let asked: BTreeMap<_, _> = asked.map(|host| (&host.ec2_id, host)).collect();
        if asked.values().any(|host| host.is_deregistered) {
            return refuse("InvalidInstanceId", "The managed node is not registered.");
        }
        let size = self.conditions.page_size.min(size as usize);
        let (hosts, next) = page(asked, text(input, "NextToken"), size);
        let nodes =
            hosts.iter().map(|it| json!({ "InstanceId": it.ec2_id, "IPAddress": it.address }));
        reply(json!({ "InstanceInformationList": Vec::from_iter(nodes), "NextToken": next }))
    }

    /// The index of a host for one more task.
    pub(super) fn host_for(
        &mut self,
        cluster: &str,
        address: Option<Ipv4Addr>,
        launch: Launch,
    ) -> usize {
        let (external, hidden) = (launch == Launch::External, launch == Launch::Managed);
        let suits = |host: &Host| {
            host.cluster == cluster
                && (host.external, host.hidden) == (external, hidden)
                && address.map_or(host.room > 0, |it| it == host.address)
        };
        let index = self.ecs.hosts.iter().rposition(suits).unwrap_or_else(|| {
            let (id, index) = (self.random_id(b"0123456789abcdef", 32), self.ecs.hosts.len());
            self.ecs.hosts.push(Host {
                arn: self.place.ecs_arn(&format!("container-instance/{cluster}/{id}")),
                ec2_id: format!("{}-{}", if external { "mi" } else { "i" }, &id[..17]),
                address: address.unwrap_or(Ipv4Addr::from_bits(0x7f02_0001 + index as u32)),
                only_ipv6: None,
                is_agent_connected: true,
                is_stopped: false,
                external,
                hidden,
                attribute: None,
                is_deregistered: false,
                cluster: cluster.to_owned(),
                room: if address.is_some() { 0 } else { TASKS_PER_HOST },
            });
            index
        });
        self.ecs.hosts[index].room = self.ecs.hosts[index].room.saturating_sub(1);
        index
    }

    pub(super) fn describe_container_instances(&self, cluster: &str, arns: &[&str]) -> Reply {
        let hosts = self
            .ecs
            .hosts
            .iter()
            .filter(|host| host.cluster == cluster && arns.contains(&host.arn.as_str()));
        let hosts = hosts.map(|host| {
            let own = host
                .attribute
                .iter()
                .map(|it| json!({ "name": "cloudmap-sd.address", "value": it }));
            let attributes = own.chain([json!({ "name": "ecs.capability.task-eni" })]);
            json!({
                "containerInstanceArn": host.arn, "ec2InstanceId": host.ec2_id, "status": "ACTIVE",
                "agentConnected": host.is_agent_connected, "attributes": Vec::from_iter(attributes),
            })
        });
        reply(json!({ "containerInstances": Vec::from_iter(hosts), "failures": [] }))
    }

    pub fn describe_ec2_instances(&self, form: &Value) -> Reply {
        let values = |prefix: &'static str| {
            let fields = form.as_object().into_iter().flatten();
            fields
                .filter(move |(name, _)| name.starts_with(prefix))
                .filter_map(|(_, value)| value.as_str())
        };
        let known = || self.ecs.hosts.iter().filter(|host| !host.external);
        if let Some(id) = values("InstanceId.").find(|id| !known().any(|host| host.ec2_id == *id)) {
            return refuse(
                "InvalidInstanceID.NotFound",
                format!("The instance ID '{id}' does not exist"),
            );
        }
        let listed = |host: &&Host| !host.hidden || form["IncludeManagedResources"] == "true";
        let asked: Vec<_> = values("InstanceId.").chain(values("Filter.1.Value.")).collect();
        let hosts = known().filter(listed).filter(|host| asked.contains(&host.ec2_id.as_str()));
        let reservations = hosts.map(Host::ec2_xml);
        Ok(format!(
            "<DescribeInstancesResponse xmlns=\"http://ec2.amazonaws.com/doc/2016-11-15/\">\
             <reservationSet>{}</reservationSet></DescribeInstancesResponse>",
            String::from_iter(reservations)
        ))
    }
}
