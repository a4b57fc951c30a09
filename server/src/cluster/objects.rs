//! API calls on objects as plain JSON, each with a deadline and an error that says what failed.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use kube::api::{Api, ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams};
use serde_json::{Value, to_value};

use super::Cluster;
use super::kind::Kind;

const DEADLINE: Duration = Duration::from_secs(15);
const NOT_FOUND: u16 = 404;
const CONFLICT: u16 = 409;

/// The API server's own no, as opposed to not reaching it.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct Denied {
    pub code: u16,
    message: String,
}

pub(super) fn explain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => Denied { code: status.code, message: status.message.trim().to_owned() }.into(),
        // It may quote the object, which may hold secrets.
        kube::Error::SerdeError(_) => anyhow!("the API server's answer is malformed"),
        other => anyhow!("{}", anyhow::Error::from(other).root_cause()),
    }
}

pub(super) fn has_code(error: &anyhow::Error, code: u16) -> bool {
    error.downcast_ref::<Denied>().is_some_and(|denied| denied.code == code)
}

pub(super) async fn bounded<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T> {
    tokio::time::timeout(DEADLINE, call).await.context("the API server is silent")?.map_err(explain)
}

pub(super) fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn has_condition(object: &Value, condition: &str) -> bool {
    items(&object["status"]["conditions"]).iter().any(|entry| entry["type"] == condition && entry["status"] == "True")
}

/// An object without its status and without what an API server added to it.
pub fn as_manifest(object: &Value) -> Value {
    let mut manifest = object.clone();
    manifest.as_object_mut().and_then(|fields| fields.remove("status"));
    if let Some(metadata) = manifest.get_mut("metadata").and_then(Value::as_object_mut) {
        let added = ["creationTimestamp", "generation", "managedFields", "resourceVersion", "selfLink", "uid"];
        metadata.retain(|field, _| !added.contains(&field.as_str()));
    }
    manifest
}

#[derive(Clone)]
pub(super) struct Objects {
    pub api: Api<DynamicObject>,
    resource: ApiResource,
}

impl Cluster {
    pub(super) fn objects(&self, kind: Kind) -> Objects {
        self.objects_in(kind, &self.namespace)
    }

    pub(super) fn objects_in(&self, kind: Kind, namespace: &str) -> Objects {
        self.objects_of(kind.resource(), kind.is_namespaced().then_some(namespace))
    }

    pub(super) fn objects_of(&self, resource: ApiResource, namespace: Option<&str>) -> Objects {
        let api = match namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &resource),
            None => Api::all_with(self.client.clone(), &resource),
        };
        Objects { api, resource }
    }
}

impl Objects {
    /// `None` if the answer has the code that the caller is ready for.
    async fn call<T>(
        &self,
        verb: &str,
        name: &str,
        expected: u16,
        call: impl Future<Output = kube::Result<T>>,
    ) -> Result<Option<T>> {
        match bounded(call).await {
            Err(error) if has_code(&error, expected) => Ok(None),
            other => other.map(Some).with_context(|| format!("cannot {verb} {} {name}", self.resource.kind)),
        }
    }

    /// Items of a list come without their kind.
    pub fn to_json(&self, object: DynamicObject) -> Result<Value> {
        let mut object = to_value(object)?;
        object["apiVersion"] = self.resource.api_version.as_str().into();
        object["kind"] = self.resource.kind.as_str().into();
        Ok(object)
    }

    pub async fn get(&self, name: &str) -> Result<Option<Value>> {
        self.call("get", name, NOT_FOUND, self.api.get(name)).await?.map(|object| self.to_json(object)).transpose()
    }

    pub async fn get_metadata(&self, name: &str) -> Result<Option<Value>> {
        let found = self.call("get", name, NOT_FOUND, self.api.get_metadata(name)).await?;
        Ok(found.map(|object| to_value(object.metadata)).transpose()?)
    }

    /// A kind that the cluster does not know has no objects.
    pub async fn list(&self, labels: &str) -> Result<Vec<Value>> {
        let found =
            self.call("list", "objects", NOT_FOUND, self.api.list(&ListParams::default().labels(labels))).await?;
        found.into_iter().flatten().map(|object| self.to_json(object)).collect()
    }

    /// Returns false if it was there already.
    pub async fn create(&self, object: &Value) -> Result<bool> {
        let (options, typed) = (PostParams::default(), typed(object)?);
        Ok(self.call("create", name_of(object), CONFLICT, self.api.create(&options, &typed)).await?.is_some())
    }

    /// Returns false if it has changed since the resource version in `object`.
    pub async fn replace(&self, object: &Value) -> Result<bool> {
        let (name, options, typed) = (name_of(object), PostParams::default(), typed(object)?);
        Ok(self.call("update", name, CONFLICT, self.api.replace(name, &options, &typed)).await?.is_some())
    }

    /// Returns the result, or `None` if the patch names a resource version that has passed.
    pub async fn patch(&self, name: &str, patch: &Value) -> Result<Option<Value>> {
        let patched = self
            .call("patch", name, CONFLICT, self.api.patch(name, &PatchParams::default(), &Patch::Merge(patch)))
            .await?;
        patched.map(|object| self.to_json(object)).transpose()
    }

    pub async fn patch_status(&self, name: &str, patch: &Value) -> Result<bool> {
        let (options, patch) = (PatchParams::default(), Patch::Merge(patch));
        Ok(self
            .call("set the status of", name, CONFLICT, self.api.patch_status(name, &options, &patch))
            .await?
            .is_some())
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        self.call("delete", name, NOT_FOUND, self.api.delete(name, &DeleteParams::default())).await.map(drop)
    }
}

fn typed(object: &Value) -> Result<DynamicObject> {
    serde_json::from_value(object.clone()).map_err(|_| anyhow!("the metadata of {} is malformed", name_of(object)))
}
