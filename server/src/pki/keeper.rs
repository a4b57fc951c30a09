//! Keeps a running server's credentials current: it follows their files, and reissues the serving certificate.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail};
use arc_swap::ArcSwap;
use tracing::{info, warn};

use super::given::{Given, GivenFiles};
use super::home::read_provided;
use super::keyring::{
    ADDRESS, ADVERTISE, CA_KEY, CA_KEYS, GIVEN_CA, HOST_FILES, PROVIDER, REPLICA, SHARED, TLS_CERT, TLS_PAIR, TOKEN_KEY,
};
use super::{Address, Credentials, Home, Keyring, Placement, Serving};
use crate::clock;
use crate::http::TlsProfile;
use crate::logging::Trouble;
use crate::names;

/// Who makes the CA and the token key.
#[derive(Clone, Debug, PartialEq)]
pub enum KeySource {
    Own,
    /// `--pki-dir`.
    Provided(PathBuf),
    /// A Secret, passed in through [`Keeper::adopt`]. All but the CA's key is cached.
    Cluster,
}

pub struct KeySettings {
    pub source: KeySource,
    pub given: Option<GivenFiles>,
    pub advertise: Vec<Address>,
    /// More names for the certificate, which are not for pointers.
    pub extra_names: Vec<String>,
    /// `None` to go on as before.
    pub placement: Option<Placement>,
    pub profile: TlsProfile,
    pub replica: bool,
    pub port: u16,
}

pub struct Keeper {
    home: Home,
    settings: KeySettings,
    memory: Mutex<Memory>,
    current: ArcSwap<Credentials>,
    loading: Trouble,
    reloading_given: Trouble,
    saving: Trouble,
}

/// What holds even when the disk takes no writes.
#[derive(Default)]
struct Memory {
    adopted: Option<Keyring>,
    revoked: BTreeSet<String>,
    unsaved_pair: Option<Keyring>,
    given: Option<Given>,
}

impl Keeper {
    pub fn start(home: Home, settings: KeySettings) -> Result<Self> {
        let given = settings.given.as_ref().map(|files| files.load(None)).transpose()?;
        let serving = Serving::placeholder(&settings.profile)?;
        let keeper = Self {
            home,
            settings,
            memory: Mutex::new(Memory { given, ..Memory::default() }),
            current: ArcSwap::from_pointee(Credentials {
                keyring: Keyring::default(),
                internal: serving.clone(),
                serving,
                verifier: None,
            }),
            loading: Trouble::default(),
            reloading_given: Trouble::default(),
            saving: Trouble::default(),
        };
        keeper.load(&mut keeper.memory())?;
        Ok(keeper)
    }

    pub fn current(&self) -> Arc<Credentials> {
        self.current.load_full()
    }

    /// Why the keys in use may be older than their files.
    pub fn troubles(&self) -> Vec<String> {
        [&self.loading, &self.reloading_given, &self.saving].iter().filter_map(|trouble| trouble.current()).collect()
    }

    /// Reads the files again. What is in use stays in use if they are bad.
    pub fn refresh(&self) {
        self.update(|_| {});
    }

    /// Takes the keys of the cluster's Secret.
    pub fn adopt(&self, secret: Keyring) {
        self.update(|memory| memory.adopted = Some(secret));
    }

    /// Adds the revocations of the cluster's ConfigMap. None is ever taken back.
    pub fn adopt_revoked(&self, ids: BTreeSet<String>) {
        self.update(|memory| memory.revoked.extend(ids));
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update(&self, change: impl FnOnce(&mut Memory)) {
        let mut memory = self.memory();
        change(&mut memory);
        if let Some(files) = &self.settings.given {
            let loaded = files.load(memory.given.as_ref()).context("the previous certificate stays in use");
            memory.given = self.reloading_given.report("certificate", loaded).or(memory.given.take());
        }
        self.loading.report("keys", self.load(&mut memory).context("the previous keys stay in use"));
    }

    fn load(&self, memory: &mut Memory) -> Result<()> {
        let _lock = self.home.lock()?;
        let on_disk = Keyring::read(self.home.path())?;
        let keyring = self.assemble(on_disk.clone(), memory)?;
        let credentials = self.credentials(&keyring, memory)?;
        let saved = self.to_keep(&keyring, &on_disk).save(self.home.path(), &on_disk);
        memory.unsaved_pair = saved.is_err().then(|| keyring.only(&TLS_PAIR));
        // A CA or token key that no file holds would give out pointers that die with this process.
        if self.settings.source == KeySource::Own
            && [CA_KEY, TOKEN_KEY].iter().any(|key| keyring.get(key) != on_disk.get(key))
        {
            saved?;
        } else {
            self.saving.report("saving keys", saved);
        }
        if let Some(credentials) = credentials {
            let facts = &credentials.serving.facts;
            if *facts != self.current().serving.facts {
                info!(names = facts.list_names(), expires = clock::show(facts.not_after), "serving certificate in use");
            }
            self.current.store(Arc::new(credentials));
        }
        Ok(())
    }

    /// The keyring to run with: the directory's, with what is provided, given or missing.
    fn assemble(&self, mut keyring: Keyring, memory: &Memory) -> Result<Keyring> {
        let (settings, now) = (&self.settings, clock::now());
        if let Some(pair) = &memory.unsaved_pair {
            keyring.mirror(pair, &TLS_PAIR);
        }
        keyring.set_revoked(&(&keyring.revoked() | &memory.revoked));
        keyring.put(PROVIDER, None);
        match &settings.source {
            // Keys are made only at start. One that vanishes later is a mishap, and a new one would strand pointers.
            KeySource::Own if self.current().verifier.is_some() => {
                let in_use = self.current();
                if let Some(lost) = [CA_KEY, TOKEN_KEY].iter().find(|key| in_use.keyring.has(key) && !keyring.has(key))
                {
                    bail!("{} has lost {lost}", self.home.path().display());
                }
            }
            KeySource::Own => {
                let (used_before, before) = (keyring.has(ADDRESS), keyring.clone());
                keyring.ensure_token_key()?;
                if memory.given.is_none() {
                    keyring.ensure_ca(now)?;
                }
                for made in [CA_KEY, TOKEN_KEY].iter().filter(|key| used_before && keyring.has(key) && !before.has(key))
                {
                    warn!(
                        "{} had no {made}, so a new one was made, which no earlier pointer works with",
                        self.home.path().display()
                    );
                }
            }
            KeySource::Provided(dir) => {
                keyring.overlay(&read_provided(dir)?);
                keyring.set(PROVIDER, std::path::absolute(dir)?.to_string_lossy().as_bytes());
            }
            KeySource::Cluster => memory.adopted.iter().for_each(|secret| keyring.overlay(secret)),
        }
        keyring.put(GIVEN_CA, memory.given.as_ref().map(|given| given.trust.clone().into_bytes()));
        keyring.put(REPLICA, settings.replica.then(Vec::new));
        if let Some(placement) = settings.placement {
            keyring.put(HOST_FILES, (placement == Placement::HostFiles).then(Vec::new));
        }
        let advertised = self.advertised(&mut keyring, memory)?;
        keyring.set_lines(ADDRESS, advertised.first().cloned().map(|first| first.or_port(settings.port)));
        if keyring.has(CA_KEY) {
            // Replicas that get this pair as host files answer the webhook with it.
            let webhook = keyring.has(HOST_FILES).then(|| names::webhook_host(names::NAMESPACE));
            let hosts = advertised.into_iter().map(|name| name.host).chain(settings.extra_names.clone()).chain(webhook);
            keyring.ensure_serving(hosts, now)?;
        }
        Ok(keyring)
    }

    /// The names from the flags, then those remembered or shared, or else this machine's.
    fn advertised(&self, keyring: &mut Keyring, memory: &Memory) -> Result<Vec<Address>> {
        let mut names = self.settings.advertise.clone();
        if names.is_empty() || self.settings.source == KeySource::Cluster {
            names.extend(keyring.advertised()?);
        } else {
            keyring.set_advertised(&names);
        }
        if names.is_empty() {
            let machine = Address::of_this_machine();
            // A pointer is of no use with a name that the certificate lacks.
            let fixed = match &memory.given {
                Some(given) => Some(given.pair.facts.clone()),
                None if keyring.has(CA_KEY) => None,
                None => keyring.serving_pair().ok().map(|pair| pair.facts),
            };
            let certified = fixed.filter(|facts| !facts.covers(&machine.host)).and_then(|facts| {
                let usable = facts.names.iter().filter_map(|name| name.parse::<Address>().ok());
                usable.min_by_key(|name| (name.is_loopback(), name.host.parse::<std::net::IpAddr>().is_ok()))
            });
            names.push(certified.unwrap_or(machine));
        }
        Ok(names)
    }

    /// `None` if nothing has changed.
    fn credentials(&self, keyring: &Keyring, memory: &Memory) -> Result<Option<Credentials>> {
        let current = self.current();
        let same_given = memory.given.as_ref().is_none_or(|given| given.pair.facts == current.serving.facts);
        if *keyring == current.keyring && same_given {
            return Ok(None);
        }
        let waiting = self.settings.source == KeySource::Cluster && memory.adopted.is_none();
        let serving = match &memory.given {
            Some(given) => Serving::new(given.pair.clone(), &self.settings.profile)?,
            None if waiting && !keyring.has(TLS_CERT) => current.serving.clone(),
            None => {
                let pair =
                    keyring.serving_pair().context("there is no CA key to issue a certificate with, and no --cert")?;
                Serving::new(pair, &self.settings.profile)?
            }
        };
        let verifier = if waiting && !keyring.has(TOKEN_KEY) { None } else { Some(keyring.verifier()?) };
        keyring.trust()?;
        let own = keyring.serving_pair().ok().filter(|_| memory.given.is_some());
        let internal = own.map_or_else(|| Ok(serving.clone()), |pair| Serving::new(pair, &self.settings.profile))?;
        Ok(Some(Credentials { keyring: keyring.clone(), serving, internal, verifier }))
    }

    /// What of `keyring` belongs in the state directory.
    fn to_keep(&self, keyring: &Keyring, on_disk: &Keyring) -> Keyring {
        let mut kept = keyring.clone();
        match self.settings.source {
            KeySource::Own => {}
            KeySource::Cluster => kept.mirror(on_disk, &CA_KEYS),
            KeySource::Provided(_) => {
                kept.mirror(on_disk, &SHARED);
                kept.mirror(keyring, &[ADVERTISE]);
                if !keyring.has(CA_KEY) {
                    kept.mirror(on_disk, &TLS_PAIR);
                }
            }
        }
        kept
    }
}
