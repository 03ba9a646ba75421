//! The way to a job's hosts, and the name that the job has on all of them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Where a job runs, and how to get there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    /// This host may be among them, and a host may be named more than once.
    pub hosts: Vec<String>,
    pub via: Via,
    pub selector: Selector,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Via {
    Shell(Shell),
    /// A step of this allocation.
    Slurm {
        job: u32,
    },
}

/// A remote shell. A host and a command are added to its options.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shell {
    pub program: String,
    pub options: Vec<String>,
}

impl Via {
    pub fn shell(program: &str, options: &[String]) -> Self {
        let (program, options) = (program.to_owned(), options.to_vec());
        Self::Shell(Shell { program, options })
    }
}

impl Default for Via {
    fn default() -> Self {
        Self::shell("ssh", &[])
    }
}

/// The parts of a route that the user gave. They come before what is found.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    pub hosts: Option<Vec<String>>,
    pub via: Option<Via>,
}

impl Overrides {
    pub fn applied_to(&self, found: Route) -> Route {
        Route {
            hosts: self.hosts.clone().unwrap_or(found.hosts),
            via: self.via.clone().unwrap_or(found.via),
            ..found
        }
    }

    /// A route of their own, if they name the hosts.
    pub fn route(&self, selector: impl FnOnce() -> Option<Selector>) -> Option<Route> {
        Some(Route {
            hosts: self.hosts.clone()?,
            via: self.via.clone().unwrap_or_default(),
            selector: selector()?,
        })
    }
}

/// Which job is meant. Unlike a PID, it means the same on each of the job's hosts.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Selector {
    /// The user's only job. Hosts may disagree on which that is: compare their `selector_of`.
    Only,
    OpenMpi {
        namespace: String,
        /// Open MPI 4 names a job with a 16-bit hash, so its launcher's address counts too.
        launcher: Option<String>,
    },
    Hydra {
        /// Where the proxies reach `mpiexec`, as `HOST:PORT`.
        control_port: String,
        /// Above 0 for what `MPI_Comm_spawn` started.
        group: String,
    },
    /// The only MPI job of an allocation or of one of its steps. Hosts may disagree here too.
    Slurm { job: u32, step: Option<SlurmStep> },
}

impl fmt::Display for Selector {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Only => write!(out, "your only job"),
            Self::OpenMpi { namespace, .. } => {
                write!(out, "Open MPI job {}", namespace.escape_debug())
            }
            Self::Hydra { control_port, .. } => {
                write!(out, "the job of mpiexec at {}", control_port.escape_debug())
            }
            Self::Slurm { job, step: None } => write!(out, "Slurm job {job}"),
            Self::Slurm {
                job,
                step: Some(step),
            } => write!(out, "Slurm step {job}.{step}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SlurmStep {
    /// The script given to `sbatch`.
    Batch,
    /// The shell that `salloc` may start on the first node.
    Interactive,
    /// What came in over ssh, where `pam_slurm_adopt` is in use.
    Extern,
    /// One run of `srun`.
    Numbered(u32),
}

impl FromStr for SlurmStep {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "batch" => Ok(Self::Batch),
            "interactive" => Ok(Self::Interactive),
            "extern" => Ok(Self::Extern),
            number => (number.parse().map(Self::Numbered))
                .map_err(|_| "a step is a number, or `batch`".to_owned()),
        }
    }
}

impl fmt::Display for SlurmStep {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Batch => out.write_str("batch"),
            Self::Interactive => out.write_str("interactive"),
            Self::Extern => out.write_str("extern"),
            Self::Numbered(number) => number.fmt(out),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_override_replaces_only_its_own_part() {
        let found = Route {
            hosts: vec!["n1".into()],
            via: Via::Slurm { job: 8 },
            selector: Selector::Only,
        };
        let via = Via::default();
        let given = Overrides {
            hosts: None,
            via: Some(via.clone()),
        };
        assert_eq!(given.applied_to(found.clone()), Route { via, ..found });
        assert_eq!(given.route(|| Some(Selector::Only)), None);
    }
}
