//! Keeps one feed of the view current. A list counts only when it has been read to the end.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::StreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use tokio::sync::watch::Sender;

use super::view::{Feed, INPUTS, Item, Items, View};
use crate::cluster::Cluster;
use crate::cluster::kind::Kind;
use crate::cluster::objects::{Objects, explain, has_code, name_of};
use crate::names::{APP, OPENSHIFT_NAMESPACE, PKI_SECRET, REVOKED_CONFIG_MAP};

pub const KUBECONFIG_DATA: &str = "kubeconfig-data";
const RETRY: Duration = Duration::from_secs(1);
const LOOK_FOR_CRD: Duration = Duration::from_secs(5);
/// A connection that dies in silence is noticed after this long.
const WATCH_SECS: u32 = 60;
const PAGE: u32 = 100;

impl Feed {
    /// Its kind, and its one object's name.
    pub fn subject(self) -> (Kind, Option<&'static str>) {
        match self {
            Self::Configs => (Kind::MachineConfig, None),
            Self::Pools => (Kind::MachineConfigPool, None),
            Self::Controllers => (Kind::ControllerConfig, None),
            Self::OsConfigs => (Kind::MachineOSConfig, None),
            Self::OsBuilds => (Kind::MachineOSBuild, None),
            Self::KubeconfigData => (Kind::ConfigMap, Some(KUBECONFIG_DATA)),
            Self::Revoked => (Kind::ConfigMap, Some(REVOKED_CONFIG_MAP)),
            Self::Secret => (Kind::Secret, Some(PKI_SECRET)),
            Self::Webhook => (Kind::ValidatingWebhookConfiguration, Some(APP)),
        }
    }

    /// Whether this error only means that the cluster does without the kind.
    fn is_absent(self, error: &anyhow::Error) -> bool {
        match self {
            Self::Controllers => has_code(error, 404),
            // A release without them does not grant the right to ask.
            Self::OsConfigs | Self::OsBuilds => has_code(error, 404) || has_code(error, 403),
            _ => false,
        }
    }
}

impl Cluster {
    /// A view of this moment, with no watch.
    pub(in crate::cluster) async fn list_inputs(&self) -> Result<View> {
        let mut view = View::default();
        for feed in INPUTS {
            let listed = self.objects(feed.subject().0).list("").await?;
            view.replace(
                feed,
                listed.into_iter().map(|value| (name_of(&value).to_owned(), Item::new(value))).collect(),
            );
        }
        Ok(view)
    }
}

pub async fn follow(cluster: Cluster, feed: Feed, view: Sender<View>) {
    let (kind, name) = feed.subject();
    let objects = if feed == Feed::KubeconfigData {
        cluster.objects_in(kind, OPENSHIFT_NAMESPACE)
    } else {
        cluster.objects(kind)
    };
    let config = watcher::Config::default().timeout(WATCH_SECS).page_size(PAGE);
    let config = name.iter().fold(config, |config, name| config.fields(&format!("metadata.name={name}")));
    loop {
        let Err(error) = stream(&objects, config.clone(), feed, &view).await;
        if feed.is_absent(&error) {
            view.send_if_modified(|view| {
                let news = !view.is_live(feed) || view.all(feed).next().is_some();
                view.replace(feed, Items::new());
                news
            });
            tokio::time::sleep(LOOK_FOR_CRD).await;
        } else {
            let hint = if has_code(&error, 404) { "; is its CRD installed?" } else { "" };
            view.send_modify(|view| {
                drop(view.broken.insert(feed, format!("cannot watch {kind:?} objects: {error:#}{hint}")))
            });
            tokio::time::sleep(RETRY).await;
        }
    }
}

/// Ends at the first error: the watcher would resume without a sign, and a new list shows that the feed is whole again.
async fn stream(
    objects: &Objects,
    config: watcher::Config,
    feed: Feed,
    view: &Sender<View>,
) -> Result<std::convert::Infallible> {
    let (mut events, mut listed) = (pin!(watcher(objects.api.clone(), config)), Items::new());
    let named = |object| objects.to_json(object).map(|value| (name_of(&value).to_owned(), Item::new(value)));
    loop {
        match events.next().await.context("the watch ended")?.map_err(cause)? {
            Event::Init => listed.clear(),
            Event::InitApply(object) => listed.extend([named(object)?]),
            Event::InitDone => view.send_modify(|view| view.replace(feed, std::mem::take(&mut listed))),
            Event::Apply(object) => {
                named(object).map(|(name, item)| view.send_modify(|view| view.put(feed, &name, Some(item))))?
            }
            Event::Delete(object) => {
                named(object).map(|(name, _)| view.send_modify(|view| view.put(feed, &name, None)))?
            }
        }
    }
}

fn cause(error: watcher::Error) -> anyhow::Error {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => explain(error),
        WatchError(status) => explain(kube::Error::Api(status)),
        other => anyhow!("{other}"),
    }
}
