//! Approves the certificate requests that hosts make with the join credential, but never for a node that exists.
//!
//! The controller manager would approve any name. A control-plane node's certificate leads to the CA's Secret.

use anyhow::Result;
use k8s_openapi::api::certificates::v1::{
    CertificateSigningRequest as Request, CertificateSigningRequestCondition, CertificateSigningRequestSpec,
};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use tracing::info;
use x509_parser::prelude::{FromDer, X509CertificationRequest};

use super::Leadership;
use crate::kubernetes::resources::ControllerConfig;
use crate::kubernetes::{Cluster, Manifest, Watch};
use crate::platform::health::Check;

const USAGES: [&str; 3] = ["client auth", "digital signature", "key encipherment"];

/// `requests` watches the requests for a kubelet's client certificate.
pub async fn approve_new_nodes(
    cluster: Cluster,
    account: String,
    mut requests: Watch<Request>,
    mut controllers: Watch<Manifest<ControllerConfig>>,
    mut leadership: Leadership,
    check: Check,
) -> Result<()> {
    let user = Some(format!("system:serviceaccount:{}:{account}", cluster.namespace));
    loop {
        leadership.next_turn(requests.changed(), &check).await;
        let current = requests.current().unwrap_or_default();
        let mut decided = Ok(());
        // With a ControllerConfig, OpenShift approves by its own checks, which this would bypass.
        if controllers.current().is_some_and(|controllers| controllers.is_empty()) {
            decided = requests.check();
            for request in current.values().filter(|request| request.spec.username == user && is_undecided(request)) {
                decided = decided.and(decide(&cluster, request).await);
            }
        }
        check.report(decided);
    }
}

fn is_undecided(request: &Request) -> bool {
    let conditions = request.status.as_ref().and_then(|status| status.conditions.as_ref());
    conditions.is_none_or(Vec::is_empty)
}

async fn decide(cluster: &Cluster, request: &Request) -> Result<()> {
    let (verdict, reason, message) = match requested_node(&request.spec) {
        None => ("Denied", "NotANode", "the join credential gets only a kubelet's client certificate".to_owned()),
        Some(node) if cluster.objects::<Node>().get_metadata(&node).await?.is_some() => {
            ("Denied", "NodeExists", format!("the node {node} exists; delete it to let a new host take its name"))
        }
        Some(node) => ("Approved", "NewNode", format!("there is no node {node} yet")),
    };
    let condition = CertificateSigningRequestCondition {
        type_: verdict.to_owned(),
        status: "True".to_owned(),
        reason: Some(reason.to_owned()),
        message: Some(message.clone()),
        ..Default::default()
    };
    // The copy keeps the resource version, so another request of the same name is not approved in its place.
    let mut decided = request.clone();
    decided.status.get_or_insert_default().conditions = Some(vec![condition]);
    if cluster.objects().patch_subresource("approval", &decided).await? {
        info!(request = request.name_any(), verdict, "{message}");
    }
    Ok(())
}

/// Returns the node's name, or `None` if the request asks for anything but one node's identity.
fn requested_node(spec: &CertificateSigningRequestSpec) -> Option<String> {
    let pem = pem::parse(&spec.request.0).ok()?;
    let (_, request) = X509CertificationRequest::from_der(pem.contents()).ok()?;
    let subject = &request.certification_request_info.subject;
    let groups = Vec::from_iter(subject.iter_organization().map(|group| group.as_str().ok()));
    let users = Vec::from_iter(subject.iter_common_name().map(|name| name.as_str().ok()));
    let [Some(user)] = users[..] else { return None };
    let is_only_a_client = request.requested_extensions().is_none_or(|mut extensions| extensions.next().is_none())
        && spec.usages.iter().flatten().all(|usage| USAGES.contains(&usage.as_str()));
    let node = user.strip_prefix("system:node:").filter(|name| mcs_config::is_valid_name(name))?;
    if groups == [Some("system:nodes")] && is_only_a_client { Some(node.to_owned()) } else { None }
}
