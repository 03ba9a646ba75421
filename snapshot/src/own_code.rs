//! Which of the program's frames the user wrote. No verdict depends on it.

use crate::{Frame, Missing, Owner, Rank, RankState, Role, Snapshot};

impl Frame {
    /// Whether the user wrote it, rather than one of the libraries that the program uses.
    pub fn is_own(&self) -> bool {
        self.owner == Owner::User && !self.library
    }

    /// Only Python's frames have a source file but no binary.
    pub fn is_python(&self) -> bool {
        self.module.is_none() && self.file.is_some()
    }
}

impl Snapshot {
    /// Sets [`Frame::library`]. A rank that then shows a line of the user's lacks no source lines.
    pub fn mark_libraries(&mut self, mut is_library: impl FnMut(&Frame) -> bool) {
        for frame in self.frames.iter_mut().filter(|it| it.owner == Owner::User) {
            frame.library = is_library(frame);
        }
        let mut gaps = std::mem::take(&mut self.gaps);
        gaps.retain_mut(|gap| {
            if !matches!(gap.missing, Missing::NoLines { .. }) {
                return true;
            }
            let lacks = |&rank: &Rank| !self.rank(rank).is_some_and(|it| self.shows_own_line(it));
            gap.ranks = gap.ranks.iter().filter(lacks).collect();
            !gap.ranks.is_empty()
        });
        self.gaps = gaps;
    }

    fn shows_own_line(&self, state: &RankState) -> bool {
        let threads = state.threads.iter().filter(|it| it.role != Role::Helper);
        let stacks = threads.filter_map(|it| it.stack);
        let mut frames = stacks.flat_map(|id| self.frames_of(id));
        frames.any(|it| it.is_own() && it.line.is_some())
    }
}
