//! The page in a real browser.

use softib_integration::{DEADLINE, Fabric, wait_until};
use softib_sdk::{Explanation, Location, Request};

use super::Site;
use super::browser::Browser;
use crate::services::activity::{connect, send};

#[test]
#[ignore = "needs Chromium: scripts/test-browser"]
fn traffic_a_cut_link_and_the_failure_that_follows_are_shown() {
    let fabric = Fabric::for_this_process("--link roce");
    let (site, _server) = Site::serve(&fabric);
    let mut browser = Browser::open(&site.url);
    let ends = connect(&fabric);
    browser.wait_for_count("#queue-pairs tr", 2);
    wait_until("traffic", || {
        send(&ends, 4096);
        browser.count("#diagram line.busy") == 2
    });

    browser.click("#links tr:last-child button");
    browser.wait_for_count("#diagram line.down", 1);
    ends[0].queue_pair.post(Request::send(b"lost")).unwrap();
    assert!(ends[0].completions.wait(DEADLINE).unwrap().ok().is_err());
    wait_until("the failing path", || browser.count("#diagram line.marked") > 0);
    browser.wait_for_count("#queue-pairs tr.failed", 1);
    browser.photograph("two-hosts");

    browser.click("#links tr.down button");
    browser.wait_for_count("#diagram line.down", 0);
}

#[test]
#[ignore = "needs Chromium: scripts/test-browser"]
fn the_path_is_marked_though_its_program_ends_at_the_failure() {
    let fabric = Fabric::start("--topology fat-tree:16");
    let (site, _server) = Site::serve(&fabric);
    let mut browser = Browser::open(&site.url);
    let _receiver = fabric.exec("host1", "ib_write_bw -D 3600").spawn();
    fabric.wait_for_listener("18515");
    let sender = fabric.exec("host16", "ib_write_bw -D 3600 host1").spawn();
    wait_until("traffic", || {
        browser.count("#queue-pairs tr") == 2 && browser.count("#diagram line.busy") >= 4
    });
    fabric.softib("fault down link=host1").succeeds();
    sender.fails();
    wait_until("the failing path", || browser.count("#diagram line.marked") > 0);
    browser.photograph("16-hosts");
}

#[test]
#[ignore = "needs Chromium: scripts/test-browser"]
fn markup_in_an_explanation_stays_text() {
    let fabric = Fabric::for_this_process("");
    let markup = "<img src=x><b>bold</b>";
    Location::at(fabric.directory()).logbook().unwrap().record(Explanation::new("markup", markup));
    let (site, _server) = Site::serve(&fabric);
    let mut browser = Browser::open(&site.url);
    browser.wait_for_count("#explanations .error", 1);
    assert_eq!(
        browser.evaluate("document.querySelector('#explanations .error p').textContent"),
        markup
    );
    assert_eq!(browser.count("img"), 0);
}

#[test]
#[ignore = "needs Chromium: scripts/test-browser"]
fn one_host_of_2000_is_found_and_cut_off() {
    let fabric = Fabric::start("--link roce --topology fat-tree:2000");
    let (site, _server) = Site::serve(&fabric);
    let mut browser = Browser::open(&site.url);
    browser.wait_for_count("#diagram rect:not(.switch)", 2000);
    browser.photograph("2000-hosts");
    browser.evaluate("filter.value = 'host19'; filter.dispatchEvent(new Event('input'))");
    browser.wait_for_count("#links tr", 1);
    browser.click("#links button");
    browser.wait_for_count("#diagram line.down", 1);
    browser.wait_for_count("#diagram text", 2);
    browser.photograph("one-of-2000-hosts");
    fabric.exec("host19", "ibv_devinfo").succeeds().prints("PORT_DOWN");
}
