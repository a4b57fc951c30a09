//! Keeps the validating webhook registered with the API server.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{
    RuleWithOperations, ServiceReference, ValidatingWebhook, ValidatingWebhookConfiguration, WebhookClientConfig,
};
use mcs_config::{API_GROUP, OWN_API_GROUP};
use tracing::info;
use url::Url;

use super::Leadership;
use crate::kubernetes::names::{self, APP, WEBHOOK_SERVICE};
use crate::kubernetes::{Cluster, Watch, named};
use crate::pki::{Address, KeyManager, Keys};
use crate::platform::health::Check;

/// The registered path ends in a secret of every replica's. An API server sends no client certificate unless its own
/// flags say so.
pub(super) const SECRET_PURPOSE: &str = "webhook path";

/// Returns the name that the API server checks our certificate for.
pub fn webhook_host(url: Option<&Url>, namespace: &str) -> String {
    match url {
        Some(url) => Address::of_url(url).host,
        None => names::webhook_host(namespace),
    }
}

pub struct WebhookRegistration {
    pub cluster: Cluster,
    pub keys: Arc<KeyManager>,
    /// Without a URL, the webhook is reached through the Service.
    pub url: Option<Url>,
}

impl WebhookRegistration {
    /// Creates the configuration once we can answer, and undoes any drift.
    pub async fn run(
        self,
        mut watch: Watch<ValidatingWebhookConfiguration>,
        mut leadership: Leadership,
        check: Check,
    ) -> Result<()> {
        loop {
            leadership.next_turn(watch.changed(), &check).await;
            if let Some(present) = watch.current_one() {
                check.report(self.repair(present.as_deref()).await);
            }
        }
    }

    async fn repair(&self, present: Option<&ValidatingWebhookConfiguration>) -> Result<()> {
        let credentials = self.keys.current();
        let host = webhook_host(self.url.as_ref(), &self.cluster.namespace);
        if !credentials.are_complete() {
            return Ok(());
        }
        ensure!(
            credentials.internal.pair.certificate.covers(&host),
            "the certificate lacks the name {host}, so changes are checked only when rendered"
        );
        let metadata = match present {
            Some(present) => present.metadata.clone(),
            None => named(APP),
        };
        let wanted =
            ValidatingWebhookConfiguration { metadata, webhooks: Some(vec![self.webhook(&credentials.keys)?]) };
        let configurations = self.cluster.objects();
        match present {
            None => {
                if configurations.create(&wanted).await? {
                    info!("registered the webhook");
                }
            }
            Some(present) => {
                if *present != wanted && configurations.replace(&wanted).await? {
                    info!("repaired the webhook's configuration");
                }
            }
        }
        Ok(())
    }

    /// Builds the webhook with every field that the API server would default, so that it can be compared with what is
    /// there.
    fn webhook(&self, keys: &Keys) -> Result<ValidatingWebhook> {
        let texts = |texts: &[&str]| Vec::from_iter(texts.iter().map(ToString::to_string));
        let ca = keys.ca.certificates.clone().or(keys.trust()?).context("no CA is known; give --ca")?;
        let secret = keys.token_keys()?.derive_secret(SECRET_PURPOSE);
        let service = ServiceReference {
            namespace: self.cluster.namespace.clone(),
            name: WEBHOOK_SERVICE.to_owned(),
            path: Some(format!("/validate/{secret}")),
            port: Some(443),
        };
        let rule = |group: &str, resources: &[&str]| RuleWithOperations {
            api_groups: Some(texts(&[group])),
            api_versions: Some(texts(&["v1"])),
            operations: Some(texts(&["CREATE", "UPDATE"])),
            resources: Some(texts(resources)),
            scope: Some("Cluster".to_owned()),
        };
        Ok(ValidatingWebhook {
            name: format!("{APP}.{API_GROUP}"),
            admission_review_versions: texts(&["v1"]),
            client_config: WebhookClientConfig {
                ca_bundle: Some(ByteString(ca.into())),
                url: self.url.as_ref().map(|url| format!("{}/{secret}", url.as_str().trim_end_matches('/'))),
                service: if self.url.is_none() { Some(service) } else { None },
            },
            // With every replica down, the edit that brings them back must still pass. The render checks it all the same.
            failure_policy: Some("Ignore".to_owned()),
            match_policy: Some("Equivalent".to_owned()),
            namespace_selector: Some(Default::default()),
            object_selector: Some(Default::default()),
            rules: Some(vec![
                rule(API_GROUP, &["machineconfigs", "machineconfigpools"]),
                rule(OWN_API_GROUP, &["hosts", "bootimages"]),
            ]),
            side_effects: "None".to_owned(),
            timeout_seconds: Some(10),
            ..ValidatingWebhook::default()
        })
    }
}
