//! The validating webhook's listener, and its registration with the API server.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::{Request, StatusCode};
use mcs_config::API_GROUP;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tracing::info;
use url::Url;

use super::admission;
use crate::cluster::Replica;
use crate::cluster::kind::Kind;
use crate::cluster::replica::view::Feed;
use crate::http::side::{self, Transport};
use crate::http::{Reply, reply};
use crate::names::{self, APP, WEBHOOK_SERVICE};
use crate::pki::keyring::CA_CERT;

/// A review holds an object twice, and the API server takes 3 MiB.
const MAX_REVIEW_BYTES: usize = 7 << 20;
/// Anyone who reaches the port can ask, and hosts must not wait for them.
const REVIEWS_AT_ONCE: usize = 4;
const BODY_DEADLINE: Duration = Duration::from_secs(3);

pub struct Webhook {
    pub listener: TcpListener,
    /// `None` to be reached through the Service.
    pub url: Option<Url>,
}

pub struct Registration {
    url: Option<Url>,
}

impl Webhook {
    /// The name that the API server checks our certificate for.
    pub fn host(url: Option<&Url>, namespace: &str) -> String {
        url.and_then(Url::host_str)
            .map_or_else(|| names::webhook_host(namespace), |host| host.trim_matches(['[', ']']).to_owned())
    }

    pub(super) fn serve(self, replica: &Replica) -> Result<Registration> {
        info!(port = self.listener.local_addr()?.port(), "answering the webhook");
        let (instance, replica, turns) =
            (replica.instance.clone(), replica.clone(), Arc::new(Semaphore::new(REVIEWS_AT_ONCE)));
        let handler = move |request| answer(replica.clone(), turns.clone(), request);
        tokio::spawn(side::serve(self.listener, instance, Transport::Tls, handler));
        Ok(Registration { url: self.url })
    }
}

async fn answer(replica: Replica, turns: Arc<Semaphore>, request: Request<Incoming>) -> Reply {
    let reviewed = async {
        let _turn = turns.acquire().await?;
        let body =
            tokio::time::timeout(BODY_DEADLINE, Limited::new(request.into_body(), MAX_REVIEW_BYTES).collect()).await?;
        let body =
            body.map_err(|_| anyhow!("a review is a whole body of at most {} MiB", MAX_REVIEW_BYTES >> 20))?.to_bytes();
        let review: Value = serde_json::from_slice(&body).ok().context("expected an AdmissionReview")?;
        let request = review
            .get("request")
            .filter(|request| request["uid"].is_string())
            .context("expected an AdmissionReview")?;
        let verdict = admission::judge(&replica, request).await;
        let mut response =
            json!({"uid": request["uid"], "allowed": verdict.refusal.is_none(), "warnings": verdict.warnings});
        if let Some(message) = verdict.refusal {
            response["status"] = json!({"code": 400, "message": message});
        }
        anyhow::Ok(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
    };
    match reviewed.await {
        Ok(review) => reply(StatusCode::OK, "application/json", review.to_string()),
        Err(error) => reply(StatusCode::BAD_REQUEST, "text/plain", format!("{error}\n")),
    }
}

impl Registration {
    /// Creates the configuration once we can answer, and undoes any drift.
    pub async fn repair(&self, replica: &Replica) -> Result<()> {
        let credentials = replica.instance.keeper.current();
        let present = {
            let view = replica.view.borrow();
            view.is_live(Feed::Webhook).then(|| view.get(Feed::Webhook, APP).map(|item| item.value.clone()))
        };
        let Some(present) = present.filter(|_| credentials.complete()) else { return Ok(()) };
        let host = Webhook::host(self.url.as_ref(), &replica.cluster.namespace);
        ensure!(
            credentials.internal.facts.covers(&host),
            "the certificate lacks the name {host}, so changes are checked only when rendered"
        );
        let own_ca = credentials.keyring.get(CA_CERT).map(<[u8]>::to_vec);
        let ca =
            own_ca.or(credentials.keyring.trust()?.map(String::into_bytes)).context("no CA is known; give --ca")?;
        let webhooks = self.webhooks(&replica.cluster.namespace, &ca);
        let configurations = replica.cluster.objects(Kind::ValidatingWebhookConfiguration);
        let mut wanted = present.clone().unwrap_or_else(|| {
            json!({
                "apiVersion": "admissionregistration.k8s.io/v1",
                "kind": "ValidatingWebhookConfiguration",
                "metadata": {"name": APP},
            })
        });
        wanted["webhooks"] = webhooks;
        match present {
            None if configurations.create(&wanted).await? => info!("registered the webhook"),
            Some(present) if present != wanted && configurations.replace(&wanted).await? => {
                info!("repaired the webhook's configuration")
            }
            _ => {}
        }
        Ok(())
    }

    /// With every field that the API server would default, so that it can be compared with what is there.
    fn webhooks(&self, namespace: &str, ca: &[u8]) -> Value {
        let mut client = match &self.url {
            Some(url) => json!({"url": url.as_str()}),
            None => {
                json!({"service": {"namespace": namespace, "name": WEBHOOK_SERVICE, "path": "/validate", "port": 443}})
            }
        };
        client["caBundle"] = BASE64_STANDARD.encode(ca).into();
        json!([{
            "name": format!("{APP}.{API_GROUP}"),
            "admissionReviewVersions": ["v1"],
            "clientConfig": client,
            // With every replica down, the edit that brings them back must still pass. The render checks it all the same.
            "failurePolicy": "Ignore",
            "matchPolicy": "Equivalent",
            "namespaceSelector": {},
            "objectSelector": {},
            "rules": [{
                "apiGroups": [API_GROUP],
                "apiVersions": ["v1"],
                "operations": ["CREATE", "UPDATE"],
                "resources": ["machineconfigs", "machineconfigpools"],
                "scope": "Cluster",
            }],
            "sideEffects": "None",
            "timeoutSeconds": 10,
        }])
    }
}
