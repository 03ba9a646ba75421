//! The way to a job's hosts, and the name that the job has on all of them.

use std::fmt;
use std::str::FromStr;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use snapshot::Pid;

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
    },
    IntelMpi {
        /// On its own host.
        launcher: Pid,
        launch: IntelLaunch,
    },
    /// By the values of its launcher's job variables.
    Named(Vec<String>),
    /// The only MPI job of an allocation or of one of its steps. Hosts may disagree here too.
    /// A heterogeneous job goes by the ID of its first component.
    Slurm { job: u32, step: Option<SlurmStep> },
}

/// Tells an Intel MPI job from others whose launchers had the same PID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IntelLaunch {
    /// What its ranks know. Both times count from 1970, by the clock of the launcher's host.
    At { microseconds: u64 },
    /// What its launcher's process shows.
    After { seconds: u64 },
}

impl Selector {
    /// Reads `I_MPI_HYDRA_UUID`, whose bytes begin with the launcher's PID and the time.
    pub(crate) fn of_intel_mpi(uuid: &str) -> Option<Self> {
        let bytes = u128::from_str_radix(&uuid.replace('-', ""), 16).ok()?;
        let fields = bytes.swap_bytes();
        (uuid.len() == 36).then_some(Self::IntelMpi {
            launcher: Pid(fields as i32),
            launch: IntelLaunch::At {
                microseconds: (fields >> 32) as u64,
            },
        })
    }

    /// Whether this names the job whose ranks call it `name`.
    pub(crate) fn covers(&self, name: &Self) -> bool {
        match (self, name) {
            (
                Self::IntelMpi {
                    launcher,
                    launch: IntelLaunch::After { seconds },
                },
                Self::IntelMpi {
                    launcher: theirs,
                    launch: IntelLaunch::At { microseconds },
                },
            ) => launcher == theirs && microseconds / 1_000_000 >= *seconds,
            _ => self == name,
        }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Only => write!(out, "your only job"),
            Self::OpenMpi { namespace, .. } => {
                write!(out, "Open MPI job {}", namespace.escape_debug())
            }
            Self::Hydra { control_port } => {
                write!(out, "the job of mpiexec at {}", control_port.escape_debug())
            }
            Self::IntelMpi { launcher, .. } => write!(out, "the job of mpiexec {launcher}"),
            Self::Named(values) => write!(out, "job {}", values.join(":").escape_debug()),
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
            // `0+1` is a component of the heterogeneous step 0.
            text => match text.split('+').map(str::parse).collect_vec()[..] {
                [Ok(number)] | [Ok(number), Ok(_)] => Ok(Self::Numbered(number)),
                _ => Err("a step is a number, or `batch`".to_owned()),
            },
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
    fn intel_mpis_launcher_covers_only_a_job_that_began_after_it() {
        let job = Selector::of_intel_mpi("9d260000-7c26-e807-8fb4-050000430af0").unwrap();
        let covers = |pid, seconds| {
            let (launcher, launch) = (Pid(pid), IntelLaunch::After { seconds });
            Selector::IntelMpi { launcher, launch }.covers(&job)
        };
        assert!(covers(9885, 1_605_900_000) && job.covers(&job));
        assert!(!covers(9886, 1_605_900_000) && !covers(9885, 1_606_000_000));
        assert_eq!(Selector::of_intel_mpi("8.1"), None);
    }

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
