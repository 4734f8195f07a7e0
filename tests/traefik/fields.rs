//! The schema's fields as label keys, read from its file and not through the code under test.

use std::sync::LazyLock;

use model::Labels;

const SCHEMA: &str = include_str!("../../render/src/traefik/labels/schema.txt");

/// One line of the schema.
#[derive(Clone, Debug)]
pub struct Field {
    /// Its key without `traefik.`, with `<name>` where the user chooses and `[n]` for an index.
    pub key: String,
    pub name: &'static str,
    pub ty: &'static str,
    pub since: &'static str,
}

impl Field {
    /// The key of the object that holds it.
    pub fn parent(&self) -> &str {
        self.key.rsplit_once('.').map_or("", |(parent, _)| parent)
    }

    /// Whether a label that ends here means something.
    pub fn takes_value(&self) -> bool {
        !matches!(self.ty, "object" | "named" | "indexed" | "server" | "forbidden")
    }

    /// A label's key that sets it on the object `name`.
    pub fn label(&self, name: &str) -> String {
        let name = if self.key.starts_with("tls.") { "default" } else { name };
        let entry = match self.ty {
            "text-map" => ".X-Entry",
            "int-map" => ".418",
            "plugins" => ".demo.option",
            _ => "",
        };
        format!("traefik.{}{entry}", self.key.replace("[n]", "[0]").replace("<name>", name))
    }

    /// A value that Traefik accepts and that is not the default. Whatever Traefik would dial is
    /// `port` on 127.0.0.1.
    pub fn sample(&self, port: u16) -> String {
        if let Some(pinned) = self.pinned(port) {
            return pinned;
        }
        let sample = match (self.name, self.ty) {
            ("rule", _) if self.key.starts_with("tcp.") => "HostSNI(`example.test`)",
            ("rule", _) => "Host(`example.test`) && PathPrefix(`/a,b`)",
            ("ruleSyntax", _) => "v2",
            ("entryPoints", _) => "web, other",
            ("strategy", _) => "p2c",
            ("traceVerbosity", _) => "detailed",
            ("sameSite", _) => "strict",
            ("sourceRange" | "excludedIPs", _) => "127.0.0.0/8 , 127.0.0.2",
            ("users", _) if self.key.contains("digest") => "ann:realm:x,bob:realm:y",
            ("users", _) => "ann:$apr1$x$y,bob:{SHA}z=",
            ("status", "list") => "500-599,418",
            ("encodings", _) => "br,gzip",
            ("expression", _) => "NetworkErrorRatio() > 0.5",
            ("retryExpression", _) => "IsNetworkError() && Attempts() < 2",
            ("defaultEncoding", _) => "br",
            ("options", _) => "modern@file",
            ("rejectStatusCode", _) => "404",
            ("version", _) => "1",
            ("passHostHeader" | "followRedirects" | "forceSlash", _) => "False",
            (_, "bool") => "1",
            (_, "switch") => "True",
            (_, "int" | "int-map") => "+42",
            (_, "duration") if self.name == "timeout" => "7",
            (_, "duration") => "1m1.5s",
            (_, "list") => "one, two/2",
            (_, "middlewares") => "one@file, two@file",
            (_, "service") => "noop@internal",
            (_, "transport") => "default@internal",
            _ => return format!("/{} é", self.name),
        };
        sample.to_owned()
    }

    /// Its label with a sample, and those without which its object would be refused.
    pub fn labels(&self, name: &str, port: u16) -> Labels {
        let required = SETTABLE.iter().filter(|it| {
            let is_required = match it.name {
                "users" | "sourceRange" | "endpoints" | "attempts" | "expression" => true,
                "scheme" => it.parent().ends_with("redirectScheme"),
                "service" => it.parent().ends_with("errors"),
                "status" => it.parent().ends_with("retry") && self.name.starts_with("disable"),
                "cert" | "key" => matches!(self.name, "cert" | "key"),
                "rule" | "tls" => it.key.starts_with("tcp."),
                "port" => it.parent().ends_with("server") && self.name == "middlewares",
                _ => false,
            };
            let object = it.parent().trim_end_matches(".loadBalancer.server");
            is_required && self.key.starts_with(&format!("{object}."))
        });
        required.chain([self]).map(|it| (it.label(name), it.sample_for(name, port))).collect()
    }

    /// A sample with which the router `name` is identical to no other owner's.
    pub fn sample_for(&self, name: &str, port: u16) -> String {
        match self.name {
            "rule" => self.sample(port).replace("example", name),
            "entryPoints" => format!("{}, {name}", self.sample(port)),
            _ => self.sample(port),
        }
    }

    /// The only value that a test may give a field that tells Traefik where to connect.
    pub fn pinned(&self, port: u16) -> Option<String> {
        let holder = self.parent().rsplit('.').next()?;
        Some(match (holder, self.name) {
            ("server" | "healthCheck", "port") => port.to_string(),
            ("server" | "healthCheck", "scheme") => "h2c".to_owned(),
            ("healthCheck", "path") => "/up".to_owned(),
            ("server", "url") | ("forwardAuth", "address") => format!("http://127.0.0.1:{port}/at"),
            ("server", "address") | ("redis", "endpoints") => format!("127.0.0.1:{port}"),
            _ => return None,
        })
    }
}

/// Every line of the schema, in its order.
pub fn all() -> Vec<Field> {
    let mut fields = Vec::<Field>::new();
    let mut path = Vec::new();
    for line in SCHEMA.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let (words, since) = line.split_once(" since ").unwrap_or((line, ""));
        let mut words = words.split_whitespace();
        let (name, ty) = (words.next().unwrap(), words.next().unwrap());
        path.truncate((line.len() - line.trim_start().len()) / 2);
        let key = path.iter().map(String::as_str).chain([name]).collect::<Vec<_>>().join(".");
        path.push(match ty {
            "named" => format!("{name}.<name>"),
            "indexed" => format!("{name}[n]"),
            _ => name.to_owned(),
        });
        if fields.iter().all(|field| field.key != key) {
            fields.push(Field { key, name, ty, since });
        }
    }
    fields
}

/// The fields that a label can set.
pub static SETTABLE: LazyLock<Vec<Field>> =
    LazyLock::new(|| all().into_iter().filter(Field::takes_value).collect());

#[test]
fn the_label_reference_lists_every_field() {
    let fields = all();
    let since = |field: &Field| match field.since {
        "" => String::new(),
        since => format!(" ({})", since.replace(' ', ", ")),
    };
    let mut table = "| Under `traefik.` | Fields |\n|---|---|\n".to_owned();
    let mut parents = Vec::new();
    for field in fields.iter().filter(|field| field.takes_value()) {
        if parents.contains(&field.parent()) {
            continue;
        }
        parents.push(field.parent());
        let holder = fields.iter().find(|it| it.key == field.parent() && !it.takes_value());
        let siblings = fields.iter().filter(|it| it.takes_value() && it.parent() == field.parent());
        let cells = siblings.map(|it| match it.ty {
            "text-map" | "int-map" => format!("`{}.<key>`{}", it.name, since(it)),
            "plugins" => format!("`{}.<name>.<option>`", it.name),
            "switch" => format!("`{}=true`{}", it.name, since(it)),
            _ => format!("`{}`{}", it.name, since(it)),
        });
        let (cells, since) = (cells.collect::<Vec<_>>().join(", "), holder.map(since));
        table += &format!("| `{}`{} | {cells} |\n", field.parent(), since.unwrap_or_default());
    }
    let page = include_str!("../../docs/reference/traefik-fields.md");
    assert!(page.contains(&table), "docs/reference/traefik-fields.md needs this table:\n\n{table}");
}
