//! Headless Chromium, driven through the DevTools protocol on its standard input and output.

use serde_json::{Value, json};
use softib_integration::{Running, Sandbox, wait_for, wait_until};

const COMMAND: &str = "exec chromium --headless --disable-gpu --disable-quic --no-first-run --disable-sync \
    --disable-background-networking --disable-component-update --no-proxy-server \
    --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' --window-size=1280,1000 \
    --user-data-dir=profile --remote-debugging-pipe about:blank 3<&0 4>&1 1>&2";

pub struct Browser {
    process: Running,
    session: Value,
    calls: u64,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let process = Sandbox::new().program(["sh", "-c", COMMAND]).spawn();
        let mut browser = Self { process, session: Value::Null, calls: 0 };
        let target = browser.call("Target.createTarget", json!({ "url": url }))["targetId"].take();
        let attach = json!({ "targetId": target, "flatten": true });
        browser.session = browser.call("Target.attachToTarget", attach)["sessionId"].take();
        browser
    }

    pub fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.calls += 1;
        let mut call = json!({ "id": self.calls, "method": method, "params": parameters });
        if !self.session.is_null() {
            call["sessionId"] = self.session.clone();
        }
        self.process.send(&format!("{call}\0"));
        wait_for(method, || {
            assert!(self.process.is_running(), "Chromium has ended: {}", self.process.stderr());
            let output = self.process.stdout();
            let mut messages =
                output.rsplit('\0').filter_map(|it| serde_json::from_str::<Value>(it).ok());
            Some(messages.find(|message| message["id"] == self.calls)?["result"].take())
        })
    }

    pub fn evaluate(&mut self, expression: &str) -> Value {
        let parameters =
            json!({ "expression": expression, "returnByValue": true, "awaitPromise": true });
        self.call("Runtime.evaluate", parameters)["result"]["value"].take()
    }

    pub fn count(&mut self, selector: &str) -> u64 {
        self.evaluate(&format!("document.querySelectorAll({selector:?}).length"))
            .as_u64()
            .unwrap_or(0)
    }

    pub fn wait_for_count(&mut self, selector: &str, count: u64) {
        wait_until(&format!("{count} of {selector}"), || self.count(selector) == count);
    }

    /// Leaves a picture of the page in the target directory, for people to judge.
    pub fn photograph(&mut self, name: &str) {
        let picture = self.call("Page.captureScreenshot", json!({}))["data"].take();
        let sandbox = Sandbox::as_own_user();
        let encoded = sandbox.write("encoded", picture.as_str().unwrap());
        let file = format!("{}/{name}.png", env!("CARGO_TARGET_TMPDIR"));
        sandbox.program(["sh", "-c", "base64 -d $0 >\"$1\"", &encoded, &file]).succeeds();
    }

    pub fn click(&mut self, selector: &str) {
        let click =
            format!("document.querySelector({selector:?}).dispatchEvent(new MouseEvent('click'))");
        assert_eq!(self.evaluate(&click), true, "{selector}");
    }
}
