//! `ca rotate`: replaces the CA in steps, of which only the last can break a pointer.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};

use super::output;
use super::place::{Place, PlaceFlags};
use crate::clock;
use crate::pki::keyring::{CA_KEY, GIVEN_CA, HOST_FILES};
use crate::pki::{Keyring, Rotation};
use crate::pointer::Issued;
use crate::state::StateDir;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Take one step of replacing the CA
    Rotate {
        /// The step to take [default: the next, short of retire]
        step: Option<Step>,

        #[command(flatten)]
        place: PlaceFlags,
    },
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
pub enum Step {
    /// Make a new CA, and put both into new pointers
    #[value(alias = "trust-both")]
    Trust,
    /// Serve with the new CA, for which the old one vouches
    Switch,
    /// Drop the old CA, and with it every pointer made before `trust`
    Retire,
}

pub async fn run(Command::Rotate { step, place }: Command) -> Result<()> {
    let place = place.open().await?;
    let (step, keyring) = place.rotate(|keyring| Ok((take(step, keyring)?, keyring.clone()))).await?;
    output::text(match step {
        Step::Trust => "New pointers trust both CAs, and the old one still signs. Next: ca rotate switch",
        Step::Switch => {
            "The new CA signs, and the old one vouches for it, so every pointer still works. Next: ca rotate retire"
        }
        Step::Retire => "The old CA is retired.",
    })?;
    let fate = if step == Step::Retire {
        "no longer work, and must be reissued"
    } else {
        "must be reissued before `ca rotate retire`"
    };
    output::text(format!("Pointers made before `ca rotate trust` {fate}."))?;
    if keyring.has(HOST_FILES) {
        output::note(
            "warning: servers that got their keys as host files keep them; replace those files before `ca rotate \
             retire`",
        );
    }
    match &place {
        Place::Local(state) => output::text(outdated(state, &keyring)?),
        Place::Cluster(_) => {
            output::text("`probe POINTER` tries one, and `hosts` on each replica shows the tokens in use.")
        }
    }
}

fn take(step: Option<Step>, keyring: &mut Keyring) -> Result<Step> {
    ensure!(
        keyring.has(CA_KEY) && !keyring.has(GIVEN_CA),
        "the certificate comes from --cert, and whoever issued it rotates its CA"
    );
    let step = match (step, keyring.rotation()) {
        (Some(step), _) => step,
        (None, Rotation::Idle) => Step::Trust,
        (None, Rotation::TrustingBoth) => Step::Switch,
        (None, Rotation::Switched) => {
            bail!("the last step breaks older pointers, so it must be named: ca rotate retire")
        }
    };
    match step {
        Step::Trust => keyring.trust_next_ca(clock::now()),
        Step::Switch => keyring.switch_ca(),
        Step::Retire => keyring.retire_old_ca(),
    }?;
    Ok(step)
}

/// The live pointers from this state directory that lack the newest CA.
fn outdated(state: &StateDir, keyring: &Keyring) -> Result<String> {
    let (newest, revoked, now) = (keyring.newest_ca()?.key_id, keyring.revoked(), clock::now());
    let mut by_token = BTreeMap::new();
    for issued in Issued::all(state)?
        .into_iter()
        .filter(|issued| !issued.trusts.contains(&newest) && !revoked.contains(&issued.claims.id))
    {
        by_token.insert(issued.claims.id.clone(), issued);
    }
    let live = by_token.into_values().filter(|issued| issued.claims.expires.is_none_or(|expiry| expiry > now));
    let rows = live.map(|Issued { claims, made, .. }| {
        [claims.id, claims.pool, claims.host.unwrap_or_default(), clock::show(made)]
    });
    Ok(format!(
        "These were made here. A running server rewrites those in {}, but not copies of them:\n{}",
        state.pointers().display(),
        output::table(["TOKEN", "POOL", "HOST", "MADE"], rows)
    ))
}
