//! Turns the sites that a ledger has noted, with the paths to them, into the snapshot's stacks.

use ledger::PathFrame;
use snapshot::{FrameId, Owner, SnapshotBuilder, Stack};

use super::rank_process::RankProcess;
use super::stacks::StackTable;
use crate::memory::{Address, Memory};
use crate::mpi::RecordedSite;
use crate::python::frame_at;
use crate::unwind::MachineFrame;

/// Those of one rank.
pub(super) struct Sites<'a> {
    process: &'a RankProcess,
    memory: Box<dyn Memory + 'a>,
}

impl<'a> Sites<'a> {
    pub fn of(process: &'a RankProcess) -> Self {
        Self {
            process,
            memory: process.image.memory(),
        }
    }

    /// `None` if it shows nothing but the code of MPI and the system.
    pub fn stack(
        &self,
        builder: &mut SnapshotBuilder,
        table: &mut StackTable,
        site: RecordedSite,
    ) -> Option<Stack> {
        let path = site.path(&*self.memory, table.has_lines());
        let space = self.process.space.as_ref()?;
        let native = path.frames.iter().map_while(|frame| match *frame {
            PathFrame::Native(address) => Some(MachineFrame::returning_to(Address(address), space)),
            PathFrame::Python(..) => None,
        });
        let native: Vec<_> = native.collect();
        let mut lost = table.tail_calls.of_walk(space, &native, None);
        lost.insert(0, table.tail_calls.of_site(space, site.return_address()));

        // Innermost first. A caller's line must not pass for that of a frame that is lost.
        let mut ids: Vec<FrameId> = Vec::new();
        let (mut depth, mut is_the_programs) = (0, false);
        for frame in &path.frames {
            if let PathFrame::Python(place) = frame {
                let frame = frame_at(place.clone());
                is_the_programs |= frame.owner == Owner::User;
                ids.extend((frame.line != Some(0)).then(|| builder.frame(frame)));
            } else {
                let Some(location) = native.get(depth).and_then(|it| it.location) else {
                    break;
                };
                let lost = lost.remove(&depth).unwrap_or_default();
                is_the_programs |= lost.iter().any(|it| it.owner == Owner::User);
                ids.extend(lost.into_iter().rev().map(|it| builder.frame(it)));
                let described = table.describe(builder, location, false);
                is_the_programs |= described.has_line.is_some();
                ids.extend(described.ids.iter().rev());
            }
            depth += 1;
        }
        ids.reverse();
        is_the_programs.then_some(Stack {
            frames: ids,
            truncated: !path.is_whole || depth < path.frames.len(),
        })
    }
}
