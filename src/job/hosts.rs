//! `--hosts` and `--rsh`: where a job's other ranks are, when its launcher doesn't tell.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use clap::Args;
use collectors::hosts;
use collectors::route::{Overrides, Via};

/// PBS writes a line for each rank.
const MOST_FILE_BYTES: u64 = 64 << 20;

#[derive(Args, Clone, Debug, Default)]
pub struct HostArgs {
    /// The job's hosts: a list such as n[01-04],m7, or a host file [default: ask the launcher]
    #[arg(long, value_name = "LIST|FILE", value_parser = parse_hosts)]
    hosts: Option<Hosts>,

    /// The remote shell, with its options [default: the launcher's own, or ssh]
    #[arg(long, value_name = "CMD", value_parser = parse_shell)]
    rsh: Option<Via>,
}

/// One value of an option: clap would take a `Vec` for several.
type Hosts = Box<[String]>;

impl HostArgs {
    pub fn overrides(&self) -> Overrides {
        Overrides {
            hosts: self.hosts.clone().map(Vec::from),
            via: self.rsh.clone(),
        }
    }
}

fn parse_hosts(value: &str) -> anyhow::Result<Hosts> {
    let path = Path::new(value);
    if !value.contains('/') && !path.is_file() {
        return Ok(hosts::parse_list(value)?.into());
    }
    let mut bytes = Vec::new();
    (File::open(path)?.take(MOST_FILE_BYTES + 1)).read_to_end(&mut bytes)?;
    anyhow::ensure!(
        bytes.len() as u64 <= MOST_FILE_BYTES,
        "a host file may hold {} MiB at most",
        MOST_FILE_BYTES >> 20
    );
    Ok(hosts::parse_file(&String::from_utf8_lossy(&bytes))?.into())
}

fn parse_shell(value: &str) -> Result<Via, &'static str> {
    match &shlex::split(value).ok_or("a quote is not closed")?[..] {
        [] => Err("give a command, such as 'ssh -p 2222'"),
        [program, options @ ..] => Ok(Via::shell(program, options)),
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
            assert_eq!(*parse_hosts(value).unwrap(), ["n1", "n2"]);
        }
        let missing = parse_hosts("./no-such-file").unwrap_err();
        assert!(missing.to_string().contains("No such file"), "{missing}");
    }

    #[test]
    fn a_remote_shell_is_split_as_a_shell_would() {
        let via = Via::shell("ssh", &["-o", "User ann"].map(String::from));
        assert_eq!(parse_shell("ssh -o 'User ann'"), Ok(via));
        assert!(parse_shell(" ").is_err() && parse_shell("ssh 'a").is_err());
    }
}
