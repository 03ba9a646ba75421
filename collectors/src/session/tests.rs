//! Real agents behind a remote shell that is a script, and whose hosts are named for their faults.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use itertools::Itertools;
use snapshot::{GapKind, Pid, Rank};
use tempfile::TempDir;

use super::*;
use crate::discovery::FoundRank;
use crate::remote::{frame, protocol};
use crate::route::Selector;

const AS_AGENT: &str = "MPIWHY_TEST_AGENT";

const REMOTE_SHELL: &str = r#"
folder=$1 host=$2
shift 2
echo $$ >>"$folder/shells"
case $host in
    refusing) echo "Permission denied (publickey)." >&2; exit 255 ;;
    hanging) trap '' TERM; exec sleep 60 ;;
    flooding) exec yes ;;
    echoing) exec cat ;;
    garbling) echo '{mpiwhy:has }{mpiwhy:AAAA}'; exec sleep 60 ;;
    freezing) echo '{mpiwhy:has }'; cat "$folder/hello"; exec sleep 60 ;;
    chatty) echo 'Welcome {to} the machine'; printf 'no line end' ;;
esac
TMPDIR=$folder/tmp exec "$@"
"#;

/// Not a test: the test binary stands in for `mpiwhy agent` when it is started with this name.
#[test]
#[ignore = "the other tests run it"]
fn serve_as_agent() {
    if std::env::var_os(AS_AGENT).is_some() {
        agent::serve().unwrap();
    }
}

struct Site {
    folder: TempDir,
    /// Rank 0 of two, on this host.
    rank: Child,
}

impl Site {
    fn new() -> Self {
        let folder = TempDir::with_prefix("it's a site").unwrap();
        fs::create_dir(folder.path().join("tmp")).unwrap();
        let rank = Command::new("sleep").arg("60").spawn().unwrap();
        Self { folder, rank }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A script that notes where it was run from.
    fn program(&self) -> Program {
        let own = Program::own().unwrap();
        let (build, binary, log) = (&own.build, &own.path, self.path("runs"));
        let log = log.display();
        let script = format!(
            r#"#!/bin/sh
            [ "$2" = --build ] && exec echo {build}
            readlink /proc/self/fd/3 >>"{log}" || echo installed >>"{log}"
            {AS_AGENT}=1 exec "{binary}" --ignored --exact session::tests::serve_as_agent
            "#
        );
        Program {
            path: self.path("mpiwhy").display().to_string(),
            owner: self.folder.path().metadata().unwrap().uid(),
            bytes: script.into_bytes().leak(),
            ..own
        }
    }

    fn install(&self, script: &[u8]) {
        fs::write(self.path("script"), script).unwrap();
        fs::set_permissions(self.path("script"), fs::Permissions::from_mode(0o700)).unwrap();
        // A file that we had open could be busy, in the child that another test has just forked.
        let mut copy = Command::new("cp");
        copy.args([self.path("script"), self.path("mpiwhy")]);
        assert!(copy.status().unwrap().success());
    }

    fn job(&self, size: u32) -> FoundJob {
        FoundJob {
            size,
            ranks: vec![FoundRank {
                rank: Rank(0),
                pid: Pid(self.rank.id() as i32),
            }],
            ..FoundJob::default()
        }
    }

    fn connect(&self, hosts: &[&str], silence: Duration) -> Result<Session, ConnectError> {
        let folder = self.folder.path().to_str().unwrap();
        let options = ["-c", REMOTE_SHELL, "rsh", folder];
        let route = Route {
            hosts: hosts.iter().map(ToString::to_string).collect(),
            via: Via::shell("sh", &options.map(String::from)),
            selector: Selector::Slurm {
                job: u32::MAX,
                step: None,
            },
        };
        let timeouts = Timeouts {
            silence,
            step: Duration::from_millis(300),
            ..Timeouts::default()
        };
        let mut session = Session::new(Some(self.job(2)), Overrides::default());
        session.adopt(Agents::connect(route, self.program(), timeouts, |_| {})?);
        Ok(session)
    }

    fn inspect(&self, hosts: &[&str]) -> Snapshot {
        let mut session = self.connect(hosts, Timeouts::default().silence).unwrap();
        session.inspect(Plan::default()).unwrap()
    }

    fn lines(&self, name: &str) -> Vec<String> {
        let text = fs::read_to_string(self.path(name)).unwrap();
        text.lines().map(String::from).collect()
    }

    fn assert_nothing_is_left(&self) {
        assert_eq!(fs::read_dir(self.path("tmp")).unwrap().count(), 0);
        for pid in self.lines("shells") {
            assert!(!Path::new("/proc").join(&pid).exists(), "{pid} is left");
        }
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let _ = self.rank.kill();
        let _ = self.rank.wait();
    }
}

fn reason_for_rank_1(snapshot: &Snapshot) -> String {
    let gaps = snapshot
        .gaps
        .iter()
        .filter(|gap| gap.kind() == GapKind::Rank);
    let gap = gaps.exactly_one().unwrap();
    assert_eq!(gap.ranks.to_string(), "1");
    gap.reason()
}

#[test]
fn a_job_that_is_all_here_needs_no_agent_and_is_followed_to_its_end() {
    let mut site = Site::new();
    let given = Overrides {
        hosts: Some(vec!["a".into()]),
        via: Some(Via::shell("false", &[])),
    };
    let mut session = Session::new(Some(site.job(1)), given);
    session.connect(|_| panic!("a host was tried")).unwrap();
    assert_eq!(session.look().unwrap().0.ranks.len(), 1);
    let first = session.inspect_next(Plan::default()).unwrap();
    assert_eq!(first.unwrap().ranks.len(), 1);
    assert!(!session.knows_other_hosts());

    site.rank.kill().unwrap();
    site.rank.wait().unwrap();
    assert!(matches!(session.look(), Err(InspectError::Ended)));
    assert!(session.inspect_next(Plan::default()).unwrap().is_none());
}

#[test]
fn the_agent_is_shipped_past_a_banner_and_has_no_name_when_it_runs() {
    let site = Site::new();
    assert!(site.inspect(&["chatty"]).unreachable_hosts.is_empty());
    let runs = site.lines("runs");
    assert!(
        matches!(&runs[..], [run] if run.ends_with(" (deleted)")),
        "{runs:?}"
    );
    site.assert_nothing_is_left();
}

#[test]
fn an_installed_agent_is_used_only_if_it_is_this_build() {
    let site = Site::new();
    site.install(site.program().bytes);
    assert!(site.inspect(&["a"]).unreachable_hosts.is_empty());
    site.install(b"#!/bin/sh\necho 0.0.1\n");
    assert!(site.inspect(&["a"]).unreachable_hosts.is_empty());
    let runs = site.lines("runs");
    assert_eq!(runs[0], "installed");
    assert!(runs[1].ends_with(" (deleted)"), "{runs:?}");
}

#[test]
fn other_names_of_this_host_add_no_rank() {
    let site = Site::new();
    let snapshot = site.inspect(&["a", "b", "a", &hosts::own_name()]);
    let alive = snapshot.ranks.iter().filter(|it| !it.threads.is_empty());
    assert_eq!(alive.count(), 1);
    assert!(snapshot.unreachable_hosts.is_empty());
    assert_eq!(site.lines("shells").len(), 2);
}

#[test]
fn a_host_that_refuses_or_talks_nonsense_becomes_a_gap() {
    let site = Site::new();
    // It lies dead beside rank 0 until it is collected, and is not rank 1.
    let mut dead = Command::new("true").spawn().unwrap();
    for (host, cause) in [
        ("refusing", "Permission denied (publickey)."),
        ("flooding", "made no sense"),
        ("garbling", "made no sense"),
    ] {
        let snapshot = site.inspect(&[host]);
        assert_eq!(snapshot.ranks.len(), 1);
        assert_eq!(snapshot.unreachable_hosts, [host]);
        let reason = reason_for_rank_1(&snapshot);
        assert!(reason.contains(host) && reason.contains(cause), "{reason}");
    }
    dead.wait().unwrap();
    site.assert_nothing_is_left();
}

#[test]
fn silent_hosts_are_given_up_and_named_together() {
    let site = Site::new();
    let hosts = ["hanging", "echoing"];
    let mut session = site.connect(&hosts, Duration::from_millis(300)).unwrap();
    let (look, coverage) = session.look().unwrap();
    for snapshot in [look, session.inspect(Plan::default()).unwrap()] {
        assert_eq!(snapshot.unreachable_hosts, hosts);
        assert!(reason_for_rank_1(&snapshot).starts_with("hosts hanging, echoing gave no"));
    }
    assert!(!coverage.misses_no_call);
    drop(session);
    site.assert_nothing_is_left();
}

#[test]
fn a_host_that_freezes_after_its_greeting_becomes_a_gap() {
    let site = Site::new();
    let hello = protocol::Reply::Hello {
        build: site.program().build,
        id: protocol::AgentId {
            host: "elsewhere".to_owned(),
            pid: 1,
        },
    };
    let mut file = fs::File::create(site.path("hello")).unwrap();
    frame::write(&protocol::Numbered(0, hello), &mut file).unwrap();
    let mut session = (site.connect(&["freezing"], Timeouts::default().silence)).unwrap();
    let watch = Some(Duration::from_millis(10));
    let plan = Plan {
        watch,
        ..Plan::default()
    };
    for snapshot in [session.inspect(plan), session.look().map(|it| it.0)] {
        assert_eq!(
            reason_for_rank_1(&snapshot.unwrap()),
            "host freezing gave no usable answer (it was silent for 300ms)"
        );
    }
    drop(session);
    site.assert_nothing_is_left();
}

#[test]
fn a_name_that_could_be_an_option_or_a_command_is_refused() {
    let site = Site::new();
    for name in ["-v", "a;b", "a b", "a,b", "./hosts", ""] {
        let result = site.connect(&["a", name], Duration::ZERO);
        assert!(matches!(result, Err(ConnectError::NotAHost(it)) if it == name));
    }
    assert!(!site.path("shells").exists());
}

#[test]
fn too_many_hosts_are_refused_before_any_is_called() {
    let site = Site::new();
    let names = (0..1025).map(|number| format!("n{number}")).collect_vec();
    let names = names.iter().map(String::as_str).collect_vec();
    let result = site.connect(&names, Duration::ZERO);
    assert!(matches!(result, Err(ConnectError::TooManyHosts { .. })));
    assert!(!site.path("shells").exists());
}
