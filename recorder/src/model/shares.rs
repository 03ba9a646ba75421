//! The counts of the collectives whose members may pass different ones.

use ledger::{Direction, Share, Shares};

use crate::call::Call;
use crate::context::Context;
use crate::state::LEDGER;

/// Of one call and direction, so that both directions fit in the ledger.
const MOST_RUNS: usize = Shares::CAPACITY / 2;

/// Whose arguments they are.
#[derive(Clone, Copy)]
pub enum Counts {
    Gatherv,
    Scatterv,
    Allgatherv,
    Alltoallv,
    Alltoallw,
    ReduceScatter,
}

/// Where the arguments are that give the size of each member's block.
#[derive(Clone, Copy)]
enum Blocks {
    /// One size for all.
    Even(u64),
    /// An array of counts, and a datatype.
    Listed(usize, usize),
    /// An array of counts, and one of datatypes.
    Typed(usize, usize),
}

struct Recording<'a> {
    call: &'a Call<'a>,
    context: &'a Context,
}

/// Comes just before the collective is entered. It reads only the arguments that the standard
/// gives a meaning on this rank, since the others may be anything.
pub fn record(call: &Call<'_>, context: &Context, counts: Counts, root: Option<u32>) -> Option<()> {
    use Blocks::*;
    use Direction::*;
    let own = call.state.process.rank?;
    context.members.remote.is_none().then_some(())?;
    let (it, members) = (Recording { call, context }, &context.members.local[..]);
    let is_in_place = || call.arguments.word(0) == call.abi.in_place;
    let own_block = |blocks| {
        let index = members.iter().position(|&member| member == own)?;
        it.bytes(blocks, index, it.unit(blocks))
    };
    let (to_root, nothing) = (root.as_slice(), Even(0));
    let none: &[u32] = &[];
    let (receivers, senders) = match (counts, root == Some(own)) {
        (Counts::Gatherv, true) => (none, members),
        (Counts::Gatherv, false) => (to_root, none),
        (Counts::Scatterv, true) => (members, none),
        (Counts::Scatterv, false) => (none, to_root),
        _ => (members, members),
    };
    let (sent, expected) = match counts {
        Counts::Gatherv if root? == own => (nothing, Listed(4, 6)),
        Counts::Gatherv => (Even(call.bytes(1)?), nothing),
        Counts::Scatterv if root? == own => (Listed(1, 3), nothing),
        Counts::Scatterv => (nothing, Even(call.bytes(5)?)),
        Counts::Allgatherv if is_in_place() => (Even(own_block(Listed(4, 6))?), Listed(4, 6)),
        Counts::Allgatherv => (Even(call.bytes(1)?), Listed(4, 6)),
        Counts::Alltoallv if is_in_place() => (Listed(5, 7), Listed(5, 7)),
        Counts::Alltoallv => (Listed(1, 3), Listed(5, 7)),
        Counts::Alltoallw if is_in_place() => (Typed(5, 7), Typed(5, 7)),
        Counts::Alltoallw => (Typed(1, 3), Typed(5, 7)),
        Counts::ReduceScatter => (Listed(2, 3), Even(own_block(Listed(2, 3))?)),
    };
    it.write(Sent, receivers, sent);
    it.write(Received, senders, expected);
    Some(())
}

impl Recording<'_> {
    fn count(&self, array: usize, index: usize) -> Option<u64> {
        let array = Some(self.call.arguments.pointer(array)).filter(|it| it.0 != 0)?;
        let count = match self.call.function.large {
            true => array.word(index) as i64,
            false => array.int(index).into(),
        };
        count.try_into().ok()
    }

    /// The size of the one datatype of all blocks. Without data, that need not be a datatype.
    fn unit(&self, blocks: Blocks) -> Option<u64> {
        let Blocks::Listed(counts, datatype) = blocks else {
            return None;
        };
        let mut members = 0..self.context.members.local.len();
        members.find(|&index| self.count(counts, index) > Some(0))?;
        self.call.size_of(self.call.handle(datatype))
    }

    fn bytes(&self, blocks: Blocks, index: usize, unit: Option<u64>) -> Option<u64> {
        let count = match blocks {
            Blocks::Even(bytes) => return Some(bytes),
            Blocks::Listed(counts, _) | Blocks::Typed(counts, _) => self.count(counts, index)?,
        };
        let unit = match blocks {
            _ if count == 0 => 0,
            Blocks::Typed(_, datatypes) => {
                let datatypes = self.call.arguments.pointer(datatypes);
                (self.call).size_of(self.call.abi.handle_in(datatypes, index))?
            }
            _ => unit?,
        };
        count.checked_mul(unit)
    }

    fn write(&self, direction: Direction, peers: &[u32], blocks: Blocks) {
        let (unit, sequence) = (
            self.unit(blocks),
            self.context.last_collective().sequence + 1,
        );
        let mut shares = peers.iter().enumerate().map_while(|(index, &peer)| {
            Some(Share {
                context: self.context.id,
                sequence,
                direction,
                first: peer,
                last: peer,
                bytes: self.bytes(blocks, index, unit)?,
            })
        });
        let mut next = shares.next();
        for _ in 0..MOST_RUNS {
            let Some(mut run) = next else { break };
            next = shares.find(|it| {
                let continues = (it.first, it.bytes) == (run.last + 1, run.bytes);
                run.last += u32::from(continues);
                !continues
            });
            self.call.state.shares.borrow_mut().push(&LEDGER, &run);
        }
    }
}
