//! The variables that load the recorder into every rank, on this host and on others.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{env, fs};

use collectors::launchers::LAUNCHERS;
use itertools::Itertools;

type Variable = (&'static str, OsString);

/// `check_ins` is the folder that strict mode needs, if that is wanted.
pub(crate) fn variables(recorder: &Path, check_ins: Option<&Path>) -> Vec<Variable> {
    let mut items: Vec<Variable> = vec![
        // After the user's: a profiler then reaches us through `PMPI_`.
        ("LD_PRELOAD", recorder.into()),
        // AddressSanitizer otherwise refuses to start behind any preloaded library.
        ("ASAN_OPTIONS", "verify_asan_link_order=0".into()),
    ];
    items.extend(check_ins.map(|folder| (ledger::CHECK_IN_VARIABLE, folder.into())));
    let mut variables = (items.iter().map(|(name, item)| appended(name, item))).collect_vec();
    if check_ins.is_some() {
        for list in [&mut items, &mut variables] {
            list.push((ledger::STRICT_VARIABLE, "1".into()));
        }
    }
    // Hydra and srun pass on the environment themselves.
    if env::var_os("SLURM_JOB_ID").is_none() && !site_sets_launch_agent() {
        variables.extend(for_daemons(&variables));
    }
    for &name in LAUNCHERS.iter().flat_map(|it| it.export_variables) {
        let list = env::var(name).ok().and_then(|it| exporting(&it, &items));
        variables.extend(list.map(|list| (name, list.into())));
    }
    variables
}

/// A value for `srun --export` that adds our items to `list`, and nothing that the user held back.
/// `None` if it exports everything already.
fn exporting(list: &str, items: &[Variable]) -> Option<String> {
    let mut entries = list.split(',').map(String::from).collect_vec();
    if list.is_empty() || entries.iter().any(|it| it.eq_ignore_ascii_case("ALL")) {
        return None;
    }
    entries.retain(|it| !it.eq_ignore_ascii_case("NONE") && !it.eq_ignore_ascii_case("NIL"));
    for (name, item) in items {
        let item = item.to_str().filter(|it| !it.contains([',', '"', '\'']));
        let given = (entries.iter_mut()).find(|it| it.split('=').next() == Some(name));
        match (given, item) {
            (None, Some(item)) => entries.push(format!("{name}={item}")),
            (None, None) => entries.push(name.to_string()),
            (Some(entry), Some(item)) if entry.contains('=') && !entry.ends_with(item) => {
                *entry += &format!(":{item}");
            }
            (Some(_), _) => {}
        }
    }
    Some(entries.join(","))
}

/// A variable that holds a list, with one more item after the user's own.
fn appended(name: &'static str, item: impl AsRef<OsStr>) -> Variable {
    let mut list = env::var_os(name).unwrap_or_default();
    if !list.is_empty() {
        list.push(":");
    }
    list.push(item);
    (name, list)
}

/// Ranks inherit their daemon's environment. Open MPI's own ways to export a variable (`-x`,
/// `mca_base_env_list` and `--tune`) exclude one another, so any of them could break a job.
fn for_daemons(variables: &[Variable]) -> Vec<Variable> {
    let assignments = assignments(variables);
    let agent = |&(name, daemon): &(&'static str, &str)| {
        let daemon = env::var(name).unwrap_or_else(|_| daemon.to_owned());
        (name, format!("/usr/bin/env {assignments} {daemon}").into())
    };
    let agents = LAUNCHERS.iter().flat_map(|it| it.daemon_variables);
    agents.map(agent).collect()
}

/// Open MPI splits the agent at spaces and may hand it to a shell, so nothing can be quoted.
fn assignments(variables: &[Variable]) -> String {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "/._-+:=@".contains(letter);
    let assignment = |(name, value): &Variable| {
        let value = value.to_str().filter(|it| it.chars().all(is_plain))?;
        Some(format!("{name}={value}"))
    };
    variables.iter().filter_map(assignment).join(" ")
}

/// A variable of ours would override the agent in a file of settings.
fn site_sets_launch_agent() -> bool {
    let mut files = vec![PathBuf::from("/etc/openmpi/openmpi-mca-params.conf")];
    if let Some(home) = env::home_dir() {
        files.extend([".openmpi", ".prte"].map(|it| home.join(it).join("mca-params.conf")));
    }
    if let Ok(prefix) = which::which("mpirun").map(|it| it.with_file_name("..")) {
        let names = ["etc/openmpi-mca-params.conf", "etc/prte-mca-params.conf"];
        files.extend(names.map(|name| prefix.join(name)));
    }
    let sets_it = |line: &str| (line.split('#').take(1)).any(|it| it.contains("launch_agent"));
    let mut texts = files.iter().filter_map(|it| fs::read_to_string(it).ok());
    texts.any(|text| text.lines().any(sets_it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn srun_is_told_to_export_our_variables_and_no_others() {
        let list = |given| exporting(given, &[("LD_PRELOAD", "/r.so".into())]);
        for (given, expected) in [
            ("NONE", "LD_PRELOAD=/r.so"),
            ("EDITOR,A=b", "EDITOR,A=b,LD_PRELOAD=/r.so"),
            ("LD_PRELOAD", "LD_PRELOAD"),
            ("LD_PRELOAD=/a.so,A", "LD_PRELOAD=/a.so:/r.so,A"),
        ] {
            assert_eq!(list(given).as_deref(), Some(expected));
        }
        assert_eq!((list("ALL"), list("all,A=b")), (None, None));
    }

    #[test]
    fn a_value_that_a_shell_would_change_is_not_passed_on() {
        let variables = [
            ("A", "/a.so:/b.so"),
            ("B", "x y"),
            ("C", "$(x)"),
            ("D", "1"),
        ];
        let variables = variables.map(|(name, value)| (name, value.into()));
        assert_eq!(assignments(&variables), "A=/a.so:/b.so D=1");
    }
}
