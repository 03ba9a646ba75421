//! A thread's recent walks of its stack, so that a repeated one needs only to be checked.
//!
//! A walk depends only on where it starts and on the words that it reads. If those are as before,
//! so is its path.

use ledger::PathId;

use crate::arch::Caller;
use crate::pointer::{Pointer, Word};
use crate::state::Map;

const MOST_STARTS: usize = 1024;
/// One wrapper may be called from several lines of one function.
const WALKS_PER_START: usize = 8;

/// Each address that a walk has read, with what was there.
pub type Reads = Vec<(Word, Word)>;

#[derive(Default)]
pub struct Walks(Map<(Word, Word), Vec<(Reads, PathId)>>);

impl Walks {
    #[inline(always)]
    pub fn recall(&self, site: Caller) -> Option<PathId> {
        // The addresses are on this thread's stack, and no deeper than the call.
        let holds = |&(at, word): &(Word, Word)| Pointer(at).word(0) == word;
        let mut walks = self.0.get(&(site.address, site.stack_pointer))?.iter();
        Some(walks.find(|(reads, _)| reads.iter().all(holds))?.1)
    }

    pub fn remember(&mut self, site: Caller, reads: &Reads, path: PathId) {
        if self.0.len() > MOST_STARTS {
            self.0.clear();
        }
        let walks = (self.0.entry((site.address, site.stack_pointer))).or_default();
        if walks.len() < WALKS_PER_START {
            walks.push((reads.clone(), path));
        } else if let Some(last) = walks.last_mut() {
            last.0.clone_from(reads);
            last.1 = path;
            walks.rotate_right(1);
        }
    }
}
