//! Compiles fixtures.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::TempDir;

use super::{Job, Launch, Mpi, Outcome, limited};

/// A path under `fixtures/`. An absolute path stays as it is.
pub fn fixture(name: impl AsRef<Path>) -> PathBuf {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("fixtures");
    fixtures.join(name)
}

/// A compiled fixture. Its files last as long as it, or a job launched from it.
#[derive(Clone)]
pub struct Program {
    pub mpi: Mpi,
    pub source: PathBuf,
    pub path: PathBuf,
    _folder: Arc<TempDir>,
}

impl Mpi {
    /// Compiles a C, C++ or Fortran [`fixture`] with `-g -O2`.
    pub fn build(self, name: impl AsRef<Path>) -> Program {
        self.build_with(name, &["-g", "-O2"])
    }

    /// The same, with a version of the library that no table fits.
    pub fn build_without_table(self, name: impl AsRef<Path>) -> Program {
        let disguise = fixture("arguments/unknown_build.c");
        self.build_with(name, &["-g", "-O2", disguise.to_str().unwrap()])
    }

    /// A [`fixture`] that needs no compiler. Launch it behind its interpreter.
    pub fn script(self, name: impl AsRef<Path>) -> Program {
        Program {
            mpi: self,
            source: fixture(&name),
            path: fixture(&name),
            _folder: Arc::new(TempDir::with_prefix("mpiwhy-build-").unwrap()),
        }
    }

    pub fn build_with(self, name: impl AsRef<Path>, flags: &[&str]) -> Program {
        let source = fixture(name);
        let compiler = self.tool(match source.extension().and_then(|it| it.to_str()) {
            Some("c") => "mpicc",
            Some("cpp") => "mpicxx",
            Some("f90") => "mpif90",
            _ => panic!("no compiler for {}", source.display()),
        });
        let folder = TempDir::with_prefix("mpiwhy-build-").unwrap();
        let path = folder.path().join(source.file_stem().unwrap());
        let mut command = limited(&compiler[0]);
        command.args(&compiler[1..]).current_dir(&folder);
        command.arg(&source).arg("-o").arg(&path).arg("-pthread");
        command.args(flags).args(self.link_flag());
        Outcome::of(command.envs(self.environment())).success();
        Program {
            mpi: self,
            source,
            path,
            _folder: Arc::new(folder),
        }
    }
}

impl Program {
    /// Launches it in the usual way. [`Program::launch`] takes options.
    pub fn start(&self, ranks: u32) -> Job {
        self.launch(ranks).start()
    }

    pub fn launch(&self, ranks: u32) -> Launch {
        self.launch_behind(ranks, &[])
    }

    /// Launches each rank as `WRAPPER… PROGRAM`.
    pub fn launch_behind(&self, ranks: u32, wrapper: &[&str]) -> Launch {
        let launch = Launch::of(self.mpi.tool("mpiexec")).using(self);
        let launch = launch.args(["-n", &ranks.to_string()]);
        launch.args(wrapper).args([&self.path])
    }

    /// The number of the only source line that holds `marker`.
    #[track_caller]
    pub fn line_of(&self, marker: &str) -> u32 {
        let text = fs::read_to_string(&self.source).unwrap();
        let lines = (1..).zip(text.lines());
        let found: Vec<_> = lines.filter(|(_, line)| line.contains(marker)).collect();
        assert_eq!(found.len(), 1, "lines with {marker:?}: {found:?}");
        found[0].0
    }
}
