//! The page in a real browser.

use softib_integration::{DEADLINE, Fabric, wait_until};
use softib_sdk::{Explanation, Location, Request};

use super::Site;
use super::browser::Browser;
use crate::services::activity::{connect, send};

#[test]
#[ignore = "needs Debian's chromium"]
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

    browser.click("#links tr.down button");
    browser.wait_for_count("#diagram line.down", 0);
}

#[test]
#[ignore = "needs Debian's chromium"]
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
#[ignore = "needs Debian's chromium"]
fn one_host_of_2000_is_found_and_cut_off() {
    let fabric = Fabric::start("--link roce --topology fat-tree:2000");
    let (site, _server) = Site::serve(&fabric);
    let mut browser = Browser::open(&site.url);
    browser.wait_for_count("#diagram rect:not(.switch)", 2000);
    browser.evaluate("filter.value = 'host1999'; filter.dispatchEvent(new Event('input'))");
    browser.wait_for_count("#links tr", 1);
    browser.click("#links button");
    browser.wait_for_count("#diagram line.down", 1);
    fabric.exec("host1999", "ibv_devinfo").succeeds().prints("PORT_DOWN");
}
