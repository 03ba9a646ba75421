//! `--own-code`: the user says which code is theirs, in place of our guess.

use std::path::{Path, PathBuf};
use std::sync::Once;

use snapshot::{Frame, Snapshot};

use crate::output::tell;

#[derive(Clone, Default, clap::Args)]
pub struct OwnCode {
    /// Take only the sources and binaries under this folder, or of this name, for yours, and the
    /// rest for libraries; may be repeated
    #[arg(long = "own-code", value_name = "PATH")]
    paths: Vec<PathBuf>,
}

impl OwnCode {
    /// Tells whether it has changed anything.
    pub fn apply(&self, snapshot: &mut Snapshot) -> bool {
        if self.paths.is_empty() {
            return false;
        }
        // Debug information keeps the path that the compiler was given, links and all.
        let forms = |it: &PathBuf| [Ok(it.clone()), std::path::absolute(it), it.canonicalize()];
        let own: Vec<_> = self.paths.iter().flat_map(forms).flatten().collect();
        let is_own = |frame: &Frame| own.iter().any(|it| holds(it, frame));
        if !snapshot.frames.is_empty() && !snapshot.frames.iter().any(is_own) {
            static TOLD: Once = Once::new();
            TOLD.call_once(|| {
                tell("mpiwhy: --own-code names no code on any stack, and is ignored")
            });
            return false;
        }
        snapshot.mark_libraries(|frame| !is_own(frame));
        true
    }
}

/// By its source if that is known, or by the name of its binary: `libpetsc` is `libpetsc.so.3` too.
fn holds(own: &Path, frame: &Frame) -> bool {
    let module = frame.module.as_deref().map(Path::new);
    let place = frame.file.as_deref().map(Path::new).or(module);
    place.is_some_and(|path| path.ancestors().any(|it| it.ends_with(own)))
        || module.is_some_and(|it| it.ends_with(own) || it.file_prefix() == Some(own.as_os_str()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_or_a_name_picks_code() {
        let frame = Frame {
            file: Some("/home/ann/petsc/src/vec.c".into()),
            module: Some("/opt/lib/libpetsc.so.3".into()),
            ..Frame::default()
        };
        for own in [
            "/home/ann/petsc/",
            "petsc",
            "petsc/src",
            "vec.c",
            "libpetsc",
        ] {
            assert!(holds(own.as_ref(), &frame), "{own}");
        }
        for own in ["/petsc", "pets", "/home/ann/pet", "/opt"] {
            assert!(!holds(own.as_ref(), &frame), "{own}");
        }
    }
}
