//! Several accounts and Regions: each is a simulator, and one passes calls on to the others.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

use crate::Simulator;
use crate::protocol::{AwsError, Reply, refuse, text};
use crate::world::World;

const SESSION: Duration = Duration::from_secs(3600);

/// An account in one Region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub account: &'static str,
    pub region: &'static str,
}

impl Place {
    pub fn ecs_arn(self, resource: &str) -> String {
        format!("arn:aws:ecs:{}:{}:{resource}", self.region, self.account)
    }

    pub fn zone(self) -> String {
        format!("{}a", self.region)
    }
}

#[derive(Default)]
pub(crate) struct Others {
    places: Vec<(Place, Simulator)>,
    /// The account of each role that may be assumed, by its ARN.
    roles: BTreeMap<String, &'static str>,
    /// By access key.
    sessions: BTreeMap<String, Session>,
}

struct Session {
    account: &'static str,
    role: String,
    until: Duration,
}

impl Simulator {
    /// An empty account in a Region, which calls to this simulator can reach: with this account's
    /// credentials if it is the same, and else under a role.
    pub fn add_account(&self, account: &'static str, region: &'static str) -> Self {
        let mut world = self.world();
        let other = Self::new(world.conditions.clone(), world.rng.u64(..));
        other.world().place = Place { account, region };
        world.others.places.push((Place { account, region }, other.clone()));
        other
    }

    /// Lets this account assume a role in `account`, and returns its ARN. The role's calls are
    /// counted there, under its name.
    pub fn grant_role(&self, account: &'static str, name: &str) -> String {
        let arn = format!("arn:aws:iam::{account}:role/cloudmap-sd/{name}");
        self.world().others.roles.insert(arn.clone(), account);
        arn
    }

    /// The ARN of a namespace of this account and Region.
    pub fn namespace_arn(&self, name: &str) -> String {
        self.world().namespace_arn(name)
    }
}

impl World {
    pub fn assume_role(&mut self, form: &Value) -> Reply {
        let arn = text(form, "RoleArn");
        let Some(&account) = self.others.roles.get(arn) else {
            return refuse("AccessDenied", format!("Not authorized to assume {arn}"));
        };
        let (key, until) = (format!("ASIA{}", self.next_serial()), self.now + SESSION);
        let role = arn.rsplit('/').next().unwrap_or_default().to_owned();
        self.others.sessions.insert(key.clone(), Session { account, role, until });
        Ok(format!(
            "<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>{key}</AccessKeyId>\
             <SecretAccessKey>dummy</SecretAccessKey><SessionToken>dummy</SessionToken>\
             <Expiration>{}</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>",
            self.timestamp(until)
        ))
    }

    /// The other simulator that a call under `key` in `region` is for, and its caller there.
    pub fn route(&self, key: &str, region: &str) -> Result<Option<(Simulator, String)>, AwsError> {
        let (account, caller) = match self.others.sessions.get(key) {
            Some(it) if it.until <= self.now => return refuse("ExpiredTokenException", key),
            Some(it) => (it.account, it.role.as_str()),
            None => (self.place.account, key),
        };
        let is_for = |place: &Place| (place.account, place.region) == (account, region);
        if self.others.places.is_empty() || is_for(&self.place) {
            return Ok(None);
        }
        match self.others.places.iter().find(|(place, _)| is_for(place)) {
            Some((_, other)) => Ok(Some((other.clone(), caller.to_owned()))),
            None => refuse("NamespaceNotFound", format!("{account} has nothing in {region}")),
        }
    }
}
