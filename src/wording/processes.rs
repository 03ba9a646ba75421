//! Says which process is which, where the numbers in a snapshot are not ranks.

use super::names::Names;
use super::shapes::List;
use crate::escape::escape;

const PROCESSES: usize = 40;

impl Names<'_> {
    /// What one number stands for, and what several do.
    pub(super) fn nouns(self) -> [&'static str; 2] {
        match self.snapshot.is_process_tree() {
            true => ["process", "processes"],
            false => ["rank", "ranks"],
        }
    }

    /// `4 ranks`
    pub(super) fn size(self) -> String {
        let ([one, several], size) = (self.nouns(), self.snapshot.job.size);
        format!("{size} {}", if size == 1 { one } else { several })
    }

    /// `[1] PID 78  sleep 100`, for each process of a tree. Empty for a job.
    pub fn processes(self) -> List {
        let snapshot = self.snapshot;
        let listed = if snapshot.is_process_tree() {
            &snapshot.ranks[..]
        } else {
            &[]
        };
        let lines = listed.iter().map(|state| {
            let mut programs = snapshot.context.programs.iter();
            let program = programs.find(|it| it.ranks.contains(state.rank));
            let command = program.map_or(String::new(), |it| self.command(&it.command));
            escape(&format!("[{}] PID {}  {command}", state.rank, state.pid))
        });
        List::new(lines, self.limit(PROCESSES), "")
    }
}
