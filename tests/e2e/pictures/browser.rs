//! Drives headless Chromium through its DevTools protocol, over pipes rather than a port.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use testkit::{limited, wait_for};

/// Chromium reads commands from descriptor 3 and answers on 4. It can resolve no host.
const START: &str = "exec chromium --headless --remote-debugging-pipe --no-sandbox --disable-gpu \
    --disable-dev-shm-usage --disable-background-networking --disable-component-update \
    --host-resolver-rules='MAP * ~NOTFOUND' --window-size=1400,1000 --user-data-dir=\"$HOME\" \
    3<&0 4>&1 >&2";

pub struct Browser {
    child: Child,
    answers: BufReader<ChildStdout>,
    session: Option<Value>,
    last_id: u64,
    /// All that pages logged or threw, and all that the browser said of them.
    pub console: Vec<Value>,
    /// Every address that was asked for.
    pub requests: Vec<String>,
    _home: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let home = TempDir::with_prefix("mpiwhy-browser-").unwrap();
        let mut command = limited("sh");
        command.args(["-c", START]).stderr(Stdio::null());
        command.envs(["HOME", "TMPDIR"].map(|name| (name, home.path())));
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let mut browser = Self {
            answers: BufReader::new(child.stdout.take().unwrap()),
            child,
            session: None,
            last_id: 0,
            console: Vec::new(),
            requests: Vec::new(),
            _home: home,
        };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let target = json!({"targetId": target["targetId"], "flatten": true});
        browser.session = Some(browser.call("Target.attachToTarget", target)["sessionId"].take());
        for domain in ["Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let mut command = json!({"id": self.last_id, "method": method, "params": params});
        if let Some(session) = &self.session {
            command["sessionId"] = session.clone();
        }
        let commands = self.child.stdin.as_mut().unwrap();
        commands
            .write_all(format!("{command}\0").as_bytes())
            .unwrap();
        loop {
            let mut bytes = Vec::new();
            self.answers.read_until(0, &mut bytes).unwrap();
            assert_eq!(bytes.pop(), Some(0), "Chromium ended during {command}");
            let mut message: Value = serde_json::from_slice(&bytes).unwrap();
            match message["method"].as_str() {
                Some("Runtime.consoleAPICalled" | "Runtime.exceptionThrown" | "Log.entryAdded") => {
                    self.console.push(message);
                }
                Some("Network.requestWillBeSent") => {
                    let url = message["params"]["request"]["url"].as_str().unwrap();
                    self.requests.push(url.into());
                }
                _ if message["id"] == self.last_id => {
                    assert!(message["error"].is_null(), "{command}: {message}");
                    return message["result"].take();
                }
                _ => {}
            }
        }
    }

    pub fn open(&mut self, page: &Path) {
        let url = format!("file://{}", page.display());
        self.call("Page.navigate", json!({"url": url}));
        self.expect(
            "location.href + document.readyState",
            &format!("{url}complete"),
        );
    }

    pub fn evaluate(&mut self, expression: &str) -> Value {
        let params = json!({"expression": expression, "returnByValue": true});
        let mut answer = self.call("Runtime.evaluate", params);
        assert!(
            answer["exceptionDetails"].is_null(),
            "{expression}: {answer}"
        );
        answer["result"]["value"].take()
    }

    /// Waits until the text that an expression gives holds `wanted`, and returns that text.
    #[track_caller]
    fn expect(&mut self, expression: &str, wanted: &str) -> String {
        wait_for(|| {
            let value = self.evaluate(expression);
            assert!(self.console.is_empty(), "{:#?}", self.console);
            let text = value.as_str().filter(|text| text.contains(wanted));
            (text.map(String::from)).ok_or_else(|| format!("no {wanted:?} in {value}"))
        })
    }

    /// Waits until an element visibly says `wanted`, and returns all that it says.
    #[track_caller]
    pub fn await_text(&mut self, selector: &str, wanted: &str) -> String {
        self.expect(
            &format!("document.querySelector({selector:?}).innerText"),
            wanted,
        )
    }

    pub fn count(&mut self, selector: &str) -> u64 {
        let found = self.evaluate(&format!("document.querySelectorAll({selector:?}).length"));
        found.as_u64().unwrap()
    }

    /// Clicks with the mouse, so that whatever covers the element takes the click instead.
    pub fn click(&mut self, selector: &str) {
        let centre = self.evaluate(&format!(
            "{{ const it = document.querySelector({selector:?});
                it.scrollIntoView({{ block: 'center' }});
                const box = it.getBoundingClientRect();
                [box.x + box.width / 2, box.y + box.height / 2] }}"
        ));
        for kind in ["mousePressed", "mouseReleased"] {
            let (x, y) = (&centre[0], &centre[1]);
            let event = json!({"type": kind, "x": x, "y": y, "button": "left", "clickCount": 1});
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    /// Presses a named key, or one that types a character.
    pub fn press(&mut self, key: &str) {
        let (code, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            _ => (0, if key.len() == 1 { key } else { "" }),
        };
        for (kind, text) in [("keyDown", text), ("keyUp", "")] {
            let event =
                json!({"type": kind, "key": key, "text": text, "windowsVirtualKeyCode": code});
            self.call("Input.dispatchKeyEvent", event);
        }
    }

    pub fn prefer(&mut self, scheme: &str) {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.call("Emulation.setEmulatedMedia", features);
    }
}

impl Drop for Browser {
    /// Waiting closes the pipe of commands, at which Chromium exits.
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}
