//! Applying one translated directory over another, an object at a time.

use std::collections::BTreeMap;

use mcs_config::*;
use serde_json::Value;

use crate::samples::*;

fn translated(files: &[(&str, &str)]) -> Vec<Value> {
    let contents = Vec::from_iter(files.iter().map(|(path, text)| {
        (
            *path,
            fcos(&format!(
                "storage: {{files: [{{path: /etc/{}, contents: {{inline: {text}}}}}]}}",
                path.replace('/', "-")
            )),
        )
    }));
    let files = Vec::from_iter(contents.iter().map(|(path, text)| (*path, text.as_str())));
    let mut objects = cluster_objects(&Files(&files).snapshot(), &Files(&files).renders());
    mark_as_set(&mut objects);
    objects
}

/// The name of each render that is not held.
fn published(objects: &[Value]) -> Vec<String> {
    let latest =
        BTreeMap::from_iter(objects.iter().map(|object| (object["metadata"]["name"].to_string(), object.clone())));
    let renders = render(&snapshot(&Vec::from_iter(latest.into_values())), Purpose::Serve);
    let overlays = renders.overlays.into_values().flatten().map(|overlay| overlay.rendered().unwrap());
    renders.pools.into_values().flatten().chain(overlays).map(|rendered| rendered.name().to_owned()).collect()
}

#[test]
fn in_any_order_nothing_new_is_rendered_before_the_last_object_and_deleted_files_then_stop_counting() {
    let old =
        translated(&[("common/a.bu", "1"), ("pools/p/gone.bu", "1"), ("pools/q/b.bu", "1"), ("hosts/h/gone.bu", "1")]);
    let mut new =
        translated(&[("common/a.bu", "2"), ("pools/p/new.bu", "2"), ("pools/q/b.bu", "2"), ("hosts/h/new.bu", "2")]);
    assert_eq!((published(&old).len(), published(&new).len()), (3, 3));
    for _ in 0..new.len() {
        new.rotate_left(1);
        for applied in 0..new.len() {
            let halfway = published(&[&old, &new[..applied]].concat());
            assert!(halfway.iter().all(|name| published(&old).contains(name)), "after {applied}: {halfway:?}");
        }
        assert_eq!(published(&[&old[..], &new].concat()), published(&new));
    }
}

#[test]
fn a_pool_that_waits_says_why_and_a_filter_does_not_break_a_set() {
    let set = translated(&[("pools/p/a.bu", "1"), ("hosts/h/a.bu", "1")]);
    let waiting = render(&snapshot(&set[..2]), Purpose::Serve);
    assert_says(said(waiting.pools["p"].as_ref().unwrap_err()), &["only 2 of the 3 objects", "[partial-set]"]);
    let overlays_alone = snapshot(&set).filter(|object| object.overlay_host().is_some());
    assert!(render(&overlays_alone, Purpose::Serve).overlays["h"].is_ok());
}

/// A directory with two pools, whose every value comes from this.
#[derive(Clone)]
struct Fleet {
    template: u32,
    pool_file: u32,
    /// By name: the pool and the cell.
    rows: BTreeMap<char, (char, u32)>,
}

impl Fleet {
    fn edited(&self, random: &mut fastrand::Rng) -> Self {
        let mut next = self.clone();
        for _ in 0..random.usize(1..4) {
            let name = random.char('a'..='e');
            match random.u8(..5) {
                0 => next.template = random.u32(..),
                1 => next.pool_file = random.u32(..),
                2 if next.rows.len() > 1 => drop(next.rows.remove(&name)),
                _ => drop(next.rows.insert(name, (random.char('p'..='q'), random.u32(..)))),
            }
        }
        next
    }

    fn translated(&self) -> Vec<Value> {
        let mut table = String::from("name,pool,cell\n");
        for (name, (pool, cell)) in &self.rows {
            table += &format!("{name},{pool},{cell}\n");
        }
        let file = |path: &str, text: String| {
            fcos(&format!("storage: {{files: [{{path: {path}, contents: {{inline: '{text}'}}}}]}}"))
        };
        let template = file("/etc/own", format!("{} {{{{ cell }}}}", self.template));
        let pool_file = file("/etc/pool", self.pool_file.to_string());
        let files = [
            ("hosts.csv", &*table),
            ("common/a.host.bu", &template),
            ("pools/p/a.bu", &pool_file),
            ("pools/q/a.bu", &pool_file),
        ];
        let mut objects = cluster_objects(&Files(&files).snapshot(), &Files(&files).renders());
        mark_as_set(&mut objects);
        objects
    }
}

#[test]
fn rows_and_files_that_are_edited_together_are_never_served_apart_in_any_order() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut fleet = Fleet { template: 0, pool_file: 0, rows: BTreeMap::from([('a', ('p', 0)), ('b', ('q', 1))]) };
        for _ in 0..5 {
            let old = fleet.translated();
            fleet = fleet.edited(&mut random);
            let mut new = fleet.translated();
            random.shuffle(&mut new);
            let served_before = published(&old);
            let served_after = published(&new);
            assert_eq!(served_after.len(), 2 + fleet.rows.len());

            // A Host that the cluster has never had is not waited for.
            let is_awaited = |object: &Value| {
                let earlier = old.iter().find(|earlier| earlier["metadata"]["name"] == object["metadata"]["name"]);
                earlier.is_some_and(|earlier| earlier != object)
            };
            for applied in 0..=new.len() {
                let served = published(&[&old, &new[..applied]].concat());
                let is_all_old = served.iter().all(|name| served_before.contains(name));
                let is_all_new = served.iter().all(|name| served_after.contains(name));
                let is_complete = !new[applied..].iter().any(is_awaited);
                assert!(is_all_old || (is_all_new && is_complete), "seed {seed}, after {applied}");
            }
            assert_eq!(published(&[&old[..], &new].concat()), served_after, "seed {seed}");
        }
    }
}

#[test]
fn an_edit_rewrites_no_other_host_and_an_edit_of_a_row_no_machine_config() {
    let fleet = Fleet { template: 0, pool_file: 0, rows: BTreeMap::from([('a', ('p', 0)), ('b', ('q', 1))]) };
    let rewritten = |edited: Fleet| {
        let old = fleet.translated();
        let changed = edited.translated().into_iter().filter(|object| !old.contains(object));
        Vec::from_iter(changed.map(|object| object["kind"].as_str().unwrap().to_owned()))
    };
    let rows = BTreeMap::from([('a', ('p', 7)), ('b', ('q', 1))]);
    assert_eq!(rewritten(Fleet { rows, ..fleet.clone() }), ["MachineConfigPool", "MachineConfigPool", "Host"]);
    assert!(!rewritten(Fleet { template: 1, ..fleet.clone() }).contains(&"Host".to_owned()));
}

#[test]
fn a_host_that_was_deleted_or_made_by_hand_holds_nothing() {
    let fleet = Fleet { template: 0, pool_file: 0, rows: BTreeMap::from([('a', ('p', 0)), ('b', ('q', 1))]) };
    let mut objects = fleet.translated();
    let position = objects.iter().position(|object| object["metadata"]["name"] == "a").unwrap();
    let mut by_hand = as_manifest(&objects.remove(position));
    assert_eq!(published(&objects).len(), 3);
    by_hand["metadata"]["name"] = "own".into();
    objects.push(by_hand);
    assert_eq!(published(&objects).len(), 4);
}

#[test]
fn only_what_an_earlier_set_of_the_same_directory_left_is_pruned() {
    let name = |object: &Value| {
        format!("{} {}", object["kind"].as_str().unwrap(), object["metadata"]["name"].as_str().unwrap())
    };
    let both =
        Fleet { template: 0, pool_file: 0, rows: BTreeMap::from([('a', ('p', 0)), ('b', ('q', 1))]) }.translated();
    let own = Fleet { template: 1, pool_file: 0, rows: BTreeMap::from([('a', ('p', 0))]) }.translated();
    let removed_row = both.iter().find(|object| name(object) == "Host b").unwrap().clone();
    let mut other_row = removed_row.clone();
    other_row["spec"]["pool"] = "other".into();
    let other_directory = translated(&[("pools/other/a.bu", "1")]);
    let deleted_pool = translated(&[("pools/other/a.bu", "1"), ("pools/p/gone.bu", "1")]);
    let handed_off = |mut object: Value| {
        mark_for_pruning(&mut object);
        object
    };
    let plain_file = handed_off(files("50-plain", &[]));

    for (case, beside, expected, other_sets) in [
        ("nothing", vec![], vec![], 0),
        ("a removed row", vec![removed_row.clone()], vec!["b"], 0),
        ("objects made by hand", vec![as_manifest(&removed_row), files("50-own", &[]), pool("own")], vec![], 0),
        ("another directory", [&other_directory[..], &[other_row.clone()]].concat(), vec![], 1),
        ("a deleted pool with its Host", vec![deleted_pool[0].clone(), other_row], vec!["b", "other"], 0),
        ("a file of a hand-off that this directory replaced", vec![plain_file.clone()], vec!["50-plain"], 0),
        ("a hand-off that is still served", vec![plain_file, handed_off(pool("worker"))], vec![], 1),
    ] {
        let leftovers = Leftovers::find(&snapshot(&[&own[..], &beside].concat()), own.clone()).unwrap();
        let names = Vec::from_iter(leftovers.objects.iter().map(|object| object.name.as_str()));
        assert_eq!((names, leftovers.other_sets.len()), (expected, other_sets), "{case}");
    }
    for missing in 0..own.len() {
        let mut applied = own.clone();
        let absent = applied.remove(missing);
        let refusal = Leftovers::find(&snapshot(&applied), own.clone()).unwrap_err();
        assert_eq!(format!("{} {}", refusal.kind, refusal.name), name(&absent));
    }
    assert!(Leftovers::find(&snapshot(&both), own).is_err());
}
