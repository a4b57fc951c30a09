//! `fleet ui`, in Chromium.

use std::net::TcpStream;

use serde_json::json;

use super::hosts::fleet;
use crate::peers::browser::{Browser, ENTER};
use crate::peers::needs;
use crate::support::client::{Response, exchange};
use crate::support::manifests::butane_motd;
use crate::support::server::start_page;
use crate::support::{assert_has, wait_until};

const MARKUP: &str = "<img/src=x/onerror=alert(1)>";

/// `url` may be on another host than the header says.
pub fn request(method: &str, url: &str, headers: &str) -> Response {
    let url = url::Url::parse(url).unwrap();
    let mut stream = TcpStream::connect(("127.0.0.1", url.port().unwrap())).unwrap();
    let (path, host) = (&url[url::Position::BeforePath..], url.authority());
    exchange(&mut stream, &format!("{method} {path} HTTP/1.1\r\nHost: {host}\r\n{headers}\r\n")).unwrap()
}

#[test]
fn only_its_own_address_opens_the_page() {
    let site = fleet();
    site.run("fleet ui").fails(1, &["--state-dir"]);
    let _server = site.serve("");
    let ((_page, url), (_other, other_url)) = (start_page(&site, ""), start_page(&site, ""));
    let [key, other_key] = [&url, &other_url].map(|url| url.rsplit('/').nth(1).unwrap());
    let page = request("GET", &url.replace("127.0.0.1", "localhost"), "");
    assert_has(&page.text(), &["host/a", "declared"]);
    assert_has(page.header("content-security-policy"), &["default-src 'none'"]);
    for (url, headers) in [
        (url.replace(key, other_key), ""),
        (url.replace(&format!("{key}/"), ""), ""),
        (url.replace("127.0.0.1", "127.0.0.1.example.test"), ""),
        (url.clone(), "Origin: http://example.test\r\n"),
        (url.clone(), "Origin: http://127.0.0.1:1\r\n"),
    ] {
        request("GET", &url, headers).refused(403, "the whole address");
    }
}

#[test]
fn the_page_follows_the_fleet_by_keyboard_and_says_when_it_is_lost() {
    needs!("chromedriver");
    let site = fleet();
    let names =
        |pool: &str, count| Vec::from_iter((1..=count).map(|number| (format!("{pool}-{number:02}"), pool.to_owned())));
    let hosts = [names("canary", 2), names("master", 3), names("worker", 12)].concat();
    let rows: String = hosts.iter().map(|(name, pool)| format!("{name},{pool},x\n")).collect();
    site.write("manifests/hosts.csv", format!("name,pool,ip\n{rows}"));
    let server = site.serve("");
    let ((mut page, url), browser) = (start_page(&site, ""), Browser::start(&site));
    browser.emulate([1200, 880], "light");
    browser.open(&url);
    browser.await_text("#counts", "17 ○ declared");
    browser.tab_to("host/worker-04");

    let pointers = Vec::from_iter(hosts.iter().map(|(name, _)| site.mint(&format!("--host {name}"))));
    for (position, pointer) in pointers.iter().enumerate().take(13) {
        pointer.boot(if position == 8 { "kubelet.service" } else { "" });
    }
    site.run("token revoke --host worker-09").ok();
    pointers[13..15].iter().for_each(|pointer| drop((pointer.fetch(), pointer.overlay())));
    site.write("manifests/pools/canary/motd.bu", butane_motd("inline: private-text"));
    browser.await_text("[id='host/canary-01']", "older render");
    assert_has(&browser.text_of("#counts"), &["12 ✓ up", "1 ✕ failed", "1 ⊘ refused", "1 ↓ fetched"]);
    browser.photograph("fleet");
    browser.press(ENTER);
    browser.await_text("#reason", "kubelet.service; `fleet show NAME --logs`");
    pointers[8].boot(&String::from_iter(url::form_urlencoded::byte_serialize(MARKUP.as_bytes())));
    browser.await_text("#timeline", MARKUP);
    browser.photograph("host");

    browser.open(&url);
    browser.tab_to("q");
    browser.press("Worker-1");
    wait_until("the search", || browser.value_of("document.querySelectorAll('.tile').length") == 3);
    browser.tab_to("choose-state");
    browser.press("f");
    wait_until("the filter", || {
        browser.value_of("[...document.querySelectorAll('.tile')].map(it => it.id)") == json!(["host/worker-10"])
    });

    browser.open(&url);
    browser.tab_to("pool/canary/link");
    browser.press(ENTER);
    browser.await_text("#difference", "changed file /etc/motd");
    assert!(!browser.value_of("document.body.innerHTML").to_string().contains("private-text"));
    browser.photograph("pool");

    site.write("manifests/pools/worker/motd.bu", butane_motd("inlien: x"));
    let light = browser.value_of("getComputedStyle(document.body).backgroundColor");
    browser.emulate([360, 740], "dark");
    for (name, path) in [("pool", "pool?name=canary"), ("host", "host?name=worker-04"), ("fleet", "")] {
        browser.open(&format!("{url}{path}"));
        browser.await_text("#wrong", "did you mean inline?");
        assert_eq!(browser.value_of("document.documentElement.scrollWidth <= innerWidth"), true, "{name}");
        browser.photograph(&format!("{name}-phone"));
    }
    assert_ne!(browser.value_of("getComputedStyle(document.body).backgroundColor"), light);
    assert_eq!((browser.errors(), browser.text_of("#lost")), (json!([]), String::new()));

    server.stop();
    browser.await_text("#wrong", "no server is running");
    page.kill();
    browser.await_text("#lost", "Lost the server");
}
