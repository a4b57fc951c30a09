//! Black-box tests of the binary, with real peers.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod peers;
mod support;

mod suites {
    mod assets;
    mod backup;
    mod boot;
    mod cluster;
    mod crowds;
    mod drop_in;
    mod faults;
    mod follow;
    mod handoff;
    mod http;
    mod keys;
    mod limits;
    mod monitoring;
    mod offline;
    mod operate;
    mod placement;
    mod read_only;
    mod tls;
    mod webhook;
}
