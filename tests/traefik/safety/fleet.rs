//! Seeded fleets: two clusters, a shared guard, copied names, standalone tasks, and guarded paths
//! beside public ones.

use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;
use model::Labels;
use sha1::{Digest, Sha1};

/// The name of the guard that `platform` shares, in each cluster.
pub const SHARED_GUARD: &str = "secure";
pub const PASSWORDS: [&str; 4] = ["prod", "staging", "own", "new"];

/// An ECS service, or a standalone task.
#[derive(Clone, Debug)]
pub struct Owner {
    pub cluster: &'static str,
    pub name: &'static str,
    pub is_standalone: bool,
    /// The start of its routers' names.
    pub prefix: &'static str,
    /// None stands for every host.
    pub host: Option<String>,
    /// The password of the guard that its labels choose for `/admin`.
    pub password: Option<&'static str>,
    /// The name of its Traefik service.
    pub service: String,
    pub labels: Labels,
}

#[derive(Debug)]
pub struct Fleet {
    /// The oldest first.
    pub owners: Vec<Owner>,
    /// The URL's parameters, without the version.
    pub parameters: String,
    pub serves_staging: bool,
}

pub fn user(password: &str) -> String {
    format!("ann:{{SHA}}{}", BASE64_STANDARD.encode(Sha1::digest(password)))
}

impl Owner {
    fn new(cluster: &'static str, name: &'static str, rng: &mut Rng) -> Self {
        // Half of the teams have copied one example.
        let prefix = if rng.bool() { "web" } else { name };
        let service = if rng.bool() { "app".to_owned() } else { format!("{name}-app") };
        let labels = [("traefik.enable".to_owned(), "true".to_owned())].into();
        let mut owner = Self {
            cluster,
            name,
            is_standalone: false,
            prefix,
            host: None,
            password: None,
            service,
            labels,
        };
        owner.set(&format!("services.{}.loadbalancer.server.port", owner.service), "http");
        owner
    }

    /// Sets a label under `traefik.http.`.
    pub fn set(&mut self, key: &str, value: &str) {
        self.labels.insert(format!("traefik.http.{key}"), value.to_owned());
    }

    /// The key of a field of its router `site` or `admin`.
    pub fn key(&self, router: &str, field: &str) -> String {
        format!("traefik.http.routers.{}{router}.{field}", self.prefix)
    }

    fn add_router(&mut self, router: &str, rule: &str, priority: Option<i64>, rng: &mut Rng) {
        self.labels.insert(self.key(router, "rule"), rule.to_owned());
        self.labels.extend(priority.map(|it| (self.key(router, "priority"), it.to_string())));
        if rng.bool() {
            self.labels.insert(self.key(router, "service"), self.service.clone());
        }
    }

    /// A public site, and most often a guarded `/admin` beside it.
    fn team(cluster: &'static str, name: &'static str, host: String, rng: &mut Rng) -> Self {
        let mut owner = Self::new(cluster, name, rng);
        let [site, admin] = rng.choice([[None; 2], [None; 2], [Some(2), Some(3)]]).unwrap();
        owner.add_router("site", &format!("Host(`{host}`)"), site, rng);
        if rng.u8(..4) > 0 {
            owner.add_router(
                "admin",
                &format!("Host(`{host}`) && PathPrefix(`/admin`)"),
                admin,
                rng,
            );
            let has_own = name != "platform" && rng.bool();
            let guard = if has_own { "auth" } else { SHARED_GUARD };
            owner.labels.insert(owner.key("admin", "middlewares"), guard.to_owned());
            owner.password = Some(if has_own { "own" } else { cluster });
            if has_own {
                owner.set("middlewares.auth.basicauth.users", &user("own"));
            }
        }
        if name == "platform" {
            let is_chain = rng.bool();
            let guard = if is_chain { "inner" } else { SHARED_GUARD };
            owner.set(&format!("middlewares.{guard}.basicauth.users"), &user(cluster));
            if is_chain {
                owner.set(&format!("middlewares.{SHARED_GUARD}.chain.middlewares"), guard);
            }
        }
        Self { host: Some(host), ..owner }
    }
}

impl Fleet {
    pub fn generate(rng: &mut Rng) -> Self {
        let serves_staging = rng.u8(..3) == 0;
        let mut owners = Vec::new();
        for name in ["platform", "blog", "payroll"] {
            owners.push(Owner::team("prod", name, format!("{name}.test"), rng));
        }
        for name in ["platform", "payroll"] {
            // A Traefik of its own would give staging the same hosts.
            let host = format!("{name}{}.test", if serves_staging { ".staging" } else { "" });
            owners.push(Owner::team("staging", name, host, rng));
        }
        if rng.bool() {
            let mut all = Owner::new("prod", "errors", rng);
            all.add_router("all", "PathPrefix(`/`)", Some(1), rng);
            owners.push(all);
        }
        if rng.u8(..4) == 0 {
            owners.push(Owner { name: "payroll-spot", ..owners[2].clone() });
        }
        if rng.u8(..3) == 0 {
            owners.push(Owner { is_standalone: true, ..owners[rng.usize(..3)].clone() });
        }
        rng.shuffle(&mut owners);

        let mut parameters = format!("cluster={}", if serves_staging { "*" } else { "prod" });
        if rng.u8(..4) == 0 {
            parameters += "&supplier=prod/platform";
            parameters += if serves_staging { "&supplier=staging/platform" } else { "" };
        }
        Self { owners, parameters, serves_staging }
    }

    pub fn is_served(&self, owner: &Owner) -> bool {
        !owner.is_standalone && (owner.cluster == "prod" || self.serves_staging)
    }
}
