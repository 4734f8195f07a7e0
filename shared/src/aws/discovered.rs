//! The reply of `DiscoverInstances`, which we parse ourselves.
//!
//! The SDK makes two strings of every attribute. That would be most of a poll's CPU, and most
//! instances are then dropped unread, because they have not changed.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::{Arc, OnceLock};

use aws_sdk_servicediscovery::config::interceptors::BeforeDeserializationInterceptorContextRef;
use aws_sdk_servicediscovery::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_servicediscovery::error::BoxError;
use aws_sdk_servicediscovery::operation::discover_instances::DiscoverInstancesOutput;
use aws_smithy_runtime_api::client::interceptors::context::{Output, OutputOrError};
use aws_smithy_runtime_api::client::orchestrator::{HttpResponse, OrchestratorError};
use aws_smithy_runtime_api::client::ser_de::{DeserializeResponse, SharedResponseDeserializer};
use aws_smithy_types::body::SdkBody;
use model::Health;
use model::codec::Attributes;
use parking_lot::Mutex;
use serde::{Deserialize, Deserializer};

/// An instance as `DiscoverInstances` lists it, not yet sorted into our own types.
#[derive(Clone, Debug)]
pub struct Discovered {
    id: String,
    pub(super) health: Health,
    /// Each key and its value, in the order of the keys.
    packed: String,
    /// The length of each.
    lengths: Vec<[usize; 2]>,
    attributes: OnceLock<Attributes>,
}

impl Discovered {
    /// Its id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Its attributes.
    pub fn attributes(&self) -> impl Iterator<Item = (&String, &String)> {
        self.attributes.get_or_init(|| self.unpack()).iter()
    }

    /// A value to hash for its attributes, which does not depend on their order in the reply.
    pub(crate) fn content(&self) -> impl Hash {
        (&self.packed, &self.lengths)
    }

    pub(super) fn unpack(&self) -> Attributes {
        let mut rest = self.packed.as_str();
        let mut take = |length| {
            let taken;
            (taken, rest) = rest.split_at(length);
            taken.to_owned()
        };
        self.lengths.iter().map(|&[key, value]| (take(key), take(value))).collect()
    }
}

/// One reply of `DiscoverInstances`.
#[derive(Clone, Debug)]
pub struct Discoveries {
    /// The instances, in any order.
    pub instances: Vec<Discovered>,
    /// Its `InstancesRevision`, which grows as instances come and go.
    pub revision: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Reply {
    instances: Option<Vec<Listed>>,
    instances_revision: Option<u64>,
}

struct Listed(Discovered);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Summary<'a> {
    instance_id: String,
    #[serde(borrow)]
    health_status: Option<Text<'a>>,
    #[serde(borrow)]
    attributes: Option<BTreeMap<Text<'a>, Text<'a>>>,
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Deserialize<'de> for Listed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Summary { instance_id, health_status, attributes } =
            Summary::deserialize(deserializer)?;
        let pairs = || attributes.iter().flatten().map(|(key, value)| [&*key.0, &*value.0]);
        Ok(Self(Discovered {
            id: instance_id,
            health: Health::named(health_status.as_ref().map(|it| &*it.0)),
            packed: Vec::from_iter(pairs().flatten()).concat(),
            lengths: pairs().map(|pair| pair.map(str::len)).collect(),
            attributes: OnceLock::new(),
        }))
    }
}

/// Keeps the body of one call's successful reply. The SDK still reads it, retries, and parses
/// errors.
#[derive(Clone, Debug, Default)]
pub(super) struct KeptReply(Arc<Mutex<Option<SdkBody>>>);

impl KeptReply {
    /// `None` if the body is truncated, or is not Cloud Map's. serde's error is dropped, because it
    /// could quote a label.
    pub fn parse(self) -> Option<Discoveries> {
        let body = self.0.lock().take()?;
        // serde would also read a struct from a list.
        let object = body.bytes().filter(|it| it.trim_ascii_start().starts_with(b"{"))?;
        let Reply { instances, instances_revision: revision } =
            serde_json::from_slice(object).ok()?;
        // AWS may leave an empty list out, but a reply with neither field is not Cloud Map's.
        if instances.is_none() && revision.is_none() {
            return None;
        }
        let instances = instances.into_iter().flatten().map(|it| it.0).collect();
        Some(Discoveries { instances, revision })
    }
}

impl Intercept for KeptReply {
    fn name(&self) -> &'static str {
        "KeptReply"
    }

    fn read_before_deserialization(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        config: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        if context.response().status().is_success() {
            config.interceptor_state().store_put(SharedResponseDeserializer::new(self.clone()));
        }
        Ok(())
    }
}

impl DeserializeResponse for KeptReply {
    fn deserialize_nonstreaming_with_config(
        &self,
        response: &HttpResponse,
        _: &ConfigBag,
    ) -> OutputOrError {
        // It stays in place for the retries of a successful reply that broke off.
        if !response.status().is_success() {
            return Err(OrchestratorError::response(format!("HTTP {}", response.status()).into()));
        }
        *self.0.lock() = response.body().try_clone();
        Ok(Output::erase(DiscoverInstancesOutput::builder().build()))
    }
}

#[cfg(test)]
mod tests {
    use std::hash::{BuildHasher, RandomState};

    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn parse(body: &str) -> Option<Vec<Discovered>> {
        KeptReply(Arc::new(Mutex::new(Some(body.into())))).parse().map(|reply| reply.instances)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_attributes_come_back_as_they_were(attributes: BTreeMap<String, String>) {
            let instance = json!({ "InstanceId": "a", "Attributes": attributes, "New": [1] });
            let found = parse(&json!({ "Instances": [instance] }).to_string()).unwrap().remove(0);
            prop_assert!(found.attributes().eq(&attributes));
            prop_assert_eq!(found.unpack(), attributes);
        }
    }

    #[test]
    fn content_ignores_order_and_escapes_and_nothing_else() {
        let key = RandomState::new();
        let hash = |attributes: &str| {
            let body =
                format!(r#"{{"Instances":[{{"InstanceId":"a","Attributes":{attributes}}}]}}"#);
            key.hash_one(parse(&body).unwrap()[0].content())
        };
        let first = hash(r#"{"a":"b/","c":"d"}"#);
        assert_eq!(first, hash(r#"{"c":"\u0064", "a":"b\/"}"#));
        assert_ne!(first, hash(r#"{"a":"b","/c":"d"}"#));
        assert_ne!(first, hash(r#"{"ab":"/","c":"d"}"#));
    }

    #[test]
    fn a_revision_with_no_list_is_an_empty_service_and_a_list_is_no_reply() {
        assert_eq!(parse(r#"{"InstancesRevision":7}"#).unwrap().len(), 0);
        for body in ["[[]]", "[[], 7]", " [null, 7]", "[]"] {
            assert!(parse(body).is_none(), "{body}");
        }
    }

    #[test]
    fn no_part_of_a_reply_reads_as_a_shorter_list() {
        let whole =
            r#"{"Instances":[{"InstanceId":"a"},{"InstanceId":"b"}],"InstancesRevision":1}"#;
        assert_eq!(parse(whole).unwrap().len(), 2);
        let parts = (0..whole.len()).map(|end| &whole[..end]);
        for body in parts.chain(["{}", r#"{"Instances":null}"#, r#"{"Instances":[{}]}"#, "<html>"])
        {
            assert!(parse(body).is_none(), "{body}");
        }
    }
}
