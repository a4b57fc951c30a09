//! `ca rotate`: replaces the CA in steps, of which only the last can break a pointer.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};

use super::input::InputFlags;
use super::output;
use crate::identity::Issued;
use crate::pki::{KeyDir, Keys, Rotation};
use crate::platform::clock;
use crate::platform::state_dir::StateDir;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Take one step of replacing the CA
    Rotate {
        /// The step to take [default: the next, short of retire]
        step: Option<RotationStep>,

        #[command(flatten)]
        input: InputFlags,
    },
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
pub enum RotationStep {
    /// Make a new CA, and put both into new pointers
    Trust,
    /// Serve with the new CA, cross-signed by the old one
    Switch,
    /// Drop the old CA, and with it every pointer made before `trust`
    Retire,
}

pub async fn run(Command::Rotate { step, input }: Command) -> Result<()> {
    let input = input.open().await?;
    let (step, keys) = input.rotate(|keys| Ok((take(step, keys)?, keys.clone()))).await?;
    output::text(match step {
        RotationStep::Trust => "New pointers trust both CAs, and the old one still signs. Next: ca rotate switch",
        RotationStep::Switch => {
            "The new CA signs, and the old one cross-signs it, so every pointer still works. Next: ca rotate retire"
        }
        RotationStep::Retire => "The old CA is retired.",
    })?;
    let fate = if step == RotationStep::Retire {
        "no longer work, and must be reissued"
    } else {
        "must be reissued before `ca rotate retire`"
    };
    output::text(format!("Pointers made before `ca rotate trust` {fate}."))?;
    if keys.host_files {
        output::note(
            "warning: servers that got their keys as host files keep them; replace those files before `ca rotate \
             retire`",
        );
    }
    match input.state() {
        Some(state) => output::text(outdated(state, &keys)?),
        None => output::text("`probe POINTER` tries one, and `hosts` on each replica shows the tokens in use."),
    }
}

fn take(step: Option<RotationStep>, keys: &mut Keys) -> Result<RotationStep> {
    ensure!(
        keys.ca.key.is_some() && keys.given_ca.is_none(),
        "the certificate comes from --cert, and whoever issued it rotates its CA"
    );
    let step = match (step, keys.ca.rotation()) {
        (Some(step), _) => step,
        (None, Rotation::Idle) => RotationStep::Trust,
        (None, Rotation::TrustingBoth) => RotationStep::Switch,
        (None, Rotation::Switched) => {
            bail!("the last step breaks older pointers, so it must be named: ca rotate retire")
        }
    };
    match step {
        RotationStep::Trust => keys.ca.trust_next(clock::now()),
        RotationStep::Switch => keys.ca.switch(),
        RotationStep::Retire => keys.ca.retire_old(),
    }?;
    Ok(step)
}

/// The live pointers from this state directory that lack the newest CA.
fn outdated(state: &StateDir, keys: &Keys) -> Result<String> {
    let (newest, revoked, now) = (keys.ca.newest()?.key_id, KeyDir::of(state).revoked()?, clock::now());
    let mut by_token = BTreeMap::new();
    for issued in Issued::all(state)?
        .into_iter()
        .filter(|issued| !issued.trusts.contains(&newest) && !issued.claims.is_revoked(&revoked))
    {
        by_token.insert(issued.claims.id.clone(), issued);
    }
    let live = by_token.into_values().filter(|issued| issued.claims.expires.is_none_or(|expiry| expiry > now));
    let rows = live.map(|Issued { claims, made, .. }| {
        [claims.id, claims.pool.unwrap_or_default(), claims.host.unwrap_or_default(), clock::show(made)]
    });
    Ok(format!(
        "These were made here. A running server rewrites those in {}, but not copies of them:\n{}",
        state.pointers().display(),
        output::table(["TOKEN", "POOL", "HOST", "MADE"], rows)
    ))
}
