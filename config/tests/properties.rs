//! Properties of any set of MachineConfigs, on seeded random ones that are made to collide.

use std::cell::Cell;

use mcs_config::*;
use mcs_packing::Packer;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::samples::*;

const CASES: u32 = 200;

fn runner() -> TestRunner {
    TestRunner::new(Config {
        cases: CASES,
        rng_seed: RngSeed::Fixed(22623),
        failure_persistence: None,
        ..Config::default()
    })
}

/// A mapping with some of the fields, each with one of its values.
fn some_of(fields: Value) -> impl Strategy<Value = Value> {
    let choices = |(name, values): (&String, &Value)| {
        (Just(name.clone()), proptest::option::of(select(values.as_array().unwrap().clone())))
    };
    let chosen: Vec<_> = fields.as_object().unwrap().iter().map(choices).collect();
    chosen.prop_map(|fields| fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect())
}

/// Some of the named entries.
fn list(
    key: &'static str,
    names: &[&'static str],
    entry: impl Strategy<Value = Value>,
) -> impl Strategy<Value = Value> {
    (subsequence(names.to_vec(), 0..=names.len().min(2)), proptest::collection::vec(entry, 2)).prop_map(
        move |(names, entries)| names.into_iter().zip(entries).map(|(name, entry)| with(entry, &[key], name)).collect(),
    )
}

fn config() -> impl Strategy<Value = Value> {
    let contents =
        select(vec![file("", "a"), gzipped_file("", "b"), json!({"contents": {"source": "https://a.test"}})]);
    let node = || {
        some_of(json!({
            "mode": [0, 384, 493],
            "overwrite": [true, false],
            "user": [{"id": 0}, {"id": 1}, {"id": 2}, {"name": "core"}],
        }))
    };
    let files = (node(), contents, any::<bool>()).prop_map(|(node, file, appends)| {
        let appended = if appends { json!([{"source": "data:,more"}]) } else { json!([]) };
        with(with(node, &["contents"], file["contents"].clone()), &["append"], appended)
    });
    let units = some_of(json!({
        "enabled": [true, false],
        "mask": [true],
        "contents": ["#a\n", "#b 😀\n"],
        "dropins": [[{"name": "a.conf", "contents": "#"}]],
    }));
    let users = some_of(json!({
        "sshAuthorizedKeys": [["k1"], ["k2", "k1"]],
        "uid": [0, 1000],
        "gecos": ["yes", " a\nb"],
        "passwordHash": ["", "x"],
    }));
    let partition = some_of(json!({"sizeMiB": [0, 5], "resize": [true]}));
    let rare = select(vec![
        json!({}),
        json!({}),
        json!({}),
        json!({}),
        json!({"kernelArguments": {"shouldExist": ["a"]}}),
        storage("luks", json!([{"name": "v", "device": "/dev/b", "discard": true}])),
    ]);
    let disks = proptest::option::weighted(0.15, list("label", &["a", "b"], partition));
    let entries = (
        list("path", &["/a", "/b", "/c", "/var/a", "/d/e"], files),
        list("path", &["/d", "/f", "/g", "/h"], node()),
        list("path", &["/l", "/m", "/n", "/o", "/p", "/q", "/r", "/d"], Just(json!({"target": "/t"}))),
        list("name", &["a.service", "b.timer"], units),
        list("name", &["core", "admin"], users),
        list("device", &["/dev/v"], Just(json!({"format": "xfs", "path": "/var"}))),
    );
    (rare, disks, entries).prop_map(
        |(mut config, partitions, (files, directories, links, units, users, filesystems))| {
            for (list, entries) in
                [("files", files), ("directories", directories), ("links", links), ("filesystems", filesystems)]
            {
                config["storage"][list] = entries;
            }
            config["storage"]["disks"] =
                partitions.iter().map(|partitions| json!({"device": "/dev/a", "partitions": partitions})).collect();
            with(with(config, &["systemd", "units"], units), &["passwd", "users"], users)
        },
    )
}

fn machine_configs() -> impl Strategy<Value = Vec<Value>> {
    proptest::collection::vec((select(&Spec::ALL[1..]), config()), 1..4).prop_map(|configs| {
        let named = configs.into_iter().enumerate();
        named.map(|(index, (spec, config))| worker(&format!("{index}-config"), spec.as_str(), config)).collect()
    })
}

fn outcome(objects: &[Value]) -> Result<Rendered, Vec<Finding>> {
    renders(objects).pools.remove("worker").unwrap()
}

#[test]
fn a_merge_result_parses_and_validates_or_is_refused() {
    let refused = Cell::new(0);
    let property = |objects: Vec<Value>| {
        match outcome(&objects) {
            Ok(rendered) => {
                prop_assert!(!check_ignition(&rendered.object()["spec"]["config"]).has_errors());
                let reread = snapshot(&[rendered.object().clone()]).rendered(rendered.name()).unwrap().unwrap();
                prop_assert_eq!(reread.object(), rendered.object());
            }
            Err(errors) => {
                prop_assert!(!errors.is_empty() && errors.iter().all(|error| error.is_error() && error.line.is_some()));
                refused.set(refused.get() + 1);
            }
        }
        Ok(())
    };
    runner().run(&machine_configs(), property).unwrap();
    assert!((10..CASES / 2).contains(&refused.get()), "{refused:?} cases were refused");
}

#[test]
fn a_downgrade_and_an_upgrade_lose_nothing() {
    let reached_2_2 = Cell::new(0);
    let property = |objects: Vec<Value>| {
        let Ok(rendered) = outcome(&objects) else { return Ok(()) };
        let host = compose(&rendered, &Additions::default()).unwrap();
        prop_assert!(host.at(host.native_spec()).is_ok());
        for spec in host.specs() {
            let upgraded = Comparable::from_ignition("served", &host.at(spec).unwrap()).unwrap();
            prop_assert_eq!(diff(&Comparable::from_rendered(&rendered), &upgraded, true), [], "at {}", spec);
            reached_2_2.set(reached_2_2.get() + u32::from(spec == Spec::V2_2));
        }
        Ok(())
    };
    runner().run(&machine_configs(), property).unwrap();
    assert!(reached_2_2.get() > CASES / 5);
}

#[test]
fn the_order_of_files_never_changes_a_name() {
    let two_orders = machine_configs().prop_flat_map(|objects| (Just(objects.clone()), Just(objects).prop_shuffle()));
    let named =
        |objects: &[Value]| outcome(objects).ok().map(|rendered| (rendered.name().to_owned(), rendered.origins()));
    let property = |(objects, shuffled): (Vec<Value>, Vec<Value>)| {
        prop_assert_eq!(named(&objects), named(&shuffled));
        Ok(())
    };
    runner().run(&two_orders, property).unwrap();
}

#[test]
fn a_shrunk_snapshot_renders_and_reports_as_a_whole_one() {
    let outcomes = |snapshot: &Snapshot| {
        let Renders { pools, overlays, findings } = render(snapshot, Purpose::Serve);
        let overlays = overlays.into_values().map(|overlay| overlay.map(|it| it.rendered().unwrap()));
        let described = |rendered: Rendered| (rendered.object().clone(), rendered.origins());
        (Vec::from_iter(pools.into_values().chain(overlays).map(|it| it.map(described))), said(&findings))
    };
    let property = |(of_pool, of_host): (Vec<Value>, Vec<Value>)| {
        let overlay = |config: Value| {
            let name = format!("own-{}", config["metadata"]["name"].as_str().unwrap());
            let own = labelled(object("MachineConfig", &name, config["spec"].clone()), HOST_LABEL, "node");
            annotated(own, POOL_ANNOTATION, "worker")
        };
        let fixed = vec![pool("worker"), files("long", &[file("/etc/long", &"long".repeat(17_000))])];
        let objects = [fixed, of_pool, of_host.into_iter().map(overlay).collect()].concat();
        let mut shrunk = snapshot(&objects);
        shrunk.shrink(&mut Packer::default());
        prop_assert!(shrunk.objects().all(|object| object.value.to_string().len() < 60_000));
        prop_assert!(outcomes(&shrunk) == outcomes(&snapshot(&objects)));
        Ok(())
    };
    TestRunner::new(Config { cases: 40, ..runner().config().clone() })
        .run(&(machine_configs(), machine_configs()), property)
        .unwrap();
}

#[test]
fn each_of_many_pools_renders_as_it_would_alone() {
    let names = Vec::from_iter((0..12).map(|index| format!("pool-{index}")));
    let long = String::from_iter((0..30_000).map(|number| format!("{number}é")));
    let objects = |name: &String| {
        let config = ignition("3.2.0", storage("files", json!([file("/etc/long", &long), file("/etc/name", name)])));
        [pool(name), of_role(name, name, json!({"config": config}))]
    };
    let together = render(&snapshot(&Vec::from_iter(names.iter().flat_map(objects))), Purpose::Serve).pools;
    for name in &names {
        let alone = render(&snapshot(&objects(name)), Purpose::Serve).pools.remove(name).unwrap().unwrap();
        assert!(together[name].as_ref().unwrap().object() == alone.object(), "{name}");
    }
}
