//! The parameters `host` and `catchAll`: which services may have routers for which hosts.

use std::collections::BTreeMap;

use model::{Home, Owner};

use super::service_name::ServiceName;
use super::syntax::rule::{Rule, canonical_host};

/// The most bytes that a name has in DNS.
const MAX_HOST_BYTES: usize = 253;

/// Who may have which host.
#[derive(Clone, Debug, Default)]
pub(crate) struct Hosts {
    /// By a host's name, or by `*.` and a suffix.
    owners: BTreeMap<String, Vec<ServiceName>>,
    /// Who may have routers that are not confined to exact hosts.
    catch_alls: Vec<ServiceName>,
}

/// What the parameters allow one owner that is not a supplier.
#[derive(Clone, Copy)]
pub(crate) struct Permit<'a> {
    hosts: &'a Hosts,
    owner: &'a Owner,
    home: &'a Home,
}

impl Hosts {
    /// Adds `HOST=CLUSTER/SERVICE`. An error says what to write.
    pub fn reserve(&mut self, entry: &str) -> Result<(), &'static str> {
        let (pattern, owner) = entry.split_once('=').ok_or("write host=HOST=CLUSTER/SERVICE")?;
        let pattern = canonical_host(pattern);
        if !is_host_name(pattern.strip_prefix("*.").unwrap_or(&pattern)) {
            return Err("start it with a host name in ASCII and without a port, as in \
                        pay.example.com or *.example.com");
        }
        self.owners.entry(pattern).or_default().push(ServiceName::pattern(owner)?);
        Ok(())
    }

    pub fn allow_catch_all(&mut self, owner: &str) -> Result<(), &'static str> {
        ServiceName::pattern(owner).map(|it| self.catch_alls.push(it))
    }

    pub fn reserves_any(&self) -> bool {
        !self.owners.is_empty()
    }

    /// The limits on the routers of `owner`. `None` if there are no limits.
    pub fn permit<'a>(&'a self, owner: &'a Owner, home: &'a Home) -> Option<Permit<'a>> {
        self.reserves_any().then_some(Permit { hosts: self, owner, home })
    }

    /// Each entry as the URL has it, with the services that it names.
    pub fn entries(&self) -> impl Iterator<Item = (String, &ServiceName)> {
        let hosts = self.owners.iter().flat_map(|(pattern, owners)| {
            owners.iter().map(move |owner| (format!("host={pattern}={owner}"), owner))
        });
        hosts.chain(self.catch_alls.iter().map(|owner| (format!("catchAll={owner}"), owner)))
    }

    /// The owners of the most specific pattern that matches `host`.
    fn owners_of(&self, host: &str) -> Option<&[ServiceName]> {
        // A request's host may be longer than DNS allows, so try only suffixes that fit in a
        // pattern.
        let dots = host.match_indices('.').filter(|(at, _)| host.len() - at <= MAX_HOST_BYTES + 1);
        let mut wildcards = dots.map(|(at, _)| format!("*{}", &host[at..]));
        let owners =
            self.owners.get(host).or_else(|| wildcards.find_map(|it| self.owners.get(&it)));
        owners.map(Vec::as_slice)
    }
}

impl Permit<'_> {
    /// Why the owner may not have a router with `rule`, as the rest of a sentence about the rule.
    pub fn refuses(&self, rule: &Rule) -> Option<String> {
        let Self { hosts, owner, home } = *self;
        let is_among = |names: &[ServiceName]| names.iter().any(|it| it.is(owner, home));
        for host in &rule.named_hosts {
            if let Some(owners) = hosts.owners_of(host).filter(|it| !is_among(it)) {
                return Some(format!(
                    "names the host {host:?}, which belongs to {}, so the router is left out: \
                     remove the host, or have this service added to host= in Traefik's parameters",
                    Vec::from_iter(owners.iter().map(ToString::to_string)).join(" and ")
                ));
            }
        }
        (rule.hosts.is_none() && !is_among(&hosts.catch_alls)).then(|| {
            "is not confined to exact hosts and could take a reserved one, so the router is left \
             out: name its hosts, or have this service added to catchAll= in Traefik's parameters"
                .to_owned()
        })
    }
}

fn is_host_name(name: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it))
    };
    name.len() <= MAX_HOST_BYTES && name.split('.').all(is_label)
}
