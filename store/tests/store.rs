//! The store's promises, through its public API.
#![cfg(test)]

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs;
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;

use mcs_packing::{PackedText, Packer};
use mcs_store::{
    Authentication, Digest, Error, FetchRecord, KEPT_AFTER_FETCH_SECS, KEPT_RENDERS, Publication, Publishable, Served,
    Source, Store, set_aside,
};

const WORKER: &str = "/config/worker";

/// Those whose names start with `long` are much alike.
fn text_of(name: &str) -> String {
    if name == "huge" {
        return (0..1_500_000).map(|number| format!("é{number}")).collect();
    }
    let lines = (0..if name.starts_with("long") { 5000 } else { 0 }).map(|line: u32| Digest::of(&line.to_string()));
    String::from_iter(lines.map(|digest| format!("é{}", serde_json::json!(digest))))
        + &"All configs begin alike. ".repeat(8)
        + name
}

struct NamedConfig {
    served: Served,
    packed: PackedText,
    was_asked_for: Cell<bool>,
}

impl Publishable for NamedConfig {
    fn served(&self) -> &Served {
        &self.served
    }

    fn values(&self) -> [PackedText; 2] {
        self.was_asked_for.set(true);
        [self.packed.clone(), PackedText::alone("{}")]
    }
}

/// Each path serves the render of that name. Returns the paths whose values the store asked for, if it wrote.
fn publish_all(store: &Store, names: &[(&str, &str)], pinned: bool, now: i64) -> Option<Vec<String>> {
    let mut configs = BTreeMap::new();
    for (path, name) in names {
        let text = text_of(name);
        let mut packer = Packer::default();
        packer.pack(&text_of("the first host"));
        let packed = if path.starts_with("/hosts/") { packer.pack(&text) } else { PackedText::alone(&text) };
        let served = Served { name: (*name).into(), config: Digest::of(&text), additions: Digest::of("{}"), pinned };
        configs.insert(path.to_string(), NamedConfig { served, packed, was_asked_for: false.into() });
    }
    let publication = Publication {
        source: &Source { location: "here".into(), id: Some("1".into()) },
        inputs: &configs.keys().cloned().collect(),
        configs: configs.iter().map(|(path, config)| (path.clone(), config as &dyn Publishable)).collect(),
    };
    let has_written = store.publish(&publication, now).unwrap();
    store.tidy().unwrap();
    configs.retain(|_, config| config.was_asked_for.get());
    has_written.then(|| configs.into_keys().collect())
}

fn publish(store: &Store, name: &str, pinned: bool, now: i64) -> bool {
    publish_all(store, &[(WORKER, name)], pinned, now).is_some()
}

fn record(authentication: Authentication, address: u32, time: i64) -> FetchRecord {
    FetchRecord {
        authentication,
        address: IpAddr::V4(Ipv4Addr::from(address)),
        first: time,
        last: time,
        count: 1,
        outcome: "served".into(),
        reason: None,
        path: Some(WORKER.into()),
        rendered: None,
        spec: None,
        client: None,
        token_id: None,
        host: None,
    }
}

fn history(store: &Store) -> Vec<String> {
    store.history(|path| path == WORKER).unwrap().iter().map(|stored| stored.name.to_string()).collect()
}

/// sled's threads outlive its handle and keep its lock, so a later process is played by a copy.
fn copy_of(store: &Path) -> tempfile::TempDir {
    let copy = tempfile::tempdir().unwrap();
    fs::create_dir(copy.path().join("sled")).unwrap();
    for file in ["format", "commits", "sled/conf", "sled/db"] {
        fs::copy(store.join(file), copy.path().join(file)).unwrap();
    }
    copy
}

#[test]
fn a_publish_is_on_disk_when_it_returns_and_a_repeat_is_no_change() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path()).unwrap();
    assert!(publish(&store, "a", false, 1));
    assert!(!publish(&store, "a", false, 2));

    let copy = copy_of(dir.path());
    let later = Store::open(copy.path()).unwrap();
    assert_eq!(later.read(&later.served().unwrap()[WORKER].config).unwrap(), text_of("a"));
}

#[test]
fn pruning_spares_the_newest_the_pinned_and_the_recently_fetched() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path()).unwrap();
    publish(&store, "fetched", false, 0);
    store.add_records(&[], &[("fetched".into(), 0)].into()).unwrap();
    publish(&store, "unseen", false, 0);
    let unseen = store.served().unwrap()[WORKER].config.clone();
    let newest: Vec<String> = (0..KEPT_RENDERS).map(|index| format!("r{index}")).collect();
    for name in &newest {
        publish(&store, name, false, 1);
    }
    assert_eq!(history(&store), [vec!["fetched".to_owned()], newest].concat());
    assert!(store.read(&unseen).is_err());

    publish(&store, "fetched", true, KEPT_AFTER_FETCH_SECS);
    assert_eq!(history(&store)[0], "fetched");
    publish(&store, "next", false, KEPT_AFTER_FETCH_SECS);
    assert_eq!(history(&store)[0], "r1");
}

#[test]
fn unauthenticated_clients_evict_only_each_others_records() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path()).unwrap();
    store
        .add_records(&[record(Authentication::Token, 1, 0), record(Authentication::Token, 1, 5)], &BTreeMap::new())
        .unwrap();
    let flood: Vec<FetchRecord> =
        (0..5_000).map(|index| record(Authentication::Failed, index, 10 + i64::from(index))).collect();
    store.add_records(&flood, &BTreeMap::new()).unwrap();

    let records = store.records().unwrap();
    assert_eq!(records[0], FetchRecord { first: 0, count: 2, ..record(Authentication::Token, 1, 5) });
    assert_eq!(records.last(), flood.last());
    assert!(records.len() <= 1 + Authentication::Failed.quota());
}

#[test]
fn a_store_in_use_is_neither_opened_nor_set_aside() {
    let dir = tempfile::tempdir().unwrap();
    let _held = Store::open(dir.path()).unwrap();
    assert!(matches!(Store::open(dir.path()), Err(Error::InUse)));
    assert!(matches!(set_aside(dir.path(), "damaged"), Err(Error::InUse)));
}

#[test]
fn a_log_that_lost_its_tail_is_damage() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path()).unwrap();
    publish(&store, "a", false, 1);
    let copy = copy_of(dir.path());
    publish(&store, "b", false, 2);
    fs::copy(dir.path().join("commits"), copy.path().join("commits")).unwrap();
    assert!(matches!(Store::open(copy.path()), Err(Error::Damaged(_))));
}

#[test]
fn an_archive_carries_everything() {
    let (from, to) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let store = Store::open(from.path()).unwrap();
    publish(&store, "a", false, 1);
    store
        .add_records(
            &[FetchRecord { rendered: Some("a".into()), ..record(Authentication::Token, 1, 3) }],
            &[("a".into(), 3)].into(),
        )
        .unwrap();
    publish(&store, "b", false, 2);
    store.set_handoff("done").unwrap();

    let restored = Store::open(to.path()).unwrap();
    restored.import(store.export().unwrap()).unwrap();
    assert_eq!(restored.export().unwrap(), store.export().unwrap());
    assert_eq!(history(&restored), ["a", "b"]);
    assert_eq!(restored.fetched().unwrap()["a"], 3);
    assert_eq!(restored.handoff().unwrap().as_deref(), Some("done"));
}

#[test]
fn a_publish_stores_only_what_changed_and_keeps_what_two_paths_share() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path()).unwrap();
    let asked = |names: &[_], now| publish_all(&store, names, false, now).unwrap();
    assert_eq!(asked(&[("/hosts/a", "same"), ("/hosts/b", "same"), ("/hosts/c", "c")], 0), ["/hosts/a", "/hosts/c"]);
    assert_eq!(asked(&[("/hosts/a", "same"), ("/hosts/b", "same"), ("/hosts/c", "edited")], 0), ["/hosts/c"]);
    assert_eq!(asked(&[("/hosts/b", "same")], KEPT_AFTER_FETCH_SECS), [""; 0]);

    assert_eq!(store.read(&Digest::of(&text_of("same"))).unwrap(), text_of("same"));
    assert!(store.read(&Digest::of(&text_of("edited"))).is_err());
    let copy = copy_of(dir.path());
    assert_eq!(Store::open(copy.path()).unwrap().export().unwrap(), store.export().unwrap());
    assert_eq!((store.history(|_| true).unwrap().len(), store.inputs().unwrap().len()), (1, 1));
}

#[test]
fn long_renders_share_their_pieces_through_a_restart_and_a_backup_until_none_needs_them() {
    let (dir, later) = (tempfile::tempdir().unwrap(), 2 * KEPT_AFTER_FETCH_SECS);
    let size = |store: &Store| serde_json::to_value(store.export().unwrap()).unwrap()["blobs"].to_string().len();
    let has = |store: &Store, name| store.read(&Digest::of(&text_of(name))).is_ok_and(|read| read == text_of(name));
    let store = Store::open(dir.path()).unwrap();
    publish_all(&store, &[("/config/a", "long-a")], false, 0);
    let alone = size(&store);
    publish_all(&store, &[("/config/a", "long-a"), ("/config/b", "long-b")], false, 0);
    assert!(size(&store) < alone * 5 / 4, "{} after {alone}", size(&store));

    let (copy, empty) = (copy_of(dir.path()), tempfile::tempdir().unwrap());
    let [restarted, restored] = [&copy, &empty].map(|dir| Store::open(dir.path()).unwrap());
    restored.import(store.export().unwrap()).unwrap();
    for store in [restarted, restored] {
        assert!(has(&store, "long-a") && has(&store, "long-b"));
        publish_all(&store, &[("/config/b", "long-b")], false, later);
        assert!(!has(&store, "long-a") && has(&store, "long-b"));
        publish(&store, "short", false, later);
        assert!(size(&store) < 300, "{}", size(&store));
    }
}

#[test]
fn a_render_too_large_to_compress_is_whole_after_a_restart() {
    let (dir, text) = (tempfile::tempdir().unwrap(), text_of("huge"));
    let store = Store::open(dir.path()).unwrap();
    publish(&store, "huge", false, 0);
    let copy = copy_of(dir.path());
    assert!(text.len() > 8 << 20 && Store::open(copy.path()).unwrap().read(&Digest::of(&text)).unwrap() == text);
}

#[test]
fn an_overlay_outlasts_the_one_that_it_is_stored_as_a_difference_from() {
    let (dir, later) = (tempfile::tempdir().unwrap(), 2 * KEPT_AFTER_FETCH_SECS);
    let blobs =
        |store: &Store| serde_json::to_value(store.export().unwrap()).unwrap()["blobs"].as_object().unwrap().len();
    let store = Store::open(dir.path()).unwrap();
    publish_all(&store, &[("/hosts/a", "a"), ("/hosts/b", "the first host")], false, 0);
    publish_all(&store, &[("/hosts/a", "a")], false, later);
    drop(store);

    let store = Store::open(dir.path()).unwrap();
    let restored_dir = tempfile::tempdir().unwrap();
    let restored = Store::open(restored_dir.path()).unwrap();
    restored.import(store.export().unwrap()).unwrap();
    for store in [&store, &restored] {
        assert_eq!((store.read(&store.served().unwrap()["/hosts/a"].config).unwrap(), blobs(store)), (text_of("a"), 3));
        publish(store, "pool", false, later);
        assert_eq!(blobs(store), 2);
    }
}
