//! Which claims to one name are equal, and so merge.

use std::hash::Hash;

use foldhash::HashMap;
use model::ClusterArn;

use super::claim::Claim;
use super::exposed::Readiness;
use crate::traefik::labels::Section;

/// Numbers the claims so that equal ones share a number. Claims from two clusters can be equal only
/// if `is_joined` is true for both clusters.
///
/// Equal fields are not enough. Two chains differ if the middlewares that they name differ, and two
/// services differ if their routers do. So classes are split repeatedly, until the claims in each
/// class also agree on those related objects.
pub(crate) fn classes(claims: &[Claim], is_joined: impl Fn(&ClusterArn) -> bool) -> Vec<usize> {
    let mut classes = number(claims, |_, claim| {
        let (section, best) = (claim.name().0.section, claim.best());
        // There is only one default store, whatever the cluster.
        let cluster = Some(&claim.party.owner.cluster)
            .filter(|cluster| section != Section::Stores && !is_joined(cluster));
        // These flags keep claims apart even if their fields are equal. A held-back object may have
        // lost the field in which it differs. Nobody may replace a supplier or add to its servers,
        // and a standalone task may not join the servers of an ECS service.
        let apart = match section {
            Section::Middlewares | Section::Stores => {
                [best.readiness() == Readiness::Absent, false, false]
            }
            Section::Routers | Section::Services => {
                [best.object.is_held_back, claim.is_supplier, claim.is_standalone()]
            }
        };
        (claim.name(), cluster, apart, best.object.without_defaults())
    });
    let routers = routers_of_services(claims);
    loop {
        let split = number(claims, |index, claim| {
            let targets = claim.best().targets.iter().map(|it| it.map(|target| classes[target]));
            let routers = routers.get(&index).into_iter().flatten().map(|it| classes[*it]);
            (classes[index], Vec::from_iter(targets), Vec::from_iter(routers))
        });
        if split == classes {
            return classes;
        }
        classes = split;
    }
}

/// For each service whose name has rivals, the routers of its owner that lead to it. If there are
/// none, all of the owner's routers are used instead, to show what the service is for.
fn routers_of_services(claims: &[Claim]) -> HashMap<usize, Vec<usize>> {
    let of_section = |section| {
        claims.iter().enumerate().filter(move |(_, claim)| claim.name().0.section == section)
    };
    let services = Vec::from_iter(of_section(Section::Services).filter(|(_, it)| it.has_rivals));
    let mut by_owner = HashMap::<_, Vec<usize>>::default();
    if !services.is_empty() {
        for (index, router) in of_section(Section::Routers) {
            by_owner.entry(router.party.owner).or_default().push(index);
        }
    }
    let routers = services.into_iter().filter_map(|(index, service)| {
        let all = by_owner.get(service.party.owner)?;
        let mut leading = all.clone();
        leading.retain(|router| claims[*router].best().targets.contains(&Some(index)));
        Some((index, if leading.is_empty() { all.clone() } else { leading }))
    });
    routers.collect()
}

/// Numbers the claims from 0, in their order. Rivals with one `key` share a number.
fn number<'c, 'a, K: Eq + Hash>(
    claims: &'c [Claim<'a>],
    key: impl Fn(usize, &'c Claim<'a>) -> K,
) -> Vec<usize> {
    let mut by_key = HashMap::default();
    let mut next = 0;
    let mut numbers = Vec::with_capacity(claims.len());
    for (index, claim) in claims.iter().enumerate() {
        let number =
            if claim.has_rivals { *by_key.entry(key(index, claim)).or_insert(next) } else { next };
        next = next.max(number + 1);
        numbers.push(number);
    }
    numbers
}
