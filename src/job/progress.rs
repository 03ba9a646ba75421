//! Shows on a terminal how many nodes have been reached.

use std::io::{self, IsTerminal, Write};

use collectors::remote::Progress;

const ERASE_LINE: &str = "\r\x1b[K";

/// One line of stderr, rewritten in place and erased when this is dropped.
#[derive(Default)]
pub struct ProgressLine {
    is_shown: bool,
}

impl ProgressLine {
    pub fn show(&mut self, progress: Progress) {
        let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        if io::stderr().is_terminal() && !is_dumb {
            self.is_shown = true;
            let _ = write!(io::stderr(), "{ERASE_LINE}{}", describe(progress));
        }
    }

    /// Replaces the line with one that stays.
    pub fn say(&mut self, words: &str) {
        self.erase();
        let _ = writeln!(io::stderr(), "mpiwhy: {words}");
    }

    fn erase(&mut self) {
        if std::mem::take(&mut self.is_shown) {
            let _ = write!(io::stderr(), "{ERASE_LINE}");
        }
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        self.erase();
    }
}

fn describe(progress: Progress) -> String {
    let nodes = if progress.total == 1 { "node" } else { "nodes" };
    let reached = format!("Reached {} of {} {nodes}", progress.reached, progress.total);
    match progress.failed {
        0 => reached,
        failed => format!("{reached}; {failed} failed"),
    }
}
