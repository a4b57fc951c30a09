//! Arming and disarming from the page.

use anyhow::{Result, ensure};
use hyper::StatusCode;
use hyper::header::{HeaderValue, LOCATION};
use maud::Markup;
use sha2::{Digest, Sha256};

use super::{Latest, Query, pages};
use crate::commands::fleet::arm::USUAL_LIFE;
use crate::http::{Reply, reply, text_reply};
use crate::netboot::{ArmingCandidate, HostSelection};

fn selection_in(query: &Query) -> HostSelection {
    HostSelection { names: Vec::from_iter(query.get("name").cloned()), pool: query.get("pool").cloned() }
}

/// That page, for the same host or pool.
fn link(page: &str, query: &Query) -> String {
    let field = if query.contains_key("pool") { "pool" } else { "name" };
    pages::link(page, field, query.get(field).map_or("", |value| value))
}

impl Latest {
    /// With a hash of them.
    async fn candidates(&self, query: &Query) -> Result<(Vec<ArmingCandidate>, String)> {
        let candidates = self.reader.candidates(&selection_in(query)).await?;
        candidates.iter().try_for_each(|candidate| candidate.arming(Some(USUAL_LIFE)).map(drop))?;
        let hash = hex::encode(Sha256::digest(serde_json::to_vec(&candidates)?));
        Ok((candidates, hash))
    }

    pub(super) async fn confirmation(&self, query: &Query) -> Result<Markup> {
        let (candidates, hash) = self.candidates(query).await?;
        Ok(pages::confirmation(&candidates, &format!("{}&seen={hash}", link("arm", query))))
    }

    async fn change(&mut self, action: &str, query: &Query) -> Result<()> {
        if action == "disarm" {
            self.reader.disarm(&selection_in(query)).await?;
        } else {
            let (candidates, hash) = self.candidates(query).await?;
            ensure!(
                query.get("seen") == Some(&hash),
                "nothing was armed by this request, as the hosts have changed since they were shown; look again"
            );
            self.reader.arm(&candidates, Some(USUAL_LIFE)).await?;
        }
        self.refresh().await
    }

    pub(super) async fn act(&mut self, action: &str, query: &Query) -> Reply {
        if let Err(error) = self.change(action, query).await {
            let page = pages::layout("Arm", &self.status, None, &pages::refusal(&format!("{error:#}")));
            return reply(StatusCode::CONFLICT, "text/html; charset=utf-8", page.into_string());
        }
        let (mut reply, next) =
            (text_reply(StatusCode::SEE_OTHER, "done"), if query.contains_key("pool") { "./" } else { "host" });
        reply.headers_mut().extend(HeaderValue::try_from(link(next, query)).map(|url| (LOCATION, url)));
        reply
    }
}
