//! A program with a library of its own, which deadlocks at known lines of both.

use super::user_frames;
use testkit::*;

pub struct Solver {
    pub program: Program,
    pub library: Program,
}

impl Solver {
    pub fn build(mpi: Mpi) -> Self {
        Self::build_with(mpi, "-UEDITED")
    }

    /// The same code at other lines, so that only its debug information tells it apart.
    pub fn edited(mpi: Mpi) -> Self {
        Self::build_with(mpi, "-DEDITED")
    }

    fn build_with(mpi: Mpi, flag: &str) -> Self {
        let flags = ["-g", "-O2", flag, "-shared", "-fPIC", "-Wl,--build-id"];
        let library = mpi.build_with("adverse/halo.c", &flags);
        let flags = ["-g", "-O2", flag, library.path.to_str().unwrap()];
        let program = mpi.build_with("adverse/solver.c", &flags);
        Self { program, library }
    }

    pub fn frames(&self) -> [(&'static str, Option<u32>); 2] {
        [
            ("main", Some(self.program.line_of("1 - rank"))),
            ("exchange_halo", Some(self.library.line_of("MPI_Recv"))),
        ]
    }

    #[track_caller]
    pub fn assert_explained(&self, report: &Report) {
        assert_eq!(report.gaps, []);
        report.assert_culprits("0-1");
        report.assert_at("0-1", &self.library, "MPI_Recv");
        for rank in 0..2 {
            assert_eq!(user_frames(report, rank), self.frames());
            let awaited = report.awaited(rank)[0].envelope().unwrap();
            assert_eq!(awaited.tag, snapshot::Tag::Value(7));
        }
    }
}
