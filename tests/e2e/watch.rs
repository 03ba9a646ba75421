//! The live view.

use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use testkit::*;

/// Keeps the terminal's settings from before and after, and the PID and status of the watch.
const SCRIPT: &str = r#"
    stty -g > before
    sh -c 'echo $$ > pid; exec "$@"' sh "$@"
    status=$?
    stty -g > after
    echo "exited with $status."
    exec sleep 90"#;

/// `mpiwhy watch` in a tmux server of its own.
struct Terminal(TempDir);

impl Terminal {
    fn watch(job: &Job) -> Self {
        let terminal = Self(TempDir::with_prefix("mpiwhy-tmux-").unwrap());
        let session = [
            "new-session",
            "-d",
            "-x",
            "100",
            "-y",
            "30",
            "sh",
            "-c",
            SCRIPT,
            "sh",
        ];
        let watch = [
            mpiwhy_path(),
            "watch",
            "--interval",
            "200ms",
            &job.pid().to_string(),
        ];
        terminal.tmux(&[&session[..], &watch].concat()).success();
        terminal.await_text(&["DEADLOCK", "rank 2", "MPI_Comm_dup", "q quit"]);
        terminal
    }

    fn tmux(&self, arguments: &[&str]) -> Outcome {
        let mut command = limited("tmux");
        command
            .args(["-u", "-f", "/dev/null", "-S"])
            .arg(self.0.path().join("socket"));
        Outcome::of(command.args(arguments).current_dir(&self.0))
    }

    fn press(&self, key: &str) {
        self.tmux(&["send-keys", key]).success();
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.0.path().join(file)).unwrap()
    }

    fn pid(&self) -> i32 {
        self.read("pid").trim().parse().unwrap()
    }

    #[track_caller]
    fn await_text(&self, phrases: &[&str]) {
        wait_for(|| {
            let screen = self.tmux(&["capture-pane", "-p", "-S", "-"]).success();
            match phrases.iter().find(|phrase| !screen.contains(*phrase)) {
                Some(phrase) => Err(format!("no {phrase:?} in\n{screen}")),
                None => Ok(()),
            }
        });
    }

    #[track_caller]
    fn await_restored(&self, status: i32) {
        self.await_text(&[&format!("exited with {status}.")]);
        assert_eq!(self.read("before"), self.read("after"));
        let modes = self.tmux(&["display", "-p", "#{alternate_on} #{cursor_flag}"]);
        assert_eq!(modes.success(), "0 1\n");
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}

fn hung_job() -> Job {
    let job = Mpi::Included.build("comm_dup.c").start(4);
    job.await_deadlock(&[("0-3", "MPI_Comm_dup")]);
    job
}

#[test]
fn the_screen_takes_keys_and_is_given_back_at_every_exit() {
    if !require(which::which("tmux").is_ok(), "tmux") {
        return;
    }
    let job = hung_job();
    let terminal = Terminal::watch(&job);
    terminal.press("3");
    terminal.press("Enter");
    terminal.await_text(&["Rank 3 · PID", "Stack", "comm_dup.c:", "Queues"]);
    terminal.press("q");
    terminal.await_restored(0);
    terminal.await_text(&["DEADLOCK", "solver"]);

    let terminal = Terminal::watch(&job);
    terminal.press("C-c");
    terminal.await_restored(130);

    for signal in [Signal::SIGTERM, Signal::SIGHUP] {
        let terminal = Terminal::watch(&job);
        kill(Pid::from_raw(terminal.pid()), signal).unwrap();
        terminal.await_restored(128 + signal as i32);
    }

    let closed = snapshot::Pid(Terminal::watch(&job).pid());
    wait_until("the watch to end with its terminal", || !is_alive(closed));
    job.assert_unharmed();

    let terminal = Terminal::watch(&job);
    drop(job);
    terminal.await_restored(0);
    terminal.await_text(&["The job has ended."]);
}

#[test]
fn off_a_terminal_each_sample_is_a_line() {
    let job = hung_job();
    let pid = job.pid().to_string();
    let outcome = mpiwhy(&["watch", &pid, "--interval", "200ms", "--count", "3"]);
    assert_eq!(outcome.status, Some(123), "{outcome:?}");
    assert_eq!(outcome.stdout.lines().count(), 3, "{outcome:?}");
    assert!(!outcome.stdout.contains('\x1b'));
    let last = outcome.stdout.lines().last().unwrap();
    assert_mentions(last, &["DEADLOCK", "[CCCC]", "still for >"]);

    let mut shell = limited("sh");
    shell.args([
        "-c",
        r#""$0" watch --interval 0.1 "$1" | head -n 1"#,
        mpiwhy_path(),
        &pid,
    ]);
    assert_mentions(&Outcome::of(&mut shell).success(), &["[CCCC]"]);
    assert_eq!(mpiwhy(&["watch", &pid, "--interval", "0"]).status, Some(2));
    job.assert_unharmed();
}
