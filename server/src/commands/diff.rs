//! `diff`: what differs between two directories, files, stored renders or served configs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use mcs_config::{
    Change, Comparable, Difference, FieldChange, PIN_ANNOTATION, POOL_ANNOTATION, Rendered, Snapshot, Target, Unchanged,
};
use rayon::prelude::*;
use serde::Serialize;

use super::input::{InputFlags, parse_name};
use super::offline;
use super::output::{self, OutputFlag};
use super::served::Config;
use crate::platform::UsageError;
use crate::platform::files::read_argument;
use crate::publish::Render;
use crate::source::directory::{FilesDir, FilesDirFlag, top_of_folders};

#[derive(clap::Args)]
pub struct Args {
    /// A directory; a Butane, Ignition or rendered file; a pool or host, for what it is served now; or a name that `history` lists
    a: String,

    /// The same, to compare it with
    b: String,

    /// Compare only this pool of a directory, with its Hosts if both sides are directories; for a host whose overlay names no pool, its pool
    #[arg(long, value_parser = parse_name)]
    pool: Option<String>,

    /// Add a unified diff of the decoded text, which may be secret
    #[arg(long)]
    contents: bool,

    /// Exit with 1 if there are differences, and with 2 on an error
    #[arg(long)]
    exit_code: bool,

    #[command(flatten)]
    files: FilesDirFlag,

    #[command(flatten)]
    input: InputFlags,

    #[command(flatten)]
    output: OutputFlag,
}

/// What `--exit-code` reports, with nothing more to say.
#[derive(Debug, thiserror::Error)]
#[error("they differ")]
pub struct Differs;

enum Side {
    Many(Box<Snapshot>),
    /// With the pool or host that it is of, if that is known.
    One(Box<Comparable>, Option<Target>),
}

#[derive(Default, Serialize)]
struct Section {
    /// The pool, the overlay or `images`, where directories are compared.
    target: Option<String>,
    only_in: Option<String>,
    differences: Vec<Difference>,
}

impl Section {
    fn of(a: &Comparable, b: &Comparable, args: &Args) -> Self {
        Self { differences: mcs_config::diff(a, b, args.contents), ..Self::default() }
    }
}

pub async fn run(args: Args) -> Result<()> {
    let compared = compare(&args).await;
    let sections = compared
        .map_err(|error| if args.exit_code { error.context(UsageError("cannot compare them")) } else { error })?;
    if sections.is_empty() {
        output::note("no differences");
    }
    let shown = args.output.show(sections.as_slice(), |sections| sections.iter().map(as_text).collect());
    if args.exit_code && !sections.is_empty() { Err(Differs.into()) } else { shown }
}

async fn compare(args: &Args) -> Result<Vec<Section>> {
    let section = |a: &Comparable, b: &Comparable| Section::of(a, b, args);
    let mut sections = Vec::new();
    match (args.side(&args.a).await?, args.side(&args.b).await?) {
        (Side::One(a, _), Side::One(b, _)) => sections.push(section(&a, &b)),
        (Side::One(a, target), Side::Many(b)) => sections.push(section(&a, &args.pick(&b, target, &args.b)?)),
        (Side::Many(a), Side::One(b, target)) => sections.push(section(&args.pick(&a, target, &args.a)?, &b)),
        (Side::Many(a), Side::Many(b)) => sections = compare_directories(args, &a, &b)?,
    }
    sections.retain(|section| section.only_in.is_some() || !section.differences.is_empty());
    Ok(sections)
}

fn compare_directories(args: &Args, old: &Snapshot, new: &Snapshot) -> Result<Vec<Section>> {
    let Unchanged { hosts: unchanged, has_same_pools } = Unchanged::between(old, new);
    // Over another pool, an unchanged overlay may be an error.
    let sides =
        [old.without_hosts(&unchanged), if has_same_pools { new.without_hosts(&unchanged) } else { new.clone() }];
    let (mut a, mut b) = rayon::join(|| offline::targets(&sides[0]), || offline::targets(&sides[1]));
    b.retain(|target, render| target.pool().is_some() || render.is_err() || !unchanged.contains(target.name()));

    let hosts_of = |target: &Target| {
        [old, new].map(|side| side.host(target.name()).filter(|_| target.pool().is_none()).map(|it| &**it))
    };
    let wanted = |target: &&Target| {
        let is_in = |pool: &String| hosts_of(target).iter().flatten().any(|host| host.spec.pool == *pool);
        args.pool.as_ref().is_none_or(|pool| target.pool() == Some(pool) || is_in(pool))
    };
    let targets: BTreeSet<_> = a.keys().chain(b.keys()).filter(wanted).cloned().collect();
    anyhow::ensure!(!targets.is_empty(), "neither side has the pool {}", args.pool.as_deref().unwrap_or_default());
    let with_renders = |target: Target| {
        let take = |side: &mut offline::Targets| side.remove(&target).map(offline::or_report).transpose();
        let (b, a) = (take(&mut b)?, take(&mut a)?);
        Ok((target, a, b))
    };
    let pairs = targets.into_iter().map(with_renders).collect::<Result<Vec<_>>>()?;

    let annotations = [old, new].map(annotations);
    let compare = |(target, a, b): (Target, Option<Render>, Option<Render>)| {
        let only_in = |side: &String| Section { only_in: Some(side.clone()), ..Section::default() };
        let found = match (a, b) {
            (Some(a), Some(b)) => {
                let mut found = match a.name() == b.name() && a.overlay().is_some() {
                    true => Section::default(),
                    false => Section::of(&comparable(&a)?, &comparable(&b)?, args),
                };
                let [old, new] = hosts_of(&target);
                found.differences.splice(..0, mcs_config::diff_hosts(old, new));
                let annotations = annotations.each_ref().map(|side| side.get(&target).cloned());
                found.differences.splice(..0, annotation_difference(&target, annotations));
                found
            }
            (Some(_), None) => only_in(&args.a),
            (None, _) => only_in(&args.b),
        };
        Ok(Section { target: Some(target.to_string()), ..found })
    };
    let differences = offline::or_report(mcs_config::diff_images(old.boot_images(), new.boot_images()))?;
    let images = Section { target: Some("images".to_owned()), differences, ..Section::default() };
    pairs.into_par_iter().map(compare).chain([Ok(images)]).collect()
}

fn as_text(section: &Section) -> String {
    let only_in = section.only_in.as_ref().map(|side| format!(" only in {side}")).unwrap_or_default();
    let head = section.target.iter().map(|target| format!("{target}:{only_in}\n"));
    head.chain(section.differences.iter().map(|difference| format!("{}\n", difference.to_string().trim_end())))
        .collect()
}

fn comparable(render: &Render) -> Result<Comparable> {
    Ok(Comparable::from_rendered(&render.rendered()?))
}

fn one(rendered: &Rendered) -> Side {
    Side::One(
        Box::new(Comparable::from_rendered(rendered)),
        mcs_config::pool_of_render(rendered.name()).map(|pool| Target::Pool(pool.to_owned())),
    )
}

/// The annotation of each target that changes what hosts get, and is in no render.
fn annotations(snapshot: &Snapshot) -> BTreeMap<Target, String> {
    let pins = snapshot.pools().filter_map(|pool| Some((Target::Pool(pool.name.clone()), pool.pin()?.to_owned())));
    pins.chain(offline::pools_of_hosts(snapshot).map(|(host, pool)| (Target::Host(host.to_owned()), pool.to_owned())))
        .collect()
}

fn annotation_difference(target: &Target, [before, after]: [Option<String>; 2]) -> Option<Difference> {
    let field = if target.pool().is_some() { PIN_ANNOTATION } else { POOL_ANNOTATION }.to_owned();
    (before != after).then(|| Difference {
        change: Change::Changed,
        kind: "section",
        name: "annotations".to_owned(),
        fields: vec![FieldChange { field, before, after, patch: None }],
    })
}

impl Args {
    async fn side(&self, text: &str) -> Result<Side> {
        let path = Path::new(text);
        if !path.exists() && mcs_config::is_valid_name(text) {
            return self.stored(text).await.with_context(|| {
                format!("{text} is not a file, a directory, or a pool, host or render of the server's")
            });
        }
        if path.is_dir() {
            return Ok(Side::Many(offline::read_pools(path, &self.files)?.into()));
        }
        let mut bytes = read_argument(path).map_err(|cause| anyhow!("{text}: {cause}"))?;
        if mcs_config::is_butane(text, &bytes) {
            let dirs = [self.files.dir(), top_of_folders(path), path.parent().filter(|dir| dir.is_dir())];
            let mut files =
                FilesDir { path: dirs.into_iter().flatten().next().unwrap_or(Path::new(".")), follows_top_link: true };
            let translation = mcs_config::translate(text, &bytes, &mut files);
            bytes = offline::or_report(translation.output.ok_or(translation.findings))?.to_string().into();
        }
        let mut snapshot = Snapshot::default();
        snapshot.add_file(text, &bytes);
        match Vec::from_iter(snapshot.objects().filter(|object| object.kind == "MachineConfig")).as_slice() {
            _ if snapshot.pools().next().is_some() => Ok(Side::Many(snapshot.clone().into())),
            [config] => Ok(one(&offline::or_report(Rendered::from_object(&config.value))?)),
            [] => Ok(Side::One(Box::new(offline::or_report(Comparable::from_ignition(text, &bytes))?), None)),
            _ => bail!("{text} holds several MachineConfigs and no pool to merge them for"),
        }
    }

    async fn stored(&self, name: &str) -> Result<Side> {
        let input = self.input.open().await?;
        if let Some(rendered) = input.render_named(name).await? {
            return Ok(one(&rendered));
        }
        let served =
            Config::in_service(&input, name, self.pool.as_deref()).await?.context("`status` lists the pools")?;
        Ok(Side::One(Comparable::from_rendered(&served.rendered).into(), Some(served.target)))
    }

    fn pick(&self, snapshot: &Snapshot, likely: Option<Target>, side: &str) -> Result<Comparable> {
        let pools = Vec::from_iter(snapshot.pools().map(|pool| pool.name.as_str()));
        let name = match &likely {
            Some(Target::Host(host)) => Some(host.as_str()),
            likely => self
                .pool
                .as_deref()
                .or(likely.as_ref().map(Target::name))
                .or(pools.first().copied().filter(|_| pools.len() == 1)),
        };
        let config = name.map(|name| Config::in_directory(snapshot, name, self.pool.as_deref())).transpose()?.flatten();
        let missing = || match &likely {
            Some(Target::Host(host)) => format!("{side} has no overlay for {host}"),
            _ => format!("say with --pool which pool of {side} to compare: {}", pools.join(", ")),
        };
        Ok(Comparable::from_rendered(&config.with_context(missing)?.rendered))
    }
}
