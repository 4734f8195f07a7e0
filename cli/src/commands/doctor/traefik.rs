//! Traefik's URL, which is refused unless it or the stack names a version and a cluster.

use discovery::{Catalogs, Route, View};
use render::Limit;

use super::deployed::Deployed;
use super::url;
use super::verdict::Verdict;
use crate::input;
use crate::report::count;

/// `parameters` are those that the user says Traefik's URL has.
pub async fn answers(stack: &Deployed, parameters: &str) -> anyhow::Result<Verdict> {
    let catalogs = Catalogs::new(&stack.config, &stack.variables)?.without_deadline();
    let query = input::query(Route::Metrics, parameters, catalogs.store().settings())?;
    let missing = query.missing().join(" or ");
    if missing.is_empty() {
        return url::answers(stack, "Traefik", parameters).await;
    }
    let fix = "Set the stack's TraefikParameters, as in version=3.7&cluster=prod. If Traefik's URL \
               has them, pass --traefik-version and --cluster.";
    Ok(match View::of(&catalogs, query).await?.status(Limit::Uncompressed).counts.routers {
        0 => Verdict::note(format!("There is no route yet, and no {missing} for Traefik."), fix),
        routes => {
            let routes = count(routes, "route");
            Verdict::failed(
                format!("The stack has {routes}, and with no {missing} Traefik gets 400."),
                fix,
            )
        }
    })
}
