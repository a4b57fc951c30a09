//! A server's life: what both modes do to start, to keep house and to stop.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use hyper::header::HeaderValue;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::flags::ServerFlags;
use crate::handoff::Progress;
use crate::http::{self, Ports, TlsProfile};
use crate::instance::{Instance, Mode};
use crate::metrics::Metrics;
use crate::pki::{GivenFiles, Home, Keeper, KeySettings, KeySource};
use crate::publish::host_files::HostFiles;
use crate::publish::{PoolFilter, Publisher};
use crate::recorder::Recorder;
use crate::storage::{StandIn, Storage};
use crate::{clock, control, pki};

const HOUSEKEEPING: Duration = Duration::from_millis(500);

/// What differs between the modes.
pub struct Plan {
    pub mode: Mode,
    /// Names the directory or the cluster.
    pub source: String,
    pub filter: PoolFilter,
    pub keys: KeySource,
    pub given: Option<GivenFiles>,
    pub profile: TlsProfile,
    pub extra_names: Vec<String>,
}

pub struct Server {
    pub instance: Arc<Instance>,
    pub port: u16,
    /// `None` while a finished hand-off keeps them closed.
    ports: Option<Ports>,
    listen: Option<IpAddr>,
    insecure_port: Option<u16>,
    descriptors: usize,
    _stand_in: StandIn,
}

impl Server {
    /// Binds every port, but answers only probes and commands until [`Self::serve`]. Hosts wait in the kernel's queue.
    pub fn start(flags: &ServerFlags, plan: Plan) -> Result<Self> {
        let (stop, descriptors) = (stop_on_signal()?, http::raise_descriptor_limit());
        let Storage { state, store, stand_in } = Storage::open(&flags.state, plan.given.is_some())?;
        let store = Arc::new(store);
        let metrics = Metrics::new(plan.mode.as_str(), &flags.payload_version)?;
        let handoff = Progress::resume(store.clone())?;
        let bind = || Ports::bind(flags.listen, flags.secure_port, flags.insecure_port());
        let ports = (!handoff.is_closed()).then(bind).transpose()?;
        let port = ports.as_ref().map_or(Ok(flags.secure_port), Ports::secure_port)?;
        let admin = http::bind(Some(flags.metrics_listen.ip()), flags.metrics_listen.port(), "--metrics-listen")?;
        let settings = KeySettings {
            source: plan.keys,
            given: plan.given,
            advertise: flags.advertise.clone(),
            extra_names: plan.extra_names,
            placement: flags.pki,
            profile: plan.profile,
            replica: plan.mode != Mode::Bootstrap,
            port,
        };
        let keeper = Keeper::start(Home::of(&state), settings)?;
        handoff.forget_if_for_another_ca(&keeper.current().keyring)?;
        let host_files = HostFiles::of(&keeper.current().keyring);
        let instance = Arc::new(Instance {
            mode: plan.mode,
            id: HeaderValue::from_str(&pki::random_id()?)?,
            publisher: Publisher::start(
                store.clone(),
                plan.source,
                plan.filter,
                host_files,
                metrics.render_failures.clone(),
            )?,
            recorder: Recorder::new(store.clone(), metrics.dropped_records.clone()),
            anonymous: flags.allow_anonymous.clone().unwrap_or_default(),
            journal: Default::default(),
            leading: Default::default(),
            chores: Default::default(),
            state,
            store,
            keeper,
            metrics,
            handoff,
            stop,
        });
        info!(
            version = env!("CARGO_PKG_VERSION"),
            payload_version = (!flags.payload_version.is_empty()).then_some(&flags.payload_version),
            mode = plan.mode.as_str(),
            state_dir = ?instance.state.path(),
            metrics = %admin.local_addr()?,
            "starting"
        );
        warn_of_risks(flags, &instance);
        instance.chores.report("the store", stand_in.cause.clone().map_or(Ok(()), |cause| Err(anyhow!(cause))));
        tokio::spawn(control::serve(instance.clone()));
        tokio::spawn(http::admin::serve(admin, instance.clone()));
        let (listen, insecure_port) = (flags.listen, flags.insecure_port());
        Ok(Self { instance, port, ports, listen, insecure_port, descriptors, _stand_in: stand_in })
    }

    /// Runs until a signal. `chore` runs twice a second, and may block.
    pub async fn serve(mut self, chore: impl Fn(&Instance) + Send + Sync + 'static) -> Result<()> {
        let instance = self.instance.clone();
        tokio::spawn(keep_house(instance.clone(), Arc::new(chore)));
        while instance.stop.run_until_cancelled(instance.handoff.port_wanted(true)).await.is_some() {
            let bound = self.ports.take().map_or_else(|| Ports::bind(self.listen, self.port, self.insecure_port), Ok);
            // After `handoff reset`, a replica on this host may hold the port.
            let Some(ports) = instance.chores.report("listening", bound) else {
                tokio::time::sleep(HOUSEKEEPING).await;
                continue;
            };
            instance.handoff.set_listening(true);
            info!(port = ports.secure_port()?, "listening");
            ports
                .serve(
                    &instance,
                    self.descriptors,
                    instance.stop.run_until_cancelled(instance.handoff.port_wanted(false)),
                )
                .await;
            instance.handoff.set_listening(false);
        }
        spawn_blocking(move || instance.recorder.flush()).await?;
        info!("stopped");
        Ok(())
    }
}

fn warn_of_risks(flags: &ServerFlags, instance: &Instance) {
    if !instance.anonymous.is_empty() {
        warn!("--allow-anonymous: the addresses that it covers get every pool's secrets without a token");
    }
    if let Some(port) = flags.insecure_port() {
        warn!("--insecure-port: tokens and configs travel in the clear on port {port}");
    }
    if HostFiles::of(&instance.keeper.current().keyring).is_some() {
        info!("--pki host-files: control-plane hosts receive the serving key and the token key");
    }
    if let Some(fault) = clock::fault() {
        warn!("{fault}");
    }
    if instance.handoff.is_closed() {
        warn!("not listening, because the hand-off to the cluster is done; `handoff reset` serves again");
    }
}

/// The first signal stops the server in order, and a second ends it at once.
fn stop_on_signal() -> Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = CancellationToken::new();
    let stopping = stop.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            if stopping.is_cancelled() {
                std::process::exit(1);
            }
            info!("stopping once the open responses are whole");
            stopping.cancel();
        }
    });
    Ok(stop)
}

async fn keep_house(instance: Arc<Instance>, chore: Arc<impl Fn(&Instance) + Send + Sync + 'static>) -> Result<()> {
    loop {
        let _ = tokio::time::timeout(HOUSEKEEPING, instance.recorder.urgent.notified()).await;
        let (instance, chore) = (instance.clone(), chore.clone());
        spawn_blocking(move || {
            instance.recorder.flush();
            instance.refresh_keys();
            instance.publisher.retry();
            chore(&instance);
        })
        .await?;
    }
}
