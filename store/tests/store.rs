//! The store's promises, through its public API.
#![cfg(test)]

use std::fs;
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;

use mcs_store::{
    Error, KEPT_AFTER_FETCH_SECS, KEPT_RENDERS, Publication, Record, Render, Standing, Store, Target, Upload, set_aside,
};

fn worker() -> Target {
    Target::Pool("worker".into())
}

fn serving(name: &str, pinned: bool) -> Publication {
    let render = Render { name: name.into(), config: format!("config of {name}"), additions: "{}".into(), pinned };
    Publication { source: "here".into(), targets: [(worker(), Upload::Render(render))].into(), ..Default::default() }
}

fn record(standing: Standing, address: u32, time: i64) -> Record {
    Record {
        standing,
        address: IpAddr::V4(Ipv4Addr::from(address)),
        first: time,
        last: time,
        count: 1,
        outcome: "served".into(),
        reason: None,
        target: Some(worker()),
        rendered: None,
        spec: None,
        client: None,
        token_id: None,
        host: None,
    }
}

fn history(store: &Store) -> Vec<String> {
    store.ledger().unwrap().history[&worker()].iter().map(|stored| stored.name.clone()).collect()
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
    assert!(store.publish(serving("a", false), 1).unwrap());
    assert!(!store.publish(serving("a", false), 2).unwrap());

    let copy = copy_of(dir.path());
    let later = Store::open(copy.path()).unwrap();
    assert_eq!(later.read(&later.ledger().unwrap().served[&worker()].config).unwrap(), "config of a");
}

#[test]
fn pruning_spares_the_newest_the_pinned_and_the_recently_fetched() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path()).unwrap();
    store.publish(serving("fetched", false), 0).unwrap();
    store.add_records(&[Record { rendered: Some("fetched".into()), ..record(Standing::Token, 1, 0) }]).unwrap();
    store.publish(serving("unseen", false), 0).unwrap();
    let unseen = store.ledger().unwrap().served[&worker()].config.clone();
    let newest: Vec<String> = (0..KEPT_RENDERS).map(|index| format!("r{index}")).collect();
    for name in &newest {
        store.publish(serving(name, false), 1).unwrap();
    }
    assert_eq!(history(&store), [vec!["fetched".to_owned()], newest].concat());
    assert!(store.read(&unseen).is_err());

    store.publish(serving("fetched", true), KEPT_AFTER_FETCH_SECS).unwrap();
    assert_eq!(history(&store)[0], "fetched");
    store.publish(serving("next", false), KEPT_AFTER_FETCH_SECS).unwrap();
    assert_eq!(history(&store)[0], "r1");
}

#[test]
fn strangers_push_out_only_strangers() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path()).unwrap();
    store.add_records(&[record(Standing::Token, 1, 0), record(Standing::Token, 1, 5)]).unwrap();
    let flood: Vec<Record> = (0..5_000).map(|index| record(Standing::Stranger, index, 10 + i64::from(index))).collect();
    store.add_records(&flood).unwrap();

    let records = store.records().unwrap();
    assert_eq!(records[0], Record { first: 0, count: 2, ..record(Standing::Token, 1, 5) });
    assert_eq!(records.last(), flood.last());
    assert!(records.len() <= 1 + Standing::Stranger.quota());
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
    store.publish(serving("a", false), 1).unwrap();
    let copy = copy_of(dir.path());
    store.publish(serving("b", false), 2).unwrap();
    fs::copy(dir.path().join("commits"), copy.path().join("commits")).unwrap();
    assert!(matches!(Store::open(copy.path()), Err(Error::Damaged(_))));
}

#[test]
fn an_archive_carries_everything() {
    let (from, to) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let store = Store::open(from.path()).unwrap();
    store.publish(serving("a", false), 1).unwrap();
    store.add_records(&[Record { rendered: Some("a".into()), ..record(Standing::Token, 1, 3) }]).unwrap();
    store.publish(serving("b", false), 2).unwrap();
    store.set_handoff("done").unwrap();

    let restored = Store::open(to.path()).unwrap();
    restored.import(store.export().unwrap()).unwrap();
    assert_eq!(restored.export().unwrap(), store.export().unwrap());
    assert_eq!(history(&restored), ["a", "b"]);
    assert_eq!(restored.fetched().unwrap()["a"], 3);
    assert_eq!(restored.handoff().unwrap().as_deref(), Some("done"));
}
