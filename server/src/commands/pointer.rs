//! `pointer`: mints a token, and prints the config that sends a host here with it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mcs_store::Target;

use super::output;
use super::place::{Place, PlaceFlags, parse_name, refresh_server};
use crate::clock;
use crate::flags::SECURE_PORT;
use crate::pki::keyring::{ADDRESS, CA_KEY, GIVEN_CA, TOKEN_KEY};
use crate::pki::{Address, Claims, Home, Keyring};
use crate::pointer::{self, Existing, Issued};
use crate::state::StateDir;

#[derive(clap::Args)]
pub struct Args {
    /// The pool that the host belongs to
    #[arg(value_parser = parse_name)]
    pool: String,

    /// Make the token this host's own, and merge its overlay if it has one
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    host: Option<String>,

    /// Merge the host's overlay even if there is none yet; the host waits for it
    #[arg(long, requires = "host")]
    overlay: bool,

    /// How long the token lasts, such as 2h or 30d [default: for ever; a day where it opens host files]
    #[arg(long, value_name = "DURATION", value_parser = clock::parse_duration)]
    ttl: Option<Duration>,

    /// Add the token to this pointer, such as the OpenShift installer's, and keep the rest
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,

    /// The name in the pointer, which is added to the certificate if need be [default: the first that the server advertises]
    #[arg(long, value_name = "HOST[:PORT]", conflicts_with = "from")]
    advertise: Option<Address>,

    /// Sign with the keys in this directory, as the server's --pki-dir
    #[arg(long, env = "MCS_PKI_DIR", value_name = "DIR")]
    pki_dir: Option<PathBuf>,

    #[command(flatten)]
    place: PlaceFlags,
}

pub async fn run(args: Args) -> Result<()> {
    let existing = args.from.as_deref().map(Existing::read).transpose()?;
    let place = args.place.open().await?;
    let keyring = match (&place, &args.pki_dir) {
        (Place::Cluster(cluster), None) => {
            cluster.update_keys(|keyring| add_name(keyring, args.advertise.as_ref())).await?
        }
        (Place::Cluster(_), Some(dir)) => Keyring::read(dir)?,
        (Place::Local(state), _) => args.local_keys(state)?,
    };
    let pool = Target::Pool(args.pool.clone());
    if place.has(&pool).await? == Some(false) {
        output::note(format!("warning: {pool} is not served now, so a host with this pointer waits until it is"));
    }
    let overlay = args.overlay(&place).await?;
    let life = args.ttl.or_else(|| pointer::default_life(&keyring, &args.pool, args.host.as_deref()));
    let claims = Claims::new(&args.pool, args.host.as_deref(), life)?;
    let token = keyring.sign(&claims)?;
    let text = match existing {
        Some(existing) => existing.with_token(&pool, overlay.as_ref(), &token)?,
        None => pointer::build(
            &keyring,
            &args.address(&keyring)?,
            &Vec::from_iter([pool].into_iter().chain(overlay)),
            &token,
        )?,
    };
    if let Place::Local(state) = &place
        && state.pointers().exists()
        && let Err(error) = Issued::note(state, &keyring, &claims).and_then(|()| state.leave_to_owner())
    {
        output::note(format!("warning: {error:#}, so `ca rotate` will not list this pointer"));
    }
    if args.from.is_none() && keyring.trust()?.is_none() {
        output::note(
            "warning: the pointer holds no CA, so hosts must already trust the issuer of --cert; the server's --ca \
             adds one",
        );
    }
    let expiry = claims.expires.map_or("does not expire".to_owned(), |time| format!("expires {}", clock::show(time)));
    output::note(format!("token {} {expiry}", claims.id));
    output::raw((text + "\n").as_bytes())
}

impl Args {
    /// Keys are made only for someone who says where hosts will go: otherwise a mistyped directory would look fine.
    fn local_keys(&self, state: &StateDir) -> Result<Keyring> {
        let home = Home::of(state);
        let keyring = home.in_use(self.pki_dir.as_deref())?;
        let provided = self.pki_dir.is_some() || keyring.provider().is_some();
        if !keyring.has(TOKEN_KEY) {
            let place = state.path().display();
            ensure!(
                self.advertise.is_some() || self.from.is_some(),
                "{place} has no keys: give the server's --state-dir, or --advertise HOST to make them for a server \
                 that has yet to run"
            );
            state.create()?;
            output::note(format!("making keys in {place}"));
        } else if self.advertise.is_none() || provided {
            return Ok(keyring);
        }
        let keyring = home.update(|keyring| {
            keyring.ensure_token_key()?;
            if self.from.is_none() && !keyring.has(GIVEN_CA) && !keyring.has(ADDRESS) {
                keyring.ensure_ca(clock::now())?;
            }
            add_name(keyring, self.advertise.as_ref())
        })?;
        if let Some((name, serving)) = self.advertise.as_ref().zip(refresh_server(state)?) {
            let remedy = if keyring.has(CA_KEY) {
                "add it to the server's own --advertise"
            } else {
                "give the server a --cert that has it"
            };
            ensure!(
                serving.covers(&name.host),
                "the running server's certificate lacks the name {}; {remedy}",
                name.host
            );
        }
        Ok(keyring)
    }

    async fn overlay(&self, place: &Place) -> Result<Option<Target>> {
        let Some(target) = self.host.clone().map(Target::Host) else { return Ok(None) };
        let host = target.name();
        match if self.overlay { Some(true) } else { place.has(&target).await? } {
            Some(true) => return Ok(Some(target)),
            Some(false) => output::note(format!(
                "host {host} has no overlay, so the pointer merges only its pool; --overlay would wait for one"
            )),
            None => output::note(format!(
                "warning: no server has run here, so it is unknown whether host {host} has an overlay, and the pointer merges \
                 only its pool; give --overlay or --kubeconfig"
            )),
        }
        Ok(None)
    }

    fn address(&self, keyring: &Keyring) -> Result<Address> {
        let known = keyring.pointer_address()?;
        let port = known.as_ref().and_then(|address| address.port).unwrap_or(SECURE_PORT);
        let named = self.advertise.clone().map(|name| name.or_port(port));
        named
            .or(known)
            .context("no name is advertised yet: give --advertise HOST, the name that hosts reach the servers by")
    }
}

/// After any names that were chosen, since the first is what other pointers use, but before a server's default name.
fn add_name(keyring: &mut Keyring, name: Option<&Address>) -> Result<Keyring> {
    let mut names = keyring.advertised()?;
    if let Some(name) = name.filter(|name| names.iter().all(|known| known.host != name.host)) {
        let (current, first_choice) = (keyring.pointer_address()?, names.is_empty());
        names.push(Address { port: name.port.or(current.as_ref().and_then(|current| current.port)), ..name.clone() });
        if first_choice {
            names.extend(current.filter(|default| default.host != name.host));
            keyring.put(ADDRESS, None);
        }
        keyring.set_advertised(&names);
    }
    Ok(keyring.clone())
}
