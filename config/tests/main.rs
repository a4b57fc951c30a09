//! Tests of the public API, one module for each subject.
#![allow(clippy::unwrap_used, clippy::panic)]

mod boot_images;
mod butane;
mod caching;
mod documents;
mod downgrades;
mod folders;
mod hazards;
mod hosts;
mod inspection;
mod limits;
mod manifests;
mod merging;
mod mistakes;
mod names;
mod overlays;
mod properties;
mod repositories;
mod samples;
mod secrets;
mod selection;
mod sets;
mod spec_2;
mod tables;
mod templates;
mod validation;
