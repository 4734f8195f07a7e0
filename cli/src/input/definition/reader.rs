//! One task definition's fields.

use annotator::ecs::{ContainerDefinition, Definition, port_mapping};
use documents::{Document, Node, Object, Template, Unreadable, is_no_value};
use model::{NetworkMode, Port, PortMapping, Protocol};

use super::caveat::Caveat;
use super::found::{Found, Lines};

const MAX_CONTAINERS: usize = 10;
/// ECS takes 64 KiB, without the indentation.
const MAX_BYTES: usize = 1 << 20;

pub struct Reader<'a> {
    template: &'a Template<'a>,
    network_mode: Option<NetworkMode>,
    caveats: Vec<Caveat>,
    lines: Lines,
}

impl<'a> Reader<'a> {
    /// `network_mode` is for a definition that names none.
    pub fn new(template: &'a Template<'a>, network_mode: Option<NetworkMode>) -> Self {
        Self { template, network_mode, caveats: Vec::new(), lines: Lines::default() }
    }

    /// An empty placeholder for the definitions that `what` would create.
    pub fn unchecked(mut self, what: &str) -> Found {
        self.caveats.push(Caveat::unchecked(what));
        self.finish(what, Vec::new())
    }

    pub fn of_definition(mut self, node: Node<'a>, name: &str) -> Result<Found, Unreadable> {
        let fields = node.object("the task definition")?;
        let containers = fields.get("containerDefinitions").ok_or_else(|| {
            node.error(
                "this object has no containerDefinitions: give a task definition, a list of \
                 containers in [ ], a CloudFormation template, or Terraform's `show -json`",
            )
        })?;
        self.read_network_mode(&fields)?;
        let family = self.family(&fields).unwrap_or_else(|| name.to_owned());
        let mut found = if containers.is_text() {
            // Terraform keeps them as JSON within JSON.
            Self::of_json(containers, self.network_mode, &family)
                .map_err(|it| containers.error(format!("in {family}: {}", it.message)))?
        } else {
            self.of_containers(containers, &family)?
        };
        let revision = fields.text("revision").ok().flatten().and_then(|text| text.parse().ok());
        found.definition.revision = revision.unwrap_or(1);
        Ok(found)
    }

    /// From the containers as JSON in a `text`.
    fn of_json(text: Node, mode: Option<NetworkMode>, family: &str) -> Result<Found, Unreadable> {
        let inner = Document::parse_json(text.text("containerDefinitions")?)?;
        let template = Template::new(&Object::default(), &[]);
        let found = Reader::new(&template, mode).of_containers(inner.root(), family)?;
        Ok(Found { lines: Lines { containers: Some(text.line()), ..Lines::default() }, ..found })
    }

    pub fn of_containers(mut self, list: Node<'a>, family: &str) -> Result<Found, Unreadable> {
        self.lines.containers = Some(list.line());
        if list.bytes() > MAX_BYTES {
            return Err(list.error("these containers take over 1 MiB, and ECS allows 64 KiB"));
        }
        let nodes = self.items(list, "containerDefinitions")?;
        if nodes.len() > MAX_CONTAINERS {
            let count = nodes.len();
            return Err(list.error(format!("there are {count} containers, and ECS allows 10")));
        } else if nodes.is_empty() && self.caveats.is_empty() {
            return Err(list.error("the list of containers is empty"));
        }
        let mut containers = Vec::<ContainerDefinition>::new();
        for node in nodes {
            let container = self.container(node, containers.len())?;
            if containers.iter().any(|other| other.name == container.name) {
                let cause = format!("a second container is named {:?}: rename one", container.name);
                return Err(node.error(cause));
            }
            containers.push(container);
        }
        Ok(self.finish(family, containers))
    }

    fn finish(self, family: &str, containers: Vec<ContainerDefinition>) -> Found {
        // The characters that ECS allows in a family and in a service's name.
        let allowed = |c: char| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' };
        let family = family.chars().map(allowed).take(255).collect();
        let network_mode = self.network_mode.unwrap_or_default();
        let definition = Definition { family, revision: 1, network_mode, containers };
        let is_mode_assumed = self.network_mode.is_none();
        let Self { caveats, lines, .. } = self;
        Found { definition, is_mode_assumed, caveats, lines, service: None }
    }

    /// The family, if it is known. It is only used as a name, so an unknown one needs no caveat.
    fn family(&self, fields: &Object<'a>) -> Option<String> {
        self.template.known(fields.get("family")?).filter(|text| !text.is_empty())
    }

    /// A field's value, after the template's conditions are applied.
    fn field(&self, fields: &Object<'a>, name: &str) -> Option<Node<'a>> {
        Some(self.template.decide(fields.get(name)?)).filter(|it| !is_no_value(*it))
    }

    /// The items of a list. An item that is an unresolved function is skipped, with a caveat.
    fn items(&mut self, list: Node<'a>, field: &str) -> Result<Vec<Node<'a>>, Unreadable> {
        let template = self.template;
        let list = template.decide(list);
        let all = if list.function().is_some() { vec![list] } else { list.list(field)? };
        let mut items = Vec::new();
        for item in all.into_iter().map(|it| template.decide(it)).filter(|it| !is_no_value(*it)) {
            match item.function() {
                Some((name, _)) => {
                    self.caveats.push(Caveat::unchecked(&format!("{name} in {field}")))
                }
                None => items.push(item),
            }
        }
        Ok(items)
    }

    /// A field's text; `stand_in` if that is unknown.
    fn text(
        &mut self,
        fields: &Object<'a>,
        field: &str,
        stand_in: Option<&str>,
    ) -> Result<Option<String>, Unreadable> {
        let Some(node) = self.field(fields, field) else { return Ok(None) };
        let resolved = self.template.resolve(node, field)?;
        if resolved.unknown.is_empty() {
            return Ok(Some(resolved.text));
        }
        self.caveats.push(Caveat::unknown(field, &resolved.unknown));
        Ok(Some(stand_in.map_or(resolved.text, str::to_owned)))
    }

    fn read_network_mode(&mut self, fields: &Object<'a>) -> Result<(), Unreadable> {
        let stand_in = self.network_mode.unwrap_or(NetworkMode::Awsvpc).to_string();
        let text = self.text(fields, "networkMode", Some(&stand_in))?.unwrap_or_default();
        self.network_mode = match text.trim().to_ascii_lowercase().as_str() {
            "" => self.network_mode,
            "awsvpc" => Some(NetworkMode::Awsvpc),
            // Windows calls its NAT mode `default`.
            "bridge" | "default" | "<default>" => Some(NetworkMode::Bridge),
            "host" => Some(NetworkMode::Host),
            "none" => Some(NetworkMode::None),
            other => {
                let cause = format!("networkMode is {other:?}: use awsvpc, bridge, host or none");
                return Err(error_at(fields, "networkMode", cause));
            }
        };
        Ok(())
    }

    fn container(
        &mut self,
        node: Node<'a>,
        index: usize,
    ) -> Result<ContainerDefinition, Unreadable> {
        let fields = node.object("a container")?;
        let first_caveat = self.caveats.len();
        let stand_in = format!("container-{}", index + 1);
        let name = self.text(&fields, "name", Some(&stand_in))?.filter(|name| !name.is_empty());
        let name = name.ok_or_else(|| node.error("this container has no name"))?;
        let has_health_check =
            self.field(&fields, "healthCheck").is_some_and(|it| !is_disabled(it));
        let essential = fields.get("essential").and_then(|it| it.text("essential").ok());
        let is_essential = essential.as_deref() != Some("false");
        let mut container =
            ContainerDefinition { name, has_health_check, is_essential, ..Default::default() };
        if self.caveats.len() == first_caveat {
            self.caveats.extend(Caveat::placeholders("Its name", &container.name, &container));
        }
        let before_ports = self.caveats.len();
        if let Some(mappings) = fields.get("portMappings") {
            for mapping in self.items(mappings, "portMappings")? {
                container.ports.push(self.mapping(mapping)?);
            }
        }
        let has_unknown_ports = self.caveats.len() > before_ports;
        let labels = self.field(&fields, "dockerLabels");
        let functions = labels.map(|it| self.read_labels(it, &mut container)).transpose()?;
        if has_unknown_ports {
            assume_mappings(&mut container);
        }
        let own = self.caveats.split_off(first_caveat);
        self.caveats.extend(own.into_iter().map(|it| it.of_container(&container.name)));
        // A function may hide a label that would be copied, so its caveat is not tied to the
        // container's known labels.
        self.caveats.extend(functions.into_iter().flatten().map(|function| {
            Caveat::unchecked(&format!("{function} in the dockerLabels of {:?}", container.name))
        }));
        Ok(container)
    }

    /// Reads the labels into `container`. Returns the names of any functions found in their place.
    fn read_labels(
        &mut self,
        labels: Node<'a>,
        container: &mut ContainerDefinition,
    ) -> Result<Vec<String>, Unreadable> {
        let mut known = Vec::new();
        let mut functions = Vec::new();
        for (key, value) in labels.object("dockerLabels")?.0 {
            if key == "Ref" || key.starts_with("Fn::") {
                functions.push(key);
                continue;
            } else if is_no_value(self.template.decide(value)) {
                continue;
            }
            self.lines.labels.insert((container.name.clone(), key.clone()), value.line());
            self.caveats.extend(Caveat::bracket(&key));
            let value = self.template.resolve(value, &format!("the value of the label {key}"))?;
            match &value.unknown[..] {
                [] => known.push(key.clone()),
                names => self.caveats.push(Caveat::unknown(&key, names).at_label(&key)),
            }
            container.labels.insert(key, value.text);
        }
        for key in known {
            let text = format!("{key} {}", container.labels[&key]);
            let caveats = Caveat::placeholders(&key, &text, container);
            self.caveats.extend(caveats.into_iter().map(|it| it.at_label(&key)));
        }
        Ok(functions)
    }

    /// Unlike the annotator, this keeps a fixed host port, because there is no running task to get
    /// it from.
    fn mapping(&mut self, node: Node<'a>) -> Result<PortMapping, Unreadable> {
        let fields = node.object("a port mapping")?;
        let protocol = self.text(&fields, "protocol", Some("tcp"))?;
        let protocol = match protocol.map(|it| it.trim().to_lowercase()).as_deref() {
            None | Some("tcp") => Protocol::Tcp,
            Some("udp") => Protocol::Udp,
            Some(other) => {
                let cause = format!("protocol is {other:?}: use tcp or udp");
                return Err(error_at(&fields, "protocol", cause));
            }
        };
        let port = self.number(&fields, "containerPort", "80")?;
        let host_port = self.number(&fields, "hostPort", "0")?;
        let host_port = host_port.and_then(|port| Port::new(port.try_into().ok()?));
        let name = self.text(&fields, "name", None)?;
        let range = self.text(&fields, "containerPortRange", Some("80-81"))?;
        let mapping = port_mapping(name.as_deref(), port, range.as_deref(), protocol)
            .map(|mapping| PortMapping { host_port, ..mapping });
        mapping.filter(|it| it.range_end.is_none_or(|end| end >= it.container_port)).ok_or_else(|| {
            fields.get("containerPort").or(fields.get("containerPortRange")).unwrap_or(node).error(
                "a port mapping needs a containerPort from 1 to 65535, or a containerPortRange \
                 such as \"8000-8010\"",
            )
        })
    }

    /// A whole number, which CloudFormation also takes in quotes.
    fn number(
        &mut self,
        fields: &Object<'a>,
        field: &str,
        stand_in: &str,
    ) -> Result<Option<i32>, Unreadable> {
        let Some(node) = fields.get(field) else { return Ok(None) };
        let mismatch = || node.mismatch(field, "a whole number in plain digits");
        match self.text(fields, field, Some(stand_in)).map_err(|_| mismatch())? {
            Some(text) if text.contains("${") || text.contains("{{") => Err(node
                .error(format!("{field} is a template's placeholder: render the template first"))),
            text => text.map(|it| it.trim().parse().map_err(|_| mismatch())).transpose(),
        }
    }
}

/// Adds a mapping for each port that a label names, since an unknown mapping may be that port's.
fn assume_mappings(container: &mut ContainerDefinition) {
    let labels = container.labels.iter().filter(|(key, _)| key.to_lowercase().ends_with("port"));
    let mut values = Vec::from_iter(labels.map(|(_, value)| value.trim()));
    if values.is_empty() && container.ports.is_empty() {
        values.push("80");
    }
    for value in values.into_iter().filter(|it| !it.contains("${")) {
        let number = value.parse().ok();
        let name = number.is_none().then_some(value);
        container.ports.extend(port_mapping(name, number.or(Some(80)), None, Protocol::Tcp));
    }
}

fn error_at(fields: &Object, field: &str, cause: String) -> Unreadable {
    match fields.get(field) {
        Some(node) => node.error(cause),
        None => Unreadable::new(cause),
    }
}

fn is_disabled(health_check: Node) -> bool {
    let kind = || {
        let command = health_check.object("healthCheck").ok()?.get("command")?;
        command.list("command").ok()?.first()?.text("command").ok()
    };
    kind().as_deref() == Some("NONE")
}
