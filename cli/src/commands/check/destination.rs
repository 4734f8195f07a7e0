//! Where the files will run: in which cluster, as which services, and beside which live ones.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use aws_types::SdkConfig;
use discovery::{Catalogs, Query, View};
use model::{ClusterArn, Owner, is_ecs_name};
use shared::{Snapshot, Variables};

use crate::input::{CLUSTER, Files, Named};

#[derive(clap::Args)]
#[command(next_help_heading = "Where the files will run")]
pub struct DestinationFlags {
    /// The cluster's name or ARN [default: the only one that Traefik's parameters name]
    #[arg(long, value_name = "NAME", value_parser = cluster)]
    cluster: Option<String>,
    /// The ECS service that runs the only definition [default: the one that its template names, or
    /// that now runs its family, or else a new one named like the family]
    #[arg(long, value_name = "NAME", value_parser = service)]
    service: Option<String>,
}

pub struct Destination {
    pub cluster: ClusterArn,
    /// The stack's live records. Empty without a stack.
    pub live: Arc<Snapshot>,
}

impl Destination {
    pub fn owner(&self, service: &str) -> Owner {
        Owner::new(&self.cluster, &Owner::group_of(service))
    }
}

impl DestinationFlags {
    /// An empty cluster, in which only the files run.
    pub fn offline(&self, query: &Query) -> Destination {
        let named = query.traefik.clusters();
        let of_services = named.first().filter(|_| named.len() == 1).copied();
        let name = self.cluster(query).or(of_services).unwrap_or(CLUSTER);
        let cluster = name.parse().unwrap_or_else(|_| ClusterArn::example(name));
        Destination { cluster, live: Arc::default() }
    }

    /// A cluster of the stack's live fleet. Fails unless the whole fleet can be read, because a
    /// check against part of it could miss conflicts.
    pub async fn live(
        &self,
        query: &Query,
        config: &SdkConfig,
        variables: &Variables,
    ) -> anyhow::Result<Destination> {
        let name = self.cluster(query).context(
            "The stack's TraefikParameters do not name exactly one cluster: pass --cluster NAME.",
        )?;
        let catalogs = Catalogs::new(config, variables)?.without_deadline();
        let view = View::of(&catalogs, query.clone()).await?;
        if let Some(gap) = view.gap() {
            bail!("The live fleet cannot be read, so nothing is checked. {gap}");
        }
        let live = view.snapshot();
        let cluster = live.home.cluster(name).with_context(|| {
            format!("The stack's account and Region are not known: give {name:?} by its ARN.")
        })?;
        Ok(Destination { cluster, live })
    }

    fn cluster<'a>(&'a self, query: &'a Query) -> Option<&'a str> {
        let only = match &query.traefik_filter.clusters[..] {
            [only] if !query.traefik_filter.keeps_any_cluster => Some(only),
            _ => None,
        };
        self.cluster.as_ref().or(only).map(String::as_str)
    }

    /// Gives each definition its service. If several services run a definition's family, the
    /// definition is copied for each of them.
    pub fn name_services(
        &self,
        files: &mut Files,
        destination: &Destination,
    ) -> anyhow::Result<()> {
        if let Some(service) = &self.service {
            let count = files.definitions.len();
            ensure!(
                count <= 1,
                "--service is for one task definition, and the files have {count}."
            );
            files.definitions.iter_mut().for_each(|it| it.service.clone_from(service));
            return Ok(());
        }
        let mut taken = BTreeSet::from_iter(files.definitions.iter().map(|it| it.service.clone()));
        for named in std::mem::take(&mut files.definitions) {
            let family = &named.definition.family;
            let live = destination.live.records.iter();
            let of_family =
                live.filter(|it| it.cluster == destination.cluster && it.family == *family);
            let mut services = BTreeSet::from_iter(of_family.filter_map(|it| it.service()));
            services.retain(|it| {
                !named.is_service_named && (*it == named.service || taken.insert((*it).to_owned()))
            });
            if services.is_empty() {
                services.insert(&named.service);
            }
            let each =
                services.iter().map(|it| Named { service: (*it).to_owned(), ..named.clone() });
            files.definitions.extend(each);
        }
        Ok(())
    }
}

fn cluster(text: &str) -> Result<String, &'static str> {
    ClusterArn::is_name_or_arn(text).then(|| text.to_owned()).ok_or("use one cluster's name or ARN")
}

fn service(text: &str) -> Result<String, &'static str> {
    is_ecs_name(text).then(|| text.to_owned()).ok_or("use the service's name, without its cluster")
}
