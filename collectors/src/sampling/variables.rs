//! Makes sure that variables are read as they were while the job was held.
//!
//! Finding them takes DWARF, which is too slow to consult during a hold. So a first sample shows
//! which pages they are on, and if it did not copy them all, a second one does.

use std::cell::RefCell;
use std::collections::BTreeSet;

use snapshot::Owner;

use super::rank_process::RankProcess;
use super::sample::Outcome;
use crate::arch::PAGE;
use crate::memory::{Address, Memory, Unreadable};
use crate::variables::VariableReader;

/// Bounds what variables add to the hold: 1 MiB for a rank.
const MOST_PAGES: usize = 256;

/// Notes the pages that could be read.
struct PageLog<'a> {
    memory: &'a dyn Memory,
    pages: RefCell<BTreeSet<Address>>,
}

impl Memory for PageLog<'_> {
    fn read(&self, address: Address, buffer: &mut [u8]) -> Result<(), Unreadable> {
        self.memory.read(address, buffer)?;
        let mut pages = self.pages.borrow_mut();
        if pages.len() < MOST_PAGES {
            let ends = [address, address + (buffer.len() as u64).saturating_sub(1)];
            pages.extend(ends.map(|end| end - end.0 % PAGE));
        }
        Ok(())
    }
}

/// Notes what the next hold must copy, and tells whether this one missed any of it.
pub(super) fn note_pages(
    reader: &mut VariableReader,
    process: &mut RankProcess,
    outcome: &Outcome,
) -> bool {
    let (Ok(sample), Some(space)) = (outcome, &process.space) else {
        return false;
    };
    let (Some(memory), Some(_)) = (&sample.memory, &process.variable_pages) else {
        return false;
    };
    let log = PageLog {
        memory: &**memory,
        pages: RefCell::default(),
    };
    // A library's own threads have no variables to show, and are often left asleep.
    let walks = sample.threads.iter().filter_map(|it| it.walk.as_ref());
    for walk in walks.filter(|it| it.frames.iter().any(|it| it.owner() == Owner::User)) {
        reader.read(walk, space, &log);
    }
    let pages = Vec::from_iter(log.pages.into_inner());
    let was_missed = |&page: &Address| memory.as_held().read(page, &mut [0]).is_err();
    process.variable_pages.insert(pages).iter().any(was_missed)
}
