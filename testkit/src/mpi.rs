//! The MPI implementations under test.

use std::env;
use std::path::PathBuf;

use super::{mpiwhy_path, require};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mpi {
    Included,
    /// Debian's.
    OpenMpi4,
    /// conda-forge's.
    OpenMpi5,
    /// Debian's, which uses UCX even within a host.
    Mpich4,
    /// conda-forge's.
    Mpich5,
    /// From PyPI. We have no tables for it.
    Intel,
}

/// Where an MPI's `mpicc` and `mpiexec` are.
enum Source {
    Subcommands,
    /// On the path, with this suffix.
    Debian(&'static str),
    /// In this folder of the tests' cache.
    Cached(&'static str),
}

/// Lets jobs run as root and oversubscribed, and keeps their traffic on this host.
const OPEN_MPI_SETTINGS: &[(&str, &str)] = &[
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
    ("OMPI_MCA_hwloc_base_binding_policy", "none"),
    ("PRTE_MCA_hwloc_default_binding_policy", "none"),
    ("OMPI_MCA_mpi_yield_when_idle", "1"),
    ("OMPI_MCA_pml", "ob1"),
    ("OMPI_MCA_btl", "^openib,ofi,uct,usnic"),
    ("OMPI_MCA_btl_tcp_if_include", "lo"),
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
    ("PRTE_MCA_prte_if_include", "lo"),
    ("OMPI_CC", "gcc"),
    ("OMPI_CXX", "g++"),
    ("OMPI_FC", "gfortran"),
];

const MPICH_SETTINGS: &[(&str, &str)] = &[
    ("MPICH_CC", "gcc"),
    ("MPICH_CXX", "g++"),
    ("MPICH_FC", "gfortran"),
    ("HYDRA_IFACE", "lo"),
    ("UCX_TLS", "self,sm"),
];

impl Mpi {
    fn row(self) -> (Source, &'static [(&'static str, &'static str)]) {
        match self {
            Self::Included => (Source::Subcommands, &[]),
            Self::OpenMpi4 => (Source::Debian("openmpi"), OPEN_MPI_SETTINGS),
            Self::OpenMpi5 => (Source::Cached("openmpi-5"), OPEN_MPI_SETTINGS),
            Self::Mpich4 => (Source::Debian("mpich"), MPICH_SETTINGS),
            Self::Mpich5 => (Source::Cached("mpich-5"), MPICH_SETTINGS),
            Self::Intel => (
                Source::Cached("intel"),
                &[("I_MPI_FABRICS", "shm"), ("I_MPI_PIN", "off")],
            ),
        }
    }

    /// The words that run one of its tools, such as `mpicc` or `mpiexec`.
    pub fn tool(self, name: &str) -> Vec<String> {
        match self.row().0 {
            Source::Subcommands => vec![mpiwhy_path().to_owned(), name.to_owned()],
            Source::Debian(suffix) => vec![format!("/usr/bin/{name}.{suffix}")],
            Source::Cached(folder) => vec![format!("{}/bin/{name}", cached(folder).display())],
        }
    }

    pub fn environment(self) -> Vec<(&'static str, String)> {
        let fixed = self
            .row()
            .1
            .iter()
            .map(|&(name, value)| (name, value.to_owned()));
        let root =
            (self == Self::Intel).then(|| ("I_MPI_ROOT", cached("intel").display().to_string()));
        fixed.chain(root).collect()
    }

    pub fn link_flag(self) -> Option<String> {
        let Source::Cached(folder) = self.row().0 else {
            return None;
        };
        Some(format!("-Wl,-rpath,{}/lib", cached(folder).display()))
    }

    /// Whether it is installed. See [`require`] for what happens if not.
    #[must_use]
    pub fn is_available(self) -> bool {
        let exists = |name| PathBuf::from(&self.tool(name)[0]).exists();
        let what = format!("{self:?}, which scripts/test installs");
        require(exists("mpicc") && exists("mpiexec"), &what)
    }
}

pub fn cached(folder: &str) -> PathBuf {
    let cache = env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty());
    let cache = cache.map_or_else(|| env::home_dir().unwrap().join(".cache"), PathBuf::from);
    cache.join("mpiwhy-tests").join(folder)
}

/// Makes one test of `fn name(mpi: Mpi)` for each MPI listed as `test_name: Variant`.
#[macro_export]
macro_rules! on_mpis {
    ($name:ident, $($(#[$attribute:meta])* $test:ident: $mpi:ident),+) => {
        mod $name {$(
            #[test]
            $(#[$attribute])*
            fn $test() {
                let mpi = $crate::Mpi::$mpi;
                if mpi.is_available() {
                    super::$name(mpi);
                }
            }
        )+}
    };
}

#[macro_export]
macro_rules! on_every_mpi {
    ($name:ident) => {
        $crate::on_mpis!($name, included: Included, open_mpi_4: OpenMpi4, open_mpi_5: OpenMpi5,
            mpich_4: Mpich4, mpich_5: Mpich5);
    };
}

/// Leaves the other two builds to `MPIWHY_TEST_ALL`, as does `on_newer_mpis!`.
#[macro_export]
macro_rules! on_older_mpis {
    ($name:ident) => {
        $crate::on_mpis!($name, included: Included, open_mpi_4: OpenMpi4, mpich_4: Mpich4,
            #[ignore] open_mpi_5: OpenMpi5, #[ignore] mpich_5: Mpich5);
    };
}

#[macro_export]
macro_rules! on_newer_mpis {
    ($name:ident) => {
        $crate::on_mpis!($name, included: Included, open_mpi_5: OpenMpi5, mpich_5: Mpich5,
            #[ignore] open_mpi_4: OpenMpi4, #[ignore] mpich_4: Mpich4);
    };
}

#[macro_export]
macro_rules! on_open_mpi {
    ($name:ident) => {
        $crate::on_mpis!($name, open_mpi_4: OpenMpi4, open_mpi_5: OpenMpi5);
    };
}
