//! `pointer` mints a token, and prints the config that sends a host here with it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use mcs_config::Target;

use super::input::{Input, InputFlags, parse_name, reload_keys};
use super::output;
use crate::identity::{Claims, LiveStart, PointerFile, new_token_id, pointer};
use crate::netboot::live_config;
use crate::pki::{Address, KeyDir, Keys};
use crate::platform::clock;
use crate::platform::state_dir::StateDir;
use crate::protocol::{Route, SECURE_PORT};
use crate::view::Presence;

const INSTALLER_LIFE: Duration = Duration::from_hours(30 * 24);

#[derive(clap::Args)]
pub struct Args {
    /// The pool that the host belongs to; a declared Host needs none
    #[arg(value_parser = parse_name, required_unless_present_any = ["host", "installer"])]
    pool: Option<String>,

    /// Make the token this host's own, and merge its overlay if it has one. A declared Host's pointer follows its pool
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    host: Option<String>,

    /// Merge the host's overlay even if there is none yet; the host waits for it
    #[arg(long, requires = "host")]
    overlay: bool,

    /// How long the token lasts, such as 2h or 30d [default: for ever; a day where it opens host files; 30d with --installer]
    #[arg(long, value_name = "DURATION", value_parser = clock::parse_duration)]
    ttl: Option<Duration>,

    /// End the token at the check-in of its declared Host
    #[arg(long, requires = "host")]
    once: bool,

    /// Print the config of a live system that installs whichever armed Host it runs on, for `coreos-installer iso customize --live-ignition`
    #[arg(long, conflicts_with_all = ["pool", "host", "from"])]
    installer: bool,

    /// Give this pointer, such as the OpenShift installer's, the token and the current CA, and keep the rest
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,

    /// The name in the pointer, which is added to the certificate if need be [default: the first that the server advertises]
    #[arg(long, value_name = "HOST[:PORT]", conflicts_with = "from")]
    advertise: Option<Address>,

    /// Sign with the keys in this directory, as the server's --pki-dir
    #[arg(long, env = "MCS_PKI_DIR", value_name = "DIR")]
    pki_dir: Option<PathBuf>,

    #[command(flatten)]
    input: InputFlags,
}

pub async fn run(args: Args) -> Result<()> {
    let existing = args.from.as_deref().map(PointerFile::read).transpose()?;
    let input = args.input.open().await?;
    let keys = match (&input, &args.pki_dir) {
        (Input::State(state), _) => args.local_keys(state)?,
        (Input::Cluster(_), Some(dir)) => Keys::read_provided(dir)?,
        (Input::Cluster(cluster), None) => cluster.update_keys(|keys| Ok(args.with_name(keys))).await?,
    };
    if args.installer {
        let expires = clock::after(clock::now(), args.ttl.unwrap_or(INSTALLER_LIFE));
        let claims =
            Claims { id: new_token_id()?, expires: Some(expires), live: Some(LiveStart::Iso), ..Claims::default() };
        let text = live_config(&keys, &args.address(&keys)?, &claims, &[])?;
        return args.hand_out(&input, &keys, &claims, text).await;
    }
    let presence = match &args.host {
        Some(host) => input.presence(&Target::Host(host.clone())).await?,
        None => Presence::Absent,
    };
    let pool = Target::Pool(args.pool_for(&presence)?.to_owned());
    if input.presence(&pool).await? == Presence::Absent {
        output::note(format!("warning: {pool} is not served now, so a host with this pointer waits until it is"));
    }
    let overlay = args.overlay(&presence)?;
    let mut claims = Claims::new(&keys, pool.name(), args.host.as_deref(), args.ttl)?;
    if args.host.is_some() {
        let declared = if let Presence::Declared(_, declared) = &presence { Some(declared) } else { None };
        ensure!(
            !args.once || declared.is_some_and(|declared| !declared.skips_check_in),
            "--once needs a declared Host that checks in, as nothing else would end the token; give --ttl instead"
        );
        claims = Claims { once: args.once, ..claims.for_host(declared, &input.revoked().await?) };
    }
    let token = keys.token_keys()?.sign(&claims)?;
    let text = if let Some(mut existing) = existing {
        existing.update_authorities(&keys)?;
        existing.with_token(&pool, &claims.pool_route(), overlay.as_ref(), &token)?
    } else {
        let mut routes = vec![claims.pool_route()];
        if let Some(overlay) = overlay {
            routes.push(Route::Config(overlay));
        }
        pointer::build(&keys, &args.address(&keys)?, &routes, &token)?
    };
    args.hand_out(&input, &keys, &claims, text).await
}

fn describe_token(claims: &Claims) -> String {
    let expiry = match claims.expires {
        Some(time) => format!("expires {}", clock::show(time)),
        None if claims.once => "has no expiry".to_owned(),
        None => "does not expire".to_owned(),
    };
    let mut text = format!("token {} {expiry}", claims.id);
    if claims.once {
        text += ", ends at its host's check-in";
    }
    if claims.opens_keys {
        text += " and opens the server's keys";
    }
    text
}

impl Args {
    async fn hand_out(&self, input: &Input, keys: &Keys, claims: &Claims, text: String) -> Result<()> {
        if let Err(error) = input.note_token(keys, claims).await {
            output::note(format!("warning: {error:#}, so `token list` and `ca rotate` will not know of this pointer"));
        }
        if self.from.is_none() && keys.trust()?.is_none() {
            output::note(
                "warning: the pointer holds no CA, so hosts must already trust the issuer of --cert; the server's --ca \
             adds one",
            );
        }
        output::note(describe_token(claims));
        output::raw((text + "\n").as_bytes())
    }

    /// Keys are made only for someone who says where hosts will go: otherwise a mistyped directory would look fine.
    fn local_keys(&self, state: &StateDir) -> Result<Keys> {
        let dir = KeyDir::of(state);
        let keys = dir.in_use(self.pki_dir.as_deref())?;
        let is_provided = self.pki_dir.is_some() || keys.provider.is_some();
        if !is_provided {
            dir.ensure_none_is_lost(&keys)?;
        }
        if keys.tokens.is_none() {
            let place = state.path().display();
            ensure!(
                self.advertise.is_some() || self.from.is_some(),
                "{place} has no keys: give the server's --state-dir, or --advertise HOST to make them for a server \
                 that has yet to run"
            );
            state.create()?;
        } else if self.advertise.is_none() || is_provided {
            return Ok(keys);
        }
        let had_keys = keys.tokens.is_some();
        let keys = dir.update(|keys| {
            let wants_ca = self.from.is_none() && keys.given_ca.is_none() && !keys.is_replica;
            dir.create_missing(keys, wants_ca)?;
            Ok(self.with_name(keys))
        })?;
        if !had_keys {
            output::note(format!("made keys in {}", state.path().display()));
        }
        let serving = reload_keys(state)?;
        if let Some(name) = &self.advertise
            && let Some(serving) = serving
        {
            let remedy = match keys.ca.key {
                Some(_) => "add it to the server's own --advertise",
                None => "give the server a --cert that has it",
            };
            ensure!(
                serving.covers(&name.host),
                "the running server's certificate lacks the name {}; {remedy}",
                name.host
            );
        }
        Ok(keys)
    }

    /// Adds the name from `--advertise` to the keys, and returns a copy of them.
    fn with_name(&self, keys: &mut Keys) -> Keys {
        if let Some(name) = &self.advertise {
            keys.advertise_last(name);
        }
        keys.clone()
    }

    fn pool_for<'a>(&'a self, presence: &'a Presence) -> Result<&'a str> {
        let host = self.host.as_deref().unwrap_or_default();
        match (self.pool.as_deref(), presence) {
            (Some(given), Presence::Declared(declared, _)) if given != declared => bail!(
                "the Host {host} is in the pool {declared}, and not in {given}; run `pointer --host {host}`, or change its pool"
            ),
            (Some(given), Presence::Present(Some(named))) if given != named => bail!(
                "the overlay of host {host} names the pool {named}, so it would boot with the wrong role; run `pointer \
                 {named} --host {host}`, or change the overlay"
            ),
            (Some(pool), _) => Ok(pool),
            (None, _) if let Some(pool) = presence.pool() => Ok(pool),
            (None, Presence::HiddenByErrors) => {
                bail!(
                    "the server's manifests have errors, so it cannot tell whether {host} is declared; fix what `status` shows"
                )
            }
            (None, Presence::Unknown) => {
                bail!(
                    "no server has run here, so no Host {host} is known; start the server first, or give its --state-dir"
                )
            }
            (None, _) => bail!("no Host {host} is declared; add it to hosts.csv, or run `pointer POOL --host {host}`"),
        }
    }

    /// Returns the overlay that the pointer merges over its pool's config, if it merges one.
    fn overlay(&self, presence: &Presence) -> Result<Option<Target>> {
        let Some(target) = self.host.clone().map(Target::Host) else { return Ok(None) };
        let host = target.name();
        match presence {
            Presence::Present(_) | Presence::Declared(..) => return Ok(Some(target)),
            _ if self.overlay => return Ok(Some(target)),
            Presence::HiddenByErrors => bail!(
                "the server's manifests have errors, so it cannot tell whether there is an {target}; fix what `status` \
                 shows, or give --overlay"
            ),
            Presence::Absent => output::note(format!(
                "host {host} has no overlay, so the pointer merges only its pool; --overlay would wait for one"
            )),
            Presence::Unknown => output::note(format!(
                "warning: no server has run here, so it is unknown whether host {host} has an overlay, and the pointer \
                 merges only its pool; give --overlay or --kubeconfig"
            )),
        }
        Ok(None)
    }

    fn address(&self, keys: &Keys) -> Result<Address> {
        let known = keys.pointer_address();
        let Some(name) = &self.advertise else { return known };
        let port = known.ok().and_then(|address| address.port).unwrap_or(SECURE_PORT);
        Ok(name.clone().or_port(port))
    }
}
