//! The page's search box. It is a plain form, and the server does the searching.

use maud::{Markup, html};
use render::fleet::Service;

const PARAMETER: &str = "search";

/// The page's parameters.
pub struct Search {
    text: String,
    /// Those of `/status`.
    others: Vec<(String, String)>,
}

impl Search {
    /// Reads the part of a URL after `?`.
    pub fn parse(query: &str) -> Self {
        let pairs = form_urlencoded::parse(query.as_bytes()).into_owned();
        let (mut own, others): (Vec<_>, Vec<_>) = pairs.partition(|(name, _)| name == PARAMETER);
        let (_, text) = own.pop().unwrap_or_default();
        Self { text: text.trim().to_lowercase(), others }
    }

    /// The part of the URL after `?`, without the search.
    pub fn other_parameters(&self) -> String {
        form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.others).finish()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    /// Whether the text is in the service's `title`, or in one of its hosts, routers or tasks.
    pub(super) fn finds(&self, title: &str, service: &Service) -> bool {
        let is_in = |text: &str| text.to_lowercase().contains(&self.text);
        let mut names = service.routes.iter().flat_map(|it| it.hosts.iter().chain([&it.router]));
        is_in(title)
            || names.any(|name| is_in(name))
            || service.tasks.iter().any(|(id, task)| {
                is_in(id.as_str()) || task.address.is_some_and(|it| is_in(&it.to_string()))
            })
    }

    pub(super) fn form(&self) -> Markup {
        html! {
            form role="search" {
                @for (name, value) in &self.others {
                    input type="hidden" name=(name) value=(value);
                }
                input type="search" name=(PARAMETER) value=(self.text) aria-label="Search"
                    placeholder="A service, host, router, task or address";
                button { "Search" }
            }
        }
    }
}
