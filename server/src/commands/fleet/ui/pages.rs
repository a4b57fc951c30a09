//! The HTML, which escapes every value. `live.js` keeps each element with `data-live` current, by the ids of its children.

use std::collections::BTreeMap;

use maud::{DOCTYPE, Markup, html};
use mcs_config::Difference;

use super::Query;
use crate::app::status::{HistoryEntry, Status};
use crate::commands::fleet::arm::{earlier_stops, has_been_up, overwritten};
use crate::fleet::{Detail, Row};
use crate::netboot::ArmingCandidate;
use crate::record::State;

/// A browser lays out only the groups that are in sight. It divides evenly into any number of columns up to six.
const TILES_IN_A_GROUP: usize = 240;
const MOST_TROUBLES_SHOWN: usize = 20;

pub fn link(page: &str, field: &str, value: &str) -> String {
    format!("{page}?{field}={}", String::from_iter(url::form_urlencoded::byte_serialize(value.as_bytes())))
}

/// A word and a sign, so that colour is never needed.
fn badge(state: State) -> Markup {
    let sign = match state {
        State::Up => "✓",
        State::Fetched => "↓",
        State::Installed => "■",
        State::Installing => "▶",
        State::Armed => "!",
        State::Inspecting => "i",
        State::Discovered => "+",
        State::Declared => "○",
        State::Refused => "⊘",
        State::Overdue => "?",
        State::Failed => "✕",
    };
    html! { span.state.(state) { span aria-hidden="true" { (sign) " " } (state) } }
}

pub fn layout(title: &str, status: &Status, failure: Option<&str>, body: &Markup) -> Markup {
    let troubles = troubles(status);
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · machine-config-server" }
                link rel="icon" href="data:,";
                link rel="stylesheet" href="style.css";
                script type="module" src="live.js" {}
            }
            body {
                header { a href="./" { "machine-config-server" } span.quiet { (status.address.as_ref().unwrap_or(&status.source)) } }
                p #lost .alert role="alert" hidden { "Lost the server: " code { "fleet ui" } " does not answer. This page is out of date." }
                div #troubles data-live role="status" {
                    @if let Some(failure) = failure {
                        p #failure .alert { "Lost the server, so this page is out of date: " (failure) }
                    }
                    @if !troubles.is_empty() {
                        ul #wrong .alert aria-label="What is wrong" {
                            @for trouble in troubles.iter().take(MOST_TROUBLES_SHOWN) { li { (trouble) } }
                            @if troubles.len() > MOST_TROUBLES_SHOWN { li { code { "status" } " shows the rest." } }
                        }
                    }
                }
                main { (body) }
            }
        }
    }
}

fn troubles(status: &Status) -> Vec<String> {
    let unable = status.unable_to_serve.iter().map(|why| format!("Not serving: {why}"));
    let stale =
        status.source_stale_seconds.map(|_| "The source cannot be read, so its last configs are served".to_owned());
    let handoff = status.handoff.iter().flat_map(|report| &report.problems);
    let handoff = handoff.map(|problem| format!("The hand-off is blocked: {}", problem.message));
    unable.chain(stale).chain(status.errors.clone()).chain(handoff).chain(status.all_findings()).collect()
}

/// It stays as it is.
pub fn refusal(cause: &str) -> Markup {
    html! { p #cause .alert { (cause) } }
}

pub fn failure(cause: &str) -> Markup {
    html! { div #page data-live { (refusal(cause)) } }
}

pub fn fleet(rows: &[Row], status: &Status, query: &Query) -> Markup {
    let (search, pool, state) = (query.get("q"), query.get("pool"), query.get("state"));
    let words = search.map(|text| text.to_lowercase()).unwrap_or_default();
    let (mut counts, mut pools) = (BTreeMap::<_, usize>::new(), BTreeMap::<_, Vec<_>>::new());
    for row in rows.iter().filter(|row| (pool.is_none() || row.pool.as_ref() == pool) && is_found(row, &words)) {
        *counts.entry(row.state).or_default() += 1;
        if state.is_none_or(|state| *state == row.state.to_string()) {
            pools.entry((row.pool.is_none(), row.pool.as_deref())).or_default().push(row);
        }
    }
    if query.is_empty() {
        status.pools.iter().for_each(|pool| _ = pools.entry((false, Some(&pool.name))).or_default());
    }
    html! {
        h1 { "Fleet" }
        form #filters role="search" {
            label { "Search" input #q type="search" name="q" value=[search] placeholder="Name, address or reason"; }
            label { "Pool" (select("pool", Some("All"), status.pools.iter().map(|pool| pool.name.clone()), pool.map(String::as_str))) }
            label { "State" (select("state", Some("All"), <State as strum::IntoEnumIterator>::iter().map(|choice| choice.to_string()), state.map(String::as_str))) }
            noscript { button { "Filter" } }
        }
        div #page data-live {
            p #counts .counts {
                @for (state, count) in &counts {
                    a id={ "count-" (state) } href=(link("./", "state", &state.to_string())) { b { (count) } " " (badge(*state)) }
                }
            }
            @for ((_, pool), rows) in &pools { (section(*pool, rows, status)) }
            @if pools.is_empty() { p #none .quiet { "No host matches." } }
        }
    }
}

fn is_found(row: &Row, words: &str) -> bool {
    words.split_whitespace().all(|word| {
        let address = row.address.map(|address| address.to_string());
        let texts = [Some(&row.name), address.as_ref(), row.pool.as_ref(), row.reason.as_ref(), row.os.as_ref()];
        texts.into_iter().flatten().any(|text| text.to_lowercase().contains(word))
    })
}

/// `none` is the text of an option that stands for no choice.
fn select(name: &str, none: Option<&str>, options: impl Iterator<Item = String>, chosen: Option<&str>) -> Markup {
    html! {
        select id={ "choose-" (name) } name=(name) {
            @if let Some(none) = none { option value="" { (none) } }
            @for option in options { option selected[chosen == Some(&option)] { (option) } }
        }
    }
}

fn state_of_pool(name: &str, status: &Status) -> Option<String> {
    status.pools.iter().find(|pool| pool.name == name).map(|pool| status.state_of(pool))
}

fn section(pool: Option<&str>, rows: &[&Row], status: &Status) -> Markup {
    let id = format!("pool/{}", pool.unwrap_or_default());
    html! {
        section id=(id) data-live {
            h2 id={ (id) "/title" } {
                @if let Some(pool) = pool {
                    a id={ (id) "/link" } href=(link("pool", "name", pool)) { (pool) }
                } @else { "No pool" }
                span.quiet {
                    (crate::commands::offline::counted(rows.len(), "host"))
                    @if let Some(state) = pool.and_then(|pool| state_of_pool(pool, status)) { " · " (state) }
                }
            }
            @for (number, group) in rows.chunks(TILES_IN_A_GROUP).enumerate() {
                div.tiles id={ (id) "/" (number) } data-live { @for row in group { (tile(row)) } }
            }
        }
    }
}

fn tile(row: &Row) -> Markup {
    html! {
        a.tile.(row.state) id={ "host/" (row.name) } href=(link("host", "name", &row.name)) {
            b { (row.name) }
            (badge(row.state))
            @if let Some(address) = row.address.filter(|address| address.to_string() != row.name) { small { (address) } }
            @if row.outdated { small { "older render" } }
            @if let Some(reason) = &row.reason { small.reason { (reason) } }
        }
    }
}

pub fn host(Detail { row, failed_units, timeline, .. }: &Detail) -> Markup {
    html! {
        h1 { (row.name) }
        div #page data-live {
            p #state { (badge(row.state)) @if let Some(since) = &row.since { " since " (since) } }
            @if let Some(reason) = &row.reason { p #reason .alert { (reason) } }
            dl #facts {
                @if let Some(pool) = &row.pool { dt { "Pool" } dd { a #pool href=(link("pool", "name", pool)) { (pool) } } }
                @if let Some(address) = row.address { dt { "Address" } dd { (address) } }
                @for (label, value) in [("MAC", &row.mac), ("UUID", &row.uuid), ("Serial", &row.serial)] {
                    @if let Some(value) = value { dt { (label) } dd { (value) } }
                }
                @if let Some(os) = &row.os { dt { "System" } dd { (os) } }
                @if let Some(rendered) = &row.rendered {
                    dt { "Booted with" } dd { code { (rendered) } @if row.outdated { ", and it would get another config today" } }
                }
                @if !failed_units.is_empty() { dt { "Failed units" } dd { (failed_units.join(", ")) } }
            }
            @if row.armed || row.awaits_boot {
                form #disarming method="post" action=(link("disarm", "name", &row.name)) { button #disarm { "Disarm" } }
            }
            @if row.declared && !row.armed {
                p #arming { a #arm href=(link("arm", "name", &row.name)) { "Arm for network boot…" } }
            }
            h2 #timeline-title { "Timeline" }
            @if timeline.is_empty() {
                p #empty { "It has not asked for its config. Boot it with " code { "pointer --host " (row.name) } "." }
            }
            ol #timeline .timeline {
                @for step in timeline { li { span.quiet { (step.time) @if let Some(address) = step.address { " from " (address) } } (step.event) } }
            }
        }
    }
}

/// It does not change by itself, and `action` holds a hash of what it shows. It always takes a tick as well as a click, so
/// that a double click on the link to it arms nothing, and no browser may remember that tick.
pub fn confirmation(candidates: &[ArmingCandidate], action: &str) -> Markup {
    let agreement = if candidates.iter().any(|candidate| !candidate.stops.is_empty()) {
        "These hosts will be installed in spite of what stopped them, and will lose what is listed"
    } else if candidates.iter().any(ArmingCandidate::needs_consent) {
        "Hosts that have been up will lose what they hold"
    } else {
        "These hosts may boot from the network, and overwrite what is listed"
    };
    html! {
        h1 { "Arm for network boot" }
        table #disks {
            tr { th { "Host" } th { "Will overwrite" } th { "Has been up" } }
            @for candidate in candidates {
                tr { td { (candidate.name) } td { (overwritten(candidate)) } td { @if candidate.may_have_been_up() { b { (has_been_up(candidate)) } } @else { "no" } } }
            }
        }
        @for line in candidates.iter().flat_map(earlier_stops) { p.alert { (line) } }
        form method="post" action=(action) autocomplete="off" {
            label.agreement { input #sure type="checkbox" autocomplete="off" required; (agreement) }
            button #confirm { "Arm for one hour" }
        }
    }
}

pub fn pool(
    name: &str,
    status: &Status,
    history: &[HistoryEntry],
    compared: Option<([&str; 2], Vec<Difference>)>,
) -> Markup {
    let names = || history.iter().map(|entry| entry.name.clone());
    html! {
        h1 { "Pool " (name) }
        div #page data-live {
            p #state { (state_of_pool(name, status).unwrap_or_default()) " · " a #hosts href=(link("./", "pool", name)) { "its hosts" } }
            form #disarming method="post" action=(link("disarm", "pool", name)) {
                a #arm href=(link("arm", "pool", name)) { "Arm its hosts for network boot…" }
                button #disarm { "Disarm its hosts" }
            }
            h2 #history-title { "History" }
            ol #history .timeline {
                @for entry in history {
                    li {
                        span.quiet {
                            "published " (entry.published)
                            @if let Some(time) = &entry.last_fetched { ", last fetched " (time) }
                        }
                        code { (entry.name) } @if entry.served { " " b { "served" } }
                    }
                }
            }
            @if let Some(([a, b], differences)) = &compared {
                h2 #difference-title { "Difference" }
                form #filters {
                    input type="hidden" name="name" value=(name);
                    label { "From" (select("a", None, names(), Some(a))) }
                    label { "To" (select("b", None, names(), Some(b))) }
                    noscript { button { "Compare" } }
                }
                pre #difference {
                    @for difference in differences { (difference.to_string().trim_end()) "\n" }
                    @if differences.is_empty() { "No differences." }
                }
            }
        }
    }
}
