//! API calls, each with a timeout and an error that says what failed.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::authentication::v1::TokenRequest;
use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::{ClusterResourceScope, NamespaceResourceScope};
use kube::api::{Api, DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions};
use kube::{Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Cluster;
use super::names::APP;

const TIMEOUT: Duration = Duration::from_secs(15);
const UNAUTHORIZED: u16 = 401;
const FORBIDDEN: u16 = 403;
pub(super) const NOT_FOUND: u16 = 404;
const CONFLICT: u16 = 409;

/// An error that the API server answered with, as opposed to not reaching it.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct ApiError {
    code: u16,
    message: String,
}

pub(super) fn describe(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => ApiError { code: status.code, message: status.message.trim().to_owned() }.into(),
        // The parser's error may quote the object, which may hold secrets.
        kube::Error::SerdeError(_) => anyhow!("the API server's answer is malformed"),
        error => anyhow!("{}", anyhow::Error::from(error).root_cause()),
    }
}

fn has_code(error: &anyhow::Error, code: u16) -> bool {
    error.downcast_ref::<ApiError>().is_some_and(|error| error.code == code)
}

pub fn is_forbidden(error: &anyhow::Error) -> bool {
    has_code(error, FORBIDDEN)
}

/// Treats a refusal as no objects. A cluster may lack a kind, and so may grant nobody the right to read it.
pub fn unless_forbidden<T: Default>(found: Result<T>) -> Result<T> {
    match found {
        Err(error) if is_forbidden(&error) => Ok(T::default()),
        found => found,
    }
}

pub(super) fn is_denied(error: &anyhow::Error) -> bool {
    is_forbidden(error) || has_code(error, UNAUTHORIZED)
}

/// Tells whether the API server turned the request down, so that it has had no effect.
pub fn is_refusal(error: &anyhow::Error) -> bool {
    error.downcast_ref::<ApiError>().is_some_and(|error| (400..500).contains(&error.code))
}

pub fn is_not_found(error: &anyhow::Error) -> bool {
    has_code(error, NOT_FOUND)
}

pub(super) async fn with_timeout<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T> {
    tokio::time::timeout(TIMEOUT, call).await.context("the API server timed out")?.map_err(describe)
}

pub fn named(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() }
}

pub trait ApiObject: Resource + Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<K: Resource + Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static> ApiObject for K {}

/// The objects of one kind, in one namespace if the kind has them.
#[derive(Clone)]
pub struct Objects<K> {
    pub(super) api: Api<K>,
    pub(super) kind: String,
    pub(super) cluster: Cluster,
    /// The name under which the API server notes the fields that we write.
    pub(super) field_manager: &'static str,
}

impl Cluster {
    pub fn objects<K: Resource<DynamicType = (), Scope = ClusterResourceScope>>(&self) -> Objects<K> {
        self.objects_at(Api::all(self.client.clone()), &K::kind(&()))
    }

    /// Returns the objects of a kind in the servers' namespace.
    pub fn own<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Objects<K> {
        self.objects_in(&self.namespace)
    }

    pub fn objects_in<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
        &self,
        namespace: &str,
    ) -> Objects<K> {
        self.objects_at(Api::namespaced(self.client.clone(), namespace), &K::kind(&()))
    }

    /// Names the address, for an error that is no answer from there.
    pub(super) fn locate(&self, error: anyhow::Error) -> anyhow::Error {
        if error.is::<ApiError>() { error } else { error.context(format!("at {}", self.url)) }
    }

    pub(super) fn objects_at<K>(&self, api: Api<K>, kind: &str) -> Objects<K> {
        Objects { api, kind: kind.to_owned(), cluster: self.clone(), field_manager: APP }
    }
}

impl<K: ApiObject> Objects<K> {
    fn post_options(&self) -> PostParams {
        PostParams { field_manager: Some(self.field_manager.to_owned()), ..PostParams::default() }
    }

    fn patch_options(&self) -> PatchParams {
        PatchParams { field_manager: Some(self.field_manager.to_owned()), ..PatchParams::default() }
    }

    /// Makes a call. Returns `None` if the answer has one of the codes that the caller is ready for.
    pub(super) async fn call<T>(
        &self,
        verb: &str,
        name: &str,
        expected: &[u16],
        call: impl Future<Output = kube::Result<T>>,
    ) -> Result<Option<T>> {
        match with_timeout(call).await {
            Err(error) if expected.iter().any(|code| has_code(&error, *code)) => Ok(None),
            Err(error) => Err(self.cluster.locate(error).context(format!("cannot {verb} {} {name}", self.kind))),
            Ok(answer) => Ok(Some(answer)),
        }
    }

    pub async fn get(&self, name: &str) -> Result<Option<K>> {
        self.call("get", name, &[NOT_FOUND], self.api.get(name)).await
    }

    /// Does what [`Self::get`] does, and needs only the right to list.
    pub async fn find(&self, name: &str) -> Result<Option<K>> {
        let options = ListParams::default().fields(&format!("metadata.name={name}"));
        let found = self.call("get", name, &[NOT_FOUND], self.api.list(&options)).await?;
        Ok(found.and_then(|mut list| list.items.pop()))
    }

    pub async fn get_metadata(&self, name: &str) -> Result<Option<ObjectMeta>> {
        Ok(self.call("get", name, &[NOT_FOUND], self.api.get_metadata(name)).await?.map(|object| object.metadata))
    }

    /// A kind that the cluster does not know has no objects.
    pub async fn list(&self, labels: &str) -> Result<Vec<K>> {
        let options = ListParams::default().labels(labels);
        let found = self.call("list", "objects", &[NOT_FOUND], self.api.list(&options)).await?;
        Ok(found.map(|list| list.items).unwrap_or_default())
    }

    /// Returns false if the object was there already.
    pub async fn create(&self, object: &K) -> Result<bool> {
        let options = self.post_options();
        let created = self.call("create", &object.name_any(), &[CONFLICT], self.api.create(&options, object)).await?;
        Ok(created.is_some())
    }

    /// Returns false if the object has changed since the resource version in `object`.
    pub async fn replace(&self, object: &K) -> Result<bool> {
        Ok(self.replaced(object).await?.is_some())
    }

    /// Does what [`Self::replace`] does, and returns the object as it was stored.
    pub async fn replaced(&self, object: &K) -> Result<Option<K>> {
        let name = object.name_any();
        let options = self.post_options();
        self.call("update", &name, &[CONFLICT], self.api.replace(&name, &options, object)).await
    }

    /// Merges in the fields that are set. Returns the result, or `None` if they name a resource version that has passed.
    pub async fn patch(&self, fields: &K) -> Result<Option<K>> {
        let name = fields.name_any();
        self.call("patch", &name, &[CONFLICT], self.api.patch(&name, &self.patch_options(), &Patch::Merge(fields)))
            .await
    }

    /// Sets an annotation, or removes it if `value` is `None`.
    pub async fn annotate(&self, name: &str, annotation: &str, value: Option<&str>) -> Result<()> {
        let patch = Patch::Merge(serde_json::json!({"metadata": {"annotations": {annotation: value}}}));
        self.call("patch", name, &[], self.api.patch(name, &self.patch_options(), &patch)).await?;
        Ok(())
    }

    /// Does what [`Self::patch`] does, for a subresource, such as `status`. Returns whether it was written.
    pub async fn patch_subresource(&self, subresource: &str, fields: &K) -> Result<bool> {
        let name = fields.name_any();
        let options = self.patch_options();
        let patch = Patch::Merge(fields);
        let patching = self.api.patch_subresource(subresource, &name, &options, &patch);
        Ok(self.call(&format!("set the {subresource} of"), &name, &[CONFLICT, NOT_FOUND], patching).await?.is_some())
    }

    /// Creates the object, or merges its fields into the one that is there.
    pub async fn create_or_patch(&self, object: &K) -> Result<()> {
        if !self.create(object).await? {
            self.patch(object).await?.with_context(|| format!("{} keeps changing; try again", object.name_any()))?;
        }
        Ok(())
    }

    pub async fn delete_named(&self, name: &str) -> Result<()> {
        self.call("delete", name, &[NOT_FOUND], self.api.delete(name, &DeleteParams::default())).await?;
        Ok(())
    }

    /// Does nothing if the object has changed since it was read.
    pub async fn delete(&self, object: &K) -> Result<()> {
        let preconditions = Preconditions { uid: object.uid(), resource_version: object.resource_version() };
        let name = object.name_any();
        let options = DeleteParams::default().preconditions(preconditions);
        self.call("delete", &name, &[NOT_FOUND, CONFLICT], self.api.delete(&name, &options)).await?;
        Ok(())
    }
}

impl Objects<ServiceAccount> {
    pub async fn request_token(&self, name: &str, request: &TokenRequest) -> Result<TokenRequest> {
        let granted = with_timeout(self.api.create_token_request(name, &PostParams::default(), request)).await;
        granted.with_context(|| format!("cannot get a token for the ServiceAccount {name}"))
    }
}
