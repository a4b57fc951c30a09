//! Answers the API server's calls to the webhook.

mod change;
mod request;

use std::sync::Arc;

use anyhow::{Context, Result};
use serde::Deserialize;
use tokio::task::spawn_blocking;

use super::webhook::SECRET_PURPOSE;
use crate::kubernetes::{Cluster, Freshness, InputWatches, Inputs};
use crate::pki::KeyManager;
use crate::platform::clock;
use change::{ObjectChange, Verdict};
use request::AdmissionRequest;

#[derive(Deserialize)]
struct Review {
    request: AdmissionRequest,
}

pub struct Reviewer {
    pub cluster: Cluster,
    pub inputs: InputWatches,
    pub keys: Arc<KeyManager>,
}

impl Reviewer {
    /// Tells whether the path ends in the secret of our registration, which only the API server has.
    pub fn admits(&self, path: &str) -> bool {
        let secret = path.rsplit('/').next().unwrap_or_default();
        let credentials = self.keys.current();
        let Some(keys) = &credentials.keys.tokens else { return false };
        keys.is_derived_secret(SECRET_PURPOSE, secret, clock::now())
    }

    /// Answers an AdmissionReview.
    pub async fn review(&self, body: &[u8]) -> Result<String> {
        let Review { request } = serde_json::from_slice(body).ok().context("expected an AdmissionReview")?;
        let uid = request.uid.clone();
        let verdict = match spawn_blocking(|| ObjectChange::of(request)).await? {
            Some(change) => self.judge(change.into()).await?,
            None => Verdict::default(),
        };
        let response = Verdict { uid, allowed: verdict.status.is_none(), ..verdict };
        let review =
            serde_json::json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
        Ok(review.to_string())
    }

    async fn judge(&self, change: Arc<ObjectChange>) -> Result<Verdict> {
        if change.is_judged_alone() {
            return Ok(spawn_blocking(move || change.judge_alone()).await?);
        }
        let judge = |inputs: Inputs| {
            let change = change.clone();
            spawn_blocking(move || change.judge(&inputs))
        };
        let mut refusal = None;
        if let Some(inputs) = self.inputs.clone().current() {
            let verdict = judge(inputs).await?;
            if verdict.status.is_none() {
                return Ok(verdict);
            }
            refusal = Some(verdict);
        }
        // The watches may lack what the same `kubectl apply` made a moment ago, so a refusal rests on a fresh list.
        match self.cluster.list_inputs(Freshness::Latest).await {
            Ok(inputs) => Ok(judge(inputs).await?),
            Err(error) => {
                let unchecked = Verdict { warnings: vec![format!("not checked: {error:#}")], ..Verdict::default() };
                Ok(refusal.unwrap_or(unchecked))
            }
        }
    }
}
