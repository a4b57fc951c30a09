//! Lists a kind that a fleet has thousands of. Each object is read while the rest arrive, so the list's text is never held.

use std::io::{self, BufReader};
use std::marker::PhantomData;
use std::sync::Arc;

use anyhow::Result;
use kube::api::{ListParams, Request};
use serde::{Deserialize, Deserializer};
use tokio_util::compat::FuturesAsyncReadCompatExt;
use tokio_util::io::SyncIoBridge;

use super::api::{ApiObject, NOT_FOUND, Objects};
use super::watch::{Kept, Watched, entry};

const BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Freshness {
    Latest,
    /// A cached list is for showing. It may lag, and is several times as quick where the API server would otherwise ask
    /// etcd for it all.
    Cached,
}

#[derive(Deserialize)]
struct List<Item> {
    items: Option<Vec<Item>>,
}

/// An object of the kind `K`, which is reduced to a `T` as soon as it has been read.
struct ListItem<K, T> {
    entry: (String, Arc<T>),
    kind: PhantomData<K>,
}

impl<'de, K: ApiObject, T: Kept<K>> Deserialize<'de> for ListItem<K, T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let object = K::deserialize(deserializer)?;
        Ok(Self { entry: entry(object, None), kind: PhantomData })
    }
}

impl<K: ApiObject> Objects<K> {
    /// A kind that the cluster does not know has no objects.
    pub async fn list_large<T: Kept<K> + Send + Sync + 'static>(&self, freshness: Freshness) -> Result<Watched<T>> {
        let options = ListParams::default();
        let options = if freshness == Freshness::Cached { options.match_any() } else { options };
        let listing = async {
            let request = Request::new(self.api.resource_url()).list(&options).map_err(kube::Error::BuildRequest)?;
            let body = SyncIoBridge::new(Box::pin(self.cluster.client.request_stream(request).await?.compat()));
            let read =
                || serde_json::from_reader::<_, List<ListItem<K, T>>>(BufReader::with_capacity(BUFFER_BYTES, body));
            match tokio::task::spawn_blocking(read).await {
                Ok(Err(error)) if error.is_io() => Err(kube::Error::ReadEvents(error.into())),
                Ok(list) => list.map_err(kube::Error::SerdeError),
                Err(error) => Err(kube::Error::ReadEvents(io::Error::from(error))),
            }
        };
        let list = self.call("list", "objects", &[NOT_FOUND], listing).await?;
        let items = list.and_then(|list| list.items).unwrap_or_default();
        Ok(items.into_iter().map(|item| item.entry).collect())
    }
}
