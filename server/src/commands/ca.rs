//! `ca rotate` replaces the CA in steps, of which only the last can break a pointer.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};

use super::input::InputFlags;
use super::offline::counted;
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
    let rotate = |keys: &mut Keys| {
        let taken = take_step(step, keys)?;
        Ok((taken, keys.clone()))
    };
    let (step, keys) = input.rotate(rotate).await?;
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
        Some(state) => output::text(describe_outdated(state, &keys)?),
        None => output::text("`token list` shows when each was made and last used, and `probe POINTER` tries one."),
    }
}

/// Takes the step that was named, or else the next, and returns which it took.
fn take_step(step: Option<RotationStep>, keys: &mut Keys) -> Result<RotationStep> {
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

/// Describes the live pointers from this state directory that lack the newest CA.
fn describe_outdated(state: &StateDir, keys: &Keys) -> Result<String> {
    let newest_ca = keys.ca.newest()?.key_id;
    let revoked = KeyDir::of(state).revoked()?;
    let now = clock::now();
    let mut by_token = BTreeMap::new();
    for issued in Issued::all(state)? {
        if !issued.trusts.contains(&newest_ca) && !issued.claims.is_revoked(&revoked) {
            by_token.insert(issued.claims.id.clone(), issued);
        }
    }
    let is_unexpired = |issued: &Issued| issued.claims.expires.is_none_or(|expiry| expiry > now);
    let mut live = Vec::from_iter(by_token.into_values().filter(is_unexpired));
    live.sort_by_key(|issued| std::cmp::Reverse(issued.made));
    let Some(last_made) = live.first().map(|issued| clock::show(issued.made)) else {
        return Ok("None that was made here still works.".to_owned());
    };
    let id_and_holder = |Issued { claims, .. }: &Issued| {
        let holder = claims.host.as_deref().or(claims.pool.as_deref()).unwrap_or_default();
        format!("{} ({holder})", claims.id)
    };
    let names = Vec::from_iter(live.iter().map(id_and_holder));
    Ok(format!(
        "{} here, the last at {last_made}: {}. `token list` has them all.\n\
         Reissue one with `pointer POOL --from FILE` or `pointer --host NAME`. A running server rewrites those in {} itself.",
        counted(live.len(), "pointer") + if live.len() == 1 { " was made" } else { " were made" },
        mcs_config::listed(names.iter().map(String::as_str)),
        state.pointers().display(),
    ))
}
