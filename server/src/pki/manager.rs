//! Keeps a running server's credentials current: it follows their files, and reissues the serving certificate.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use arc_swap::ArcSwap;
use tracing::info;

use super::given::{Given, GivenFiles};
use super::keys::{Ca, ServingPair};
use super::{Address, Credentials, KeyDir, KeyFiles, Keys, Placement, TlsProfile};
use crate::platform::health::{Check, Health, Part};
use crate::platform::{clock, lock};

/// Who makes the CA and the token key.
#[derive(Clone, Debug, PartialEq)]
pub enum KeySource {
    Own,
    /// `--pki-dir`.
    Provided(PathBuf),
    /// A Secret, passed in through [`KeyManager::adopt`]. All but the CA's key is cached.
    Cluster,
}

pub struct KeySettings {
    pub source: KeySource,
    pub given: Option<GivenFiles>,
    pub advertise: Vec<Address>,
    /// The name that this server answers the webhook by, which is for the certificate and not for pointers.
    pub webhook_name: Option<String>,
    /// The same, for the replicas that get this server's certificate as host files.
    pub replicas_webhook_name: String,
    /// `None` to go on as before.
    pub placement: Option<Placement>,
    pub profile: TlsProfile,
    pub is_replica: bool,
    pub port: u16,
}

pub struct KeyManager {
    dir: KeyDir,
    settings: KeySettings,
    inputs: Mutex<OtherKeys>,
    current: ArcSwap<Credentials>,
    loading: Check,
    reloading_given: Check,
    saving: Check,
}

/// What goes into the credentials besides the directory's files.
#[derive(Default)]
struct OtherKeys {
    /// The cluster's keys. Empty ones hide the cache, which is another cluster's.
    secret: Option<Keys>,
    /// A certificate that the disk did not take.
    unsaved_pair: Option<ServingPair>,
    given: Option<Given>,
    /// The keys, the names and the minute for which the serving certificate was last found good.
    certified: Option<(Keys, Vec<String>, i64)>,
}

impl KeyManager {
    pub fn start(dir: KeyDir, settings: KeySettings, health: &Health) -> Result<Self> {
        let given = settings.given.as_ref().map(|files| files.load(None)).transpose()?;
        if settings.source == KeySource::Own {
            dir.update(|keys| dir.create_missing(keys, given.is_none()))?;
        }
        let manager = Self {
            current: ArcSwap::from_pointee(Credentials::placeholder(Keys::default(), &settings.profile)?),
            inputs: Mutex::new(OtherKeys { given, ..OtherKeys::default() }),
            loading: health.check(Part::Keys, "keys"),
            reloading_given: health.check(Part::Keys, "certificate"),
            saving: health.check(Part::Keys, "saving keys"),
            dir,
            settings,
        };
        manager.load(&mut lock(&manager.inputs))?;
        Ok(manager)
    }

    pub fn current(&self) -> Arc<Credentials> {
        self.current.load_full()
    }

    /// Reads the files again. What is in use stays in use if they are bad. Blocks.
    pub fn reload(&self) {
        self.reload_with(&mut lock(&self.inputs));
    }

    /// Takes the keys of the cluster's Secret. Blocks.
    pub fn adopt(&self, secret: Keys) {
        let mut inputs = lock(&self.inputs);
        inputs.secret = Some(secret);
        self.reload_with(&mut inputs);
    }

    /// Drops the keys of a cluster that has been replaced. Blocks.
    pub fn forget_cluster(&self) {
        self.adopt(Keys::default());
    }

    fn reload_with(&self, inputs: &mut OtherKeys) {
        if let Some(files) = &self.settings.given {
            let loaded = files.load(inputs.given.as_ref()).context("the previous certificate stays in use");
            inputs.given = self.reloading_given.report(loaded).or(inputs.given.take());
        }
        self.loading.report(self.load(inputs).context("the previous keys stay in use"));
    }

    fn load(&self, inputs: &mut OtherKeys) -> Result<()> {
        let _lock = self.dir.lock()?;
        let on_disk = KeyFiles::read(self.dir.path())?.parse()?;
        let (keys, current) = (self.assemble(on_disk.clone(), inputs)?, self.current());
        let given = inputs.given.as_ref().map(|given| &given.pair);
        if keys != current.keys || given.is_some_and(|given| given.key.cert != current.serving.pair.key.cert) {
            let waits_for_secret = self.settings.source == KeySource::Cluster && keys.serving.chain.is_none();
            let credentials = match given {
                None if waits_for_secret => Credentials::placeholder(keys.clone(), &self.settings.profile)?,
                given => Credentials::new(keys.clone(), given, &self.settings.profile)?,
            };
            if let Some(new) = credentials.certificate().filter(|new| Some(*new) != current.certificate()) {
                info!(names = new.list_names(), expires = clock::show(new.not_after), "serving certificate in use");
            }
            self.current.store(Arc::new(credentials));
        }
        let saved = self.to_save(&keys, &on_disk).to_files().save(self.dir.path(), &on_disk.to_files());
        inputs.unsaved_pair = self.saving.report(saved).is_none().then_some(keys.serving);
        Ok(())
    }

    /// The keys to run with: the directory's, with what is provided or given, and a certificate for the names.
    fn assemble(&self, mut keys: Keys, inputs: &mut OtherKeys) -> Result<Keys> {
        let settings = &self.settings;
        keys.serving = inputs.unsaved_pair.clone().unwrap_or(keys.serving);
        keys.provider = None;
        match (&settings.source, &inputs.secret) {
            (KeySource::Own, _) => {
                let place = self.dir.path().display();
                ensure!(keys.tokens.is_some(), "{place}/token.key is missing");
                ensure!(keys.ca.key.is_some() || inputs.given.is_some(), "{place}/ca.key is missing");
            }
            (KeySource::Provided(dir), _) => {
                keys.adopt(&Keys::read_provided(dir)?);
                keys.provider = Some(std::path::absolute(dir)?);
            }
            (KeySource::Cluster, Some(secret)) => {
                keys.adopt(secret);
                keys.advertised.clone_from(&secret.advertised);
            }
            (KeySource::Cluster, None) => {}
        }
        keys.given_ca = inputs.given.as_ref().map(|given| given.trust.clone());
        keys.is_replica = settings.is_replica;
        keys.host_files = settings.placement.map_or(keys.host_files, |placement| placement == Placement::HostFiles);
        let names = self.names(&mut keys, inputs);
        keys.address = names.first().cloned().map(|first| first.or_port(settings.port));
        if keys.ca.key.is_some() {
            let webhook =
                settings.webhook_name.iter().chain(keys.host_files.then_some(&settings.replicas_webhook_name));
            let (hosts, now) =
                (Vec::from_iter(names.into_iter().map(|name| name.host).chain(webhook.cloned())), clock::now());
            // Parsing and verifying would be a fifth of an idle server's work.
            let asked = Some((keys.clone(), hosts.clone(), now / 60));
            if inputs.certified != asked && !keys.ensure_serving(hosts, now)? {
                inputs.certified = asked;
            }
        }
        Ok(keys)
    }

    /// The names from the flags, then those remembered or shared, or else this machine's.
    fn names(&self, keys: &mut Keys, inputs: &OtherKeys) -> Vec<Address> {
        let mut names = self.settings.advertise.clone();
        if names.is_empty() || self.settings.source == KeySource::Cluster {
            names.extend_from_slice(&keys.advertised);
        } else {
            keys.advertised.clone_from(&names);
        }
        if names.is_empty() {
            let machine = Address::of_this_machine();
            // Where we cannot issue a certificate, a pointer needs a name that the present one has.
            let fixed = match &inputs.given {
                Some(given) => Some(given.pair.certificate.clone()),
                None if keys.ca.key.is_some() => None,
                None => keys.serving.parse().ok().map(|pair| pair.certificate),
            };
            let certified = fixed.filter(|certificate| !certificate.covers(&machine.host)).and_then(|certificate| {
                let for_hosts = certificate.names.iter().filter(|name| **name != self.settings.replicas_webhook_name);
                let usable = for_hosts.filter_map(|name| name.parse::<Address>().ok());
                usable.min_by_key(|name| (name.is_loopback(), name.host.parse::<IpAddr>().is_ok()))
            });
            names.push(certified.unwrap_or(machine));
        }
        names
    }

    /// What of `keys` belongs in the state directory. Another's private keys do not.
    fn to_save(&self, keys: &Keys, on_disk: &Keys) -> Keys {
        let (keys, old) = (keys.clone(), on_disk.clone());
        match self.settings.source {
            KeySource::Own => keys,
            KeySource::Cluster => Keys { ca: Ca { key: old.ca.key, next_key: old.ca.next_key, ..keys.ca }, ..keys },
            KeySource::Provided(_) if keys.ca.key.is_some() => Keys { ca: old.ca, tokens: old.tokens, ..keys },
            KeySource::Provided(_) => Keys { ca: old.ca, tokens: old.tokens, serving: old.serving, ..keys },
        }
    }
}
