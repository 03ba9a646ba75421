//! How each launcher tells a process which rank it is.

use std::collections::HashMap;

use snapshot::{MOST_RANKS, Rank};

pub(super) struct Convention {
    rank: &'static str,
    size: &'static str,
    /// Variables that together tell one job from another.
    job: &'static [&'static str],
    /// How the names of the processes that start ranks begin.
    launchers: &'static [&'static str],
    pub proxy: Option<Proxy>,
    /// Below this size, the variables are no sign of an MPI job.
    least_size: u32,
    pub naming: Naming,
}

/// Whose name for a job holds on all of its hosts.
#[derive(Clone, Copy)]
pub(super) enum Naming {
    None,
    OpenMpi,
    /// Hydra's if one of its proxies started the rank, and otherwise Slurm's.
    Pmi,
    Slurm,
}

/// A process between the launcher and the ranks, whose arguments name the job.
pub(super) struct Proxy {
    pub name: &'static str,
    pub job_options: &'static [&'static str],
}

const HYDRA: Convention = Convention {
    rank: "PMI_RANK",
    size: "PMI_SIZE",
    job: &["PMI_JOBID"],
    launchers: &["mpiexec", "mpirun", "hydra_", "slurmstepd"],
    proxy: Some(Proxy {
        name: "hydra_pmi_proxy",
        job_options: &["--control-port", "--pgid"],
    }),
    least_size: 1,
    naming: Naming::Pmi,
};

/// Where one launcher follows several conventions, the first decides.
pub(super) const CONVENTIONS: [Convention; 5] = [
    // The included runtime.
    Convention {
        rank: "MPIWHY_RANK",
        size: "MPIWHY_SIZE",
        job: &["MPIWHY_JOB"],
        launchers: &["mpiwhy"],
        naming: Naming::None,
        proxy: None,
        least_size: 1,
    },
    // Open MPI 4 and 5.
    Convention {
        rank: "OMPI_COMM_WORLD_RANK",
        size: "OMPI_COMM_WORLD_SIZE",
        job: &["PMIX_NAMESPACE", "OMPI_MCA_orte_hnp_uri"],
        launchers: &["mpiexec", "mpirun", "orte", "prte", "oshrun"],
        naming: Naming::OpenMpi,
        proxy: None,
        least_size: 1,
    },
    // Hydra, and `srun --mpi=pmi2`.
    HYDRA,
    // Hydra with `-pmi-port`, which tells only how many ranks this host has.
    Convention {
        rank: "PMI_ID",
        size: "MPI_LOCALNRANKS",
        job: &["PMI_PORT"],
        ..HYDRA
    },
    // Slurm's `srun`. A batch script has no step size, and a step of one is usually a shell.
    Convention {
        rank: "SLURM_PROCID",
        size: "SLURM_STEP_NUM_TASKS",
        job: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
        launchers: &["slurmstepd"],
        proxy: None,
        least_size: 2,
        naming: Naming::Slurm,
    },
];

/// What an environment says under one convention. It may have been inherited.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Claim {
    pub rank: Rank,
    pub size: u32,
    pub job: Vec<String>,
}

/// A claim, or none, for each of [`CONVENTIONS`].
pub(super) type Claims = [Option<Claim>; CONVENTIONS.len()];

/// Reads the contents of `/proc/PID/environ`, keeping only rank and job variables.
pub(super) fn claims(environment: &[u8]) -> Claims {
    let variables: HashMap<&str, &str> = environment
        .split(|&byte| byte == 0)
        .filter(|entry| {
            let mut names = CONVENTIONS.iter().flat_map(Convention::variables);
            // The first letter rules out most entries cheaply.
            matches!(entry.first(), Some(b'M' | b'O' | b'P' | b'S'))
                && names.any(|name| entry.starts_with(name.as_bytes()))
        })
        .filter_map(|entry| str::from_utf8(entry).ok()?.split_once('='))
        .collect();
    CONVENTIONS.each_ref().map(|rules| rules.claim(&variables))
}

impl Convention {
    fn variables(&self) -> impl Iterator<Item = &&'static str> {
        [&self.rank, &self.size].into_iter().chain(self.job)
    }

    fn claim(&self, variables: &HashMap<&str, &str>) -> Option<Claim> {
        let number = |name| variables.get(name)?.parse::<u32>().ok();
        let rank = number(self.rank)?;
        let size = number(self.size).filter(|&size| size >= self.least_size)?;
        let size = Some(size.max(rank.checked_add(1)?)).filter(|&it| it <= MOST_RANKS)?;
        let job = self.job.iter().filter_map(|name| variables.get(name));
        Some(Claim {
            rank: Rank(rank),
            size,
            job: job.map(ToString::to_string).collect(),
        })
    }

    pub fn is_launcher(&self, name: &str) -> bool {
        self.launchers.iter().any(|start| name.starts_with(start))
    }

    pub fn is_proxy(&self, name: &str) -> bool {
        self.proxy.as_ref().is_some_and(|proxy| proxy.name == name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(environment: &str) -> Vec<(u32, u32, String)> {
        let claims = claims(environment.replace(' ', "\0").as_bytes());
        let parts = |claim: Claim| (claim.rank.0, claim.size, claim.job.join("."));
        claims.into_iter().flatten().map(parts).collect()
    }

    #[test]
    fn each_launcher_is_understood() {
        for environment in [
            "MPIWHY_RANK=2 MPIWHY_SIZE=4 MPIWHY_JOB=8.1",
            "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=4 PMIX_NAMESPACE=8.1",
            "PMI_RANK=2 PMI_SIZE=4 PMI_JOBID=8.1 MPI_LOCALNRANKS=2",
            "PMI_ID=2 MPI_LOCALNRANKS=4 PMI_PORT=8.1",
            "SLURM_PROCID=2 SLURM_STEP_NUM_TASKS=4 SLURM_JOB_ID=8 SLURM_STEP_ID=1",
        ] {
            assert_eq!(found(environment), [(2, 4, "8.1".into())], "{environment}");
        }
    }

    #[test]
    fn slurm_shells_and_nonsense_claim_nothing() {
        for environment in [
            "SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_JOB_ID=8",
            "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 SLURM_JOB_ID=8 SLURM_STEP_ID=0",
            "PMI_RANK=-1 PMI_SIZE=4",
            "PMI_RANK=0 PMI_SIZE=0",
            "PMI_RANK=4294967295 PMI_SIZE=4",
            "PMI_RANK=16777216 PMI_SIZE=4",
            "PMI_RANK=0 PMI_SIZE=16777217",
            "PMI_RANKS=1 PMI_SIZE=4",
            "",
        ] {
            assert_eq!(found(environment), [], "{environment}");
        }
    }
}
