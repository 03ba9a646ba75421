//! Turns the sites that a ledger has noted, with the paths to them, into the snapshot's stacks.

use std::collections::HashMap;

use ledger::PathFrame;
use snapshot::{FrameId, Owner, SnapshotBuilder, Stack};

use super::rank_process::RankProcess;
use super::stacks::StackTable;
use crate::memory::{Address, Memory};
use crate::mpi::RecordedSite;

/// Those of one rank.
pub(super) struct Sites<'a> {
    process: &'a RankProcess,
    memory: Box<dyn Memory + 'a>,
    /// `None` for code that has been freed.
    python: HashMap<[u64; 2], Option<snapshot::Frame>>,
}

impl<'a> Sites<'a> {
    pub fn of(process: &'a RankProcess) -> Self {
        Self {
            process,
            memory: process.image.memory(),
            python: HashMap::new(),
        }
    }

    /// `None` if it shows nothing but the code of MPI and the system.
    pub fn stack(
        &mut self,
        builder: &mut SnapshotBuilder,
        table: &mut StackTable,
        site: RecordedSite,
    ) -> Option<Stack> {
        let path = site.path(&*self.memory, table.has_lines());
        let space = self.process.space.as_ref()?;
        let mut ids: Vec<FrameId> = Vec::new();
        let (mut is_whole, mut is_the_programs, mut callee) = (path.is_whole, false, None);
        for frame in path.frames {
            match frame {
                PathFrame::Native(address) => {
                    let Some(location) = space.locate(Address(address) - 1) else {
                        is_whole = false;
                        break;
                    };
                    let described =
                        table.describe(builder, location, callee.replace(location), false);
                    is_the_programs |= described.has_line.is_some();
                    ids.extend(described.ids.iter().rev());
                }
                PathFrame::Python(position, fingerprint) => {
                    let interpreter = self.process.python.as_ref().and_then(|it| it.as_ref().ok());
                    let describe =
                        || interpreter?.recorded_frame(&*self.memory, position, fingerprint);
                    // A caller's line must not pass for that of a call whose own is lost.
                    let Some(frame) = self.python.entry(frame.encode()).or_insert_with(describe)
                    else {
                        is_whole = false;
                        break;
                    };
                    is_the_programs |= frame.owner == Owner::User;
                    ids.extend((frame.line != Some(0)).then(|| builder.frame(frame.clone())));
                }
            }
        }
        ids.reverse();
        is_the_programs.then_some(Stack {
            frames: ids,
            truncated: !is_whole,
        })
    }
}
