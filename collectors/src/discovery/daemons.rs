//! What a launcher tells the daemons that it starts on other hosts.

use itertools::Itertools;

use crate::hosts;
use crate::route::Selector;

/// The command line of a remote shell or `srun`, in the words that the daemon will get.
pub(super) struct DaemonCommand(Vec<String>);

impl DaemonCommand {
    /// A launcher may pass the daemon's whole command as one argument, quoted for a shell.
    pub fn new(arguments: &[String]) -> Self {
        let words = arguments.iter().flat_map(|it| it.split_whitespace());
        let unquoted = words.map(|it| it.trim_matches(['"', '\'']));
        Self(unquoted.map(String::from).collect())
    }

    fn value(&self, option: &str) -> Option<&str> {
        let mut pairs = self.0.iter().tuple_windows();
        pairs.find_map(|(name, value)| (name == option).then_some(value.as_str()))
    }

    /// The job that the user launched, as opposed to any that it has spawned.
    pub fn selector(&self) -> Option<Selector> {
        if let Some(address) = self.value("orte_hnp_uri") {
            return open_mpi_4_job(address);
        }
        if let Some(daemons) = self.value("ess_base_nspace") {
            return Some(Selector::OpenMpi {
                namespace: format!("{}@1", daemons.strip_suffix("@0")?),
                launcher: None,
            });
        }
        Some(Selector::Hydra {
            control_port: self.value("--control-port")?.into(),
        })
    }

    pub fn is_intels(&self) -> bool {
        self.value("--upstream-port").is_some()
    }

    /// How many hosts one of Intel MPI's proxies looks after, its own among them.
    pub fn subtree_size(&self) -> Option<usize> {
        Some(self.value("--subtree-size")?.parse::<u32>().ok()? as usize)
    }

    /// How many daemons Open MPI has started, its launcher apart.
    pub fn count(&self) -> Option<usize> {
        let all: usize = self.value("ess_base_num_procs")?.parse().ok()?;
        all.checked_sub(1)
    }

    /// Open MPI 4's other hosts. It leaves the list out when that is long.
    pub fn listed_hosts(&self) -> Option<Vec<String>> {
        let (names, _) = self.value("orte_node_regex")?.rsplit_once('@')?;
        let mut hosts = hosts::parse_list(&as_hostlist(names)?).ok()?;
        // The first is the launcher's own.
        hosts.remove(0);
        Some(hosts)
    }
}

/// The daemons are the job named in the launcher's address, and the ranks are the next.
pub(super) fn open_mpi_4_job(address: &str) -> Option<Selector> {
    let daemons: u32 = address.split('.').next()?.parse().ok()?;
    Some(Selector::OpenMpi {
        namespace: daemons.checked_add(1)?.to_string(),
        launcher: Some(address.into()),
    })
}

/// Turns Open MPI's `n[3:1-2,7]`, whose numbers have three digits, into `n[001-002,007]`.
fn as_hostlist(names: &str) -> Option<String> {
    let mut pieces = names.split('[');
    let mut list = pieces.next()?.to_owned();
    for piece in pieces {
        let (width, rest) = piece.split_once(':')?;
        let width = usize::from(width.parse::<u8>().ok()?);
        let (ranges, rest) = rest.split_once(']')?;
        let pad = |end: &str| format!("{end:0>width$}");
        let padded = |range: &str| range.split('-').map(pad).join("-");
        list += &format!("[{}]{rest}", ranges.split(',').map(padded).format(","));
    }
    Some(list)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command(line: &str) -> DaemonCommand {
        DaemonCommand::new(&line.split('|').map(String::from).collect_vec())
    }

    #[test]
    fn open_mpi_4_names_its_job_and_every_host() {
        let command = command(
            r#"ssh|-x|n1|orted|-mca|ess_base_num_procs|"6"|-mca|orte_node_regex|"head,n[3:9-10,98]-ib,m[1:1],gpu@0(6)"|-mca|orte_hnp_uri|"65536.0;tcp://10.0.0.1:4""#,
        );
        let selector = Selector::OpenMpi {
            namespace: "65537".into(),
            launcher: Some("65536.0;tcp://10.0.0.1:4".into()),
        };
        assert_eq!(command.selector(), Some(selector));
        assert_eq!(command.count(), Some(5));
        let hosts = command.listed_hosts().unwrap();
        assert_eq!(hosts, ["n009-ib", "n010-ib", "n098-ib", "m1", "gpu"]);
    }

    #[test]
    fn open_mpi_5_and_hydra_name_their_jobs() {
        let prted =
            r#"ssh|n1|A=b;export A;/bin/prted --prtemca ess_base_nspace "prterun-head-52@0""#;
        let selector = Selector::OpenMpi {
            namespace: "prterun-head-52@1".into(),
            launcher: None,
        };
        assert_eq!(command(prted).selector(), Some(selector));
        let proxy = r#"srun|-N|2|"/bin/hydra_pmi_proxy"|--control-port|head:35439|--pgid|0"#;
        let selector = Selector::Hydra {
            control_port: "head:35439".into(),
        };
        assert_eq!(command(proxy).selector(), Some(selector));
        assert_eq!(command("sleep|100").selector(), None);
    }
}
