//! What the boot port answers.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use hyper::StatusCode;

use super::decision::{BootClient, Decision};
use super::machine::Machine;
use super::script::Loader;
use super::{NetBoot, VerifiedFile, archive};
use crate::identity::{Claims, Token, pointer};
use crate::platform::clock;
use crate::protocol::{Refusal, Route};

const NO_SUCH_PATH: &str = "no such path; iPXE starts at /boot.ipxe, and GRUB at /grub.cfg";

pub enum Answer {
    Text(StatusCode, String),
    /// The file, and then those bytes.
    File(Arc<VerifiedFile>, Vec<u8>),
}

impl From<Refusal> for Answer {
    fn from(refusal: Refusal) -> Self {
        Self::Text(refusal.status(), format!("{}\n", refusal.reason()))
    }
}

impl NetBoot {
    /// `origin` is the boot port's `HOST:PORT`, as the machine knows it. `HEAD` begins no attempt.
    pub async fn answer(&self, target: &str, is_head: bool, address: IpAddr, origin: &str) -> Answer {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let query: HashMap<_, _> = url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        let script = |text| Answer::Text(StatusCode::OK, text);
        let loader = match path.rsplit_once('/').unwrap_or_default() {
            ("", "boot.ipxe") => return script(Loader::Ipxe.first_script(origin)),
            ("", "grub" | "grub.cfg") if query.is_empty() => return script(Loader::Grub.first_script(origin)),
            ("", "ipxe" | "grub" | "grub.cfg") if is_head => return script(String::new()),
            ("", "ipxe") => Loader::Ipxe,
            ("", "grub" | "grub.cfg") => Loader::Grub,
            ("/images", hash) => return self.file(hash).map_or_else(|it| it, |file| Answer::File(file, Vec::new())),
            ("/initrd", hash) => return self.initrd(hash, query.get("ticket")).unwrap_or_else(|answer| answer),
            _ => return Answer::Text(StatusCode::NOT_FOUND, format!("{NO_SUCH_PATH}\n")),
        };
        let probed = match query.get("probe").map(|token| self.verify(Some(token))).transpose() {
            Ok(claims) => claims.map(|claims| claims.host.filter(|_| claims.arming.is_none()).unwrap_or_default()),
            Err(refusal) => return refusal.into(),
        };
        let decision = self.decide(&BootClient { machine: Machine::from_query(&query), address, origin, probed }).await;
        let name = match decision {
            Decision::Disk(_) => "disk",
            Decision::Wait(_) => "wait",
            Decision::Boot(_) => "boot",
        };
        self.scripts.with_label_values(&[name]).inc();
        script(loader.script(&decision, origin))
    }

    fn file(&self, hash: &str) -> Result<Arc<VerifiedFile>, Answer> {
        self.images.file(hash).map_err(|may_come| match may_come {
            true => {
                Answer::Text(StatusCode::SERVICE_UNAVAILABLE, "that file is not ready here; `images` says why\n".into())
            }
            false => Answer::Text(StatusCode::NOT_FOUND, "no BootImage has that file\n".into()),
        })
    }

    fn verify(&self, token: Option<&String>) -> Result<Claims, Refusal> {
        let (credentials, now) = (self.keys.current(), clock::now());
        let keys = credentials.keys.tokens.as_ref().ok_or(Refusal::NoKeys)?;
        let token = Token::verify(keys, token.ok_or(Refusal::NoToken)?, now).ok_or(Refusal::ForeignToken)?;
        token.check(&self.revocations.all(), now)?;
        Some(token.claims).filter(|claims| claims.ticket.is_some()).ok_or(Refusal::WrongUse)
    }

    /// Every replica makes the same bytes of the same ticket.
    fn initrd(&self, hash: &str, token: Option<&String>) -> Result<Answer, Answer> {
        let (claims, file, credentials) = (self.verify(token)?, self.file(hash)?, self.keys.current());
        let (host, ticket) = claims.host.zip(claims.ticket).ok_or(Refusal::WrongUse)?;
        let routes = if ticket.installs { vec![Route::Install(host)] } else { Route::of_host(&host).to_vec() };
        let make = || {
            let keys = &credentials.keys;
            let text = pointer::build(keys, &keys.pointer_address()?, &routes, token.map_or("", |token| token))?;
            anyhow::Ok(archive::following(file.len, ticket.os, &text)?)
        };
        let appended = make().map_err(|_| Refusal::NoKeys)?;
        Ok(Answer::File(file, appended))
    }
}
