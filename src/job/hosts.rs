//! `--hosts` and `--rsh`: where a job's other ranks are, when its launcher doesn't tell.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use clap::Args;
use collectors::discovery::{self, FoundJob, Selector};
use collectors::hosts;
use collectors::remote::{Reach, Via};

/// PBS writes a line for each rank.
const MOST_FILE_BYTES: u64 = 64 << 20;

#[derive(Args, Clone, Debug, Default)]
pub struct HostArgs {
    /// The job's hosts: a list such as n[01-04],m7, or a host file [default: ask the launcher]
    #[arg(long, value_name = "LIST|FILE", value_parser = parse_hosts)]
    hosts: Option<Words>,

    /// The remote shell, with its options [default: the launcher's own, or ssh]
    #[arg(long, value_name = "CMD", value_parser = parse_shell)]
    rsh: Option<Words>,
}

/// One value of an option: clap would take a bare `Vec` for several.
#[derive(Clone, Debug)]
struct Words(Vec<String>);

impl HostArgs {
    pub fn hosts(&self) -> Option<&[String]> {
        self.hosts.as_ref().map(|Words(hosts)| &hosts[..])
    }

    pub fn rsh(&self) -> Option<&[String]> {
        self.rsh.as_ref().map(|Words(words)| &words[..])
    }

    /// The way to the rest of a job that shows on this host, if there is any.
    pub fn reach_of(&self, job: &FoundJob) -> Option<Reach> {
        let is_all_here = !job.ranks.is_empty() && job.ranks.len() >= job.size as usize;
        if is_all_here {
            return None;
        }
        let found = discovery::reach_of(job).map(|reach| self.applied_to(reach));
        found.or_else(|| self.reach_for(|| discovery::selector_of(job)))
    }

    /// `None` without `--hosts`.
    pub(super) fn reach_for(&self, selector: impl FnOnce() -> Option<Selector>) -> Option<Reach> {
        self.hosts.as_ref()?;
        Some(self.applied_to(Reach {
            hosts: Vec::new(),
            via: Via::default(),
            selector: selector()?,
        }))
    }

    /// What the user said comes before what was found.
    pub(super) fn applied_to(&self, found: Reach) -> Reach {
        let Self { hosts, rsh } = self.clone();
        Reach {
            hosts: hosts.map_or(found.hosts, |Words(hosts)| hosts),
            via: rsh.map_or(found.via, |Words(words)| Via::Shell(words)),
            selector: found.selector,
        }
    }
}

fn parse_hosts(value: &str) -> anyhow::Result<Words> {
    let path = Path::new(value);
    if !value.contains('/') && !path.is_file() {
        return Ok(Words(hosts::parse_list(value)?));
    }
    let mut bytes = Vec::new();
    (File::open(path)?.take(MOST_FILE_BYTES + 1)).read_to_end(&mut bytes)?;
    anyhow::ensure!(
        bytes.len() as u64 <= MOST_FILE_BYTES,
        "a host file may hold {} MiB at most",
        MOST_FILE_BYTES >> 20
    );
    Ok(Words(hosts::parse_file(&String::from_utf8_lossy(&bytes))?))
}

fn parse_shell(value: &str) -> Result<Words, &'static str> {
    match shlex::split(value) {
        None => Err("a quote is not closed"),
        Some(words) if words.is_empty() => Err("give a command, such as 'ssh -p 2222'"),
        Some(words) => Ok(Words(words)),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn hosts_come_from_a_list_or_a_file() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(b"n1 slots=2\r\nn2 slots=2\r\n").unwrap();
        for value in ["n[1-2]", file.path().to_str().unwrap()] {
            assert_eq!(parse_hosts(value).unwrap().0, ["n1", "n2"]);
        }
        let missing = parse_hosts("./no-such-file").unwrap_err();
        assert!(missing.to_string().contains("No such file"), "{missing}");
    }

    #[test]
    fn each_option_replaces_only_its_own_part() {
        let found = Reach {
            hosts: vec!["n1".into()],
            via: Via::Slurm { job: 8 },
            selector: Selector::Only,
        };
        let args = HostArgs {
            hosts: None,
            rsh: parse_shell("ssh -o 'User ann'").ok(),
        };
        let via = Via::Shell(["ssh", "-o", "User ann"].map(String::from).into());
        assert_eq!(args.applied_to(found.clone()), Reach { via, ..found });
        assert!(parse_shell(" ").is_err() && parse_shell("ssh 'a").is_err());
    }
}
