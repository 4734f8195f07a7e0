//! The template's resources in a simulated account, with its variables in the functions.

use std::sync::Arc;

use annotator::Annotator;
use cloudmap_sd_tests::{Lambda, NAMESPACE, Stack, binary};
use discovery::Discovery;
use serde_json::{Value, json};
use shared::Variables;
use simulator::{ACCOUNT, Endpoint, QUEUE_URL, REGION, Simulator};

use crate::template::{Template, text};

/// The parameters for the `in-place` placement.
pub const IN_PLACE: [(&str, &str); 2] = [("Placement", "in-place"), ("Namespaces", NAMESPACE)];

/// A stack that was just created. Each secret holds its own logical id, and the functions' calls
/// are counted under theirs.
pub struct Deployment {
    pub template: Template,
    pub stack: Stack,
    /// The name of the stack's namespace.
    pub catalog: String,
}

impl Deployment {
    pub fn new(parameters: &[(&str, &str)]) -> Self {
        Self::in_account(Simulator::default(), "discovery", parameters)
    }

    pub fn in_account(aws: Simulator, name: &str, parameters: &[(&str, &str)]) -> Self {
        let mut template = Template::with(parameters);
        aws.create_namespace(NAMESPACE);
        template.assign("AWS::StackName", name);
        template.assign("AWS::Partition", "aws");
        template.assign("AWS::Region", REGION);
        template.assign("Queue", QUEUE_URL);

        let catalog = text(&template.properties("Namespace")["Name"]);
        template.assign("Namespace", aws.create_namespace(&catalog));
        template.assign("Namespace.Arn", aws.namespace_arn(&catalog));
        for shard in template.ids("AWS::ServiceDiscovery::Service") {
            let id = aws.cloud_map_service(&catalog, &text(&template.properties(&shard)["Name"]));
            template.assign(format!("{shard}.Arn"), service_arn(&id));
            template.assign(shard, id);
        }
        for secret in template.ids("AWS::SecretsManager::Secret") {
            template.assign(format!("{secret}.Id"), aws.put_secret(&secret, &secret));
        }

        let variables = |function| template.variables(function).into_iter().collect::<Variables>();
        let annotator = Annotator::new(&aws.sdk_config("Annotator"), &variables("Annotator"));
        let discovery = Discovery::new(&aws.sdk_config("Discovery"), &variables("Discovery"));
        let stack = Stack {
            annotator: annotator.unwrap().into(),
            discovery: discovery.unwrap().into(),
            variables: variables("Discovery"),
            aws,
        };
        Self { template, stack, catalog }
    }

    /// Starts a function's built binary, with `changes` to the template's variables.
    pub async fn start(
        &self,
        function: &str,
        endpoint: &Endpoint,
        changes: &[(&str, &str)],
    ) -> Arc<Lambda> {
        let name =
            &self.template.section("Resources")[function]["Metadata"]["BuildProperties"]["Binary"];
        let changes = changes.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned()));
        let variables = self.template.variables(function).into_iter().chain(changes);
        let variables: Vec<_> = variables.chain(endpoint.environment(function)).collect();
        Lambda::start(&binary(&text(name)), &variables).await
    }

    /// What CloudFormation sends about one of the template's custom resources.
    pub fn request(&self, request_type: &str, resource: &str, response_url: &str) -> Value {
        let mut request = crate::event("clean-up");
        request["RequestType"] = json!(request_type);
        request["LogicalResourceId"] = json!(resource);
        request["ResponseURL"] = json!(response_url);
        request["ResourceProperties"] = self.template.properties(resource);
        if request_type == "Create" {
            request.as_object_mut().unwrap().remove("PhysicalResourceId");
        }
        request
    }
}

/// The ARN of a Cloud Map service in the simulated account.
pub fn service_arn(id: &str) -> String {
    format!("arn:aws:servicediscovery:{REGION}:{ACCOUNT}:service/{id}")
}
