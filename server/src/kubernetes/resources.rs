//! OpenShift's kinds and ours, with the fields that the server reads or writes itself. `config/` validates the rest.
//!
//! Our CRDs keep unknown fields, so a part may be missing or have the wrong type. That must not fail a whole list, as it
//! would with kube's `CustomResource` derive.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::{ClusterResourceScope, Metadata, NamespaceResourceScope, Resource};
use kube::api::ObjectMeta;
use mcs_config::{API_GROUP, OWN_API_GROUP};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

macro_rules! custom_resource {
    ($kind:ident, $plural:literal, spec: $spec:ty, status: $status:ty) => {
        custom_resource!(
            $kind,
            $plural,
            API_GROUP,
            "machineconfiguration.openshift.io/v1",
            ClusterResourceScope,
            $spec,
            $status
        );
    };
    ($kind:ident, $plural:literal, $group:expr, $version:literal, $scope:ty, $spec:ty, $status:ty) => {
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(default)]
        pub struct $kind {
            pub metadata: ObjectMeta,
            #[serde(deserialize_with = "or_default")]
            pub spec: $spec,
            #[serde(deserialize_with = "or_default")]
            pub status: $status,
        }

        impl Serialize for $kind {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let Self { metadata, spec, status } = self;
                let spec = unless_default(spec);
                let status = unless_default(status);
                Envelope { api_version: $version, kind: Self::KIND, metadata, spec, status }.serialize(serializer)
            }
        }

        impl Resource for $kind {
            const API_VERSION: &'static str = $version;
            const GROUP: &'static str = $group;
            const KIND: &'static str = stringify!($kind);
            const VERSION: &'static str = "v1";
            const URL_PATH_SEGMENT: &'static str = $plural;
            type Scope = $scope;
        }

        impl Metadata for $kind {
            type Ty = ObjectMeta;

            fn metadata(&self) -> &ObjectMeta {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }
    };
}

custom_resource!(MachineConfig, "machineconfigs", spec: Json, status: Unread);
custom_resource!(ControllerConfig, "controllerconfigs", spec: Value, status: Unread);
custom_resource!(MachineConfigPool, "machineconfigpools", spec: PoolSpec, status: PoolStatus);
custom_resource!(MachineOSConfig, "machineosconfigs", spec: OsSpec, status: OsStatus);
custom_resource!(MachineOSBuild, "machineosbuilds", spec: OsSpec, status: OsStatus);
custom_resource!(
    Host,
    "hosts",
    OWN_API_GROUP,
    "machine-config-server.internal/v1",
    ClusterResourceScope,
    Value,
    HostStatus
);
custom_resource!(
    BootImage,
    "bootimages",
    OWN_API_GROUP,
    "machine-config-server.internal/v1",
    ClusterResourceScope,
    Value,
    Unread
);
custom_resource!(
    Route,
    "routes",
    "route.openshift.io",
    "route.openshift.io/v1",
    NamespaceResourceScope,
    RouteSpec,
    Unread
);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Envelope<'a, Spec, Status> {
    api_version: &'static str,
    kind: &'static str,
    metadata: &'a ObjectMeta,
    #[serde(skip_serializing_if = "Option::is_none")]
    spec: Option<&'a Spec>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<&'a Status>,
}

fn unless_default<T: Default + PartialEq>(part: &T) -> Option<&T> {
    if *part == T::default() { None } else { Some(part) }
}

fn or_default<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(deserializer: D) -> Result<T, D::Error> {
    match serde_json::from_value(Value::deserialize(deserializer)?) {
        Ok(part) => Ok(part),
        // A part of the wrong type counts as missing, so that one bad object does not fail a whole list.
        Err(_) => Ok(T::default()),
    }
}

/// Any value, as text with sorted keys. A replica has thousands, and a tree takes ten times the memory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Value", into = "Value")]
pub struct Json(Option<Arc<str>>);

impl Json {
    /// Returns the default if there is no value or it has another type, as with any part of an object.
    pub fn parse<T: DeserializeOwned + Default>(&self) -> T {
        self.0.as_ref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }
}

impl From<Value> for Json {
    fn from(value: Value) -> Self {
        if value.is_null() { Self(None) } else { Self(Some(value.to_string().into())) }
    }
}

impl From<Json> for Value {
    fn from(json: Json) -> Self {
        json.parse()
    }
}

/// A part of an object that the server has no use for.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Unread;

impl<'de> Deserialize<'de> for Unread {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        IgnoredAny::deserialize(deserializer)?;
        Ok(Self)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PoolSpec {
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Option::is_none")]
    pub configuration: Option<Configuration>,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PoolStatus {
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Option::is_none")]
    pub configuration: Option<Configuration>,
    #[serde(deserialize_with = "or_default")]
    pub conditions: Vec<Condition>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Option::is_none")]
    pub updated_machine_count: Option<u64>,
}

/// A Host's record, and fields that follow from it. An empty field is written too, as a patch would otherwise keep the
/// old value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HostStatus {
    /// The generation that the Host had when the record was written.
    pub observed_generation: i64,
    /// This field and the next four repeat what `fleet` shows, for kubectl's columns.
    pub state: String,
    pub since: String,
    pub address: String,
    pub rendered: String,
    pub reason: String,
    /// The record is JSON as text, so that a patch replaces it whole.
    pub record: Option<String>,
    /// 0.3.0 wrote these two in place of the record. Each write removes them.
    pub events: Json,
    pub arming: Json,
}

/// A rendered MachineConfig, and those that it was made from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Configuration {
    pub name: String,
    #[serde(deserialize_with = "or_default")]
    pub source: Vec<ObjectReference>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<String>,
}

impl Condition {
    pub const RENDER_DEGRADED: &str = "RenderDegraded";

    pub fn is_true(&self, kind: &str) -> bool {
        self.kind == kind && self.status == "True"
    }
}

/// The spec of a MachineOSConfig or a MachineOSBuild. Each kind has only some of these fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OsSpec {
    pub machine_config_pool: Named,
    pub machine_config: Named,
    #[serde(rename = "machineOSConfig")]
    pub machine_os_config: Named,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OsStatus {
    pub current_image_pull_spec: String,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Named {
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RouteSpec {
    pub host: String,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_field_of_the_wrong_type_hides_no_other() {
        let status = json!({"updatedMachineCount": "many", "configuration": {"name": "a", "source": null}});
        let pool: MachineConfigPool = serde_json::from_value(json!({"spec": 1, "status": status})).unwrap();
        assert_eq!((pool.status.updated_machine_count, pool.status.configuration.unwrap().name), (None, "a".into()));
    }
}
