//! Parts of arrays with several dimensions.

use super::build::exact;
use super::{Block, Datatype, Layout};
use crate::error::Result;

/// The indices taken along one dimension of `size`: `length` of them from `start`, and again
/// every `period`, as far as the dimension goes.
pub struct Axis {
    size: usize,
    start: usize,
    length: usize,
    period: usize,
}

/// How a dimension is dealt out: in blocks of `length`, to each of `processes` in turn.
pub struct Distribution {
    pub length: usize,
    pub processes: usize,
}

impl Axis {
    pub fn range(size: usize, start: usize, length: usize) -> Self {
        Self {
            size,
            start,
            length,
            period: usize::MAX,
        }
    }

    /// The share of the process at `coordinate`.
    pub fn dealt(size: usize, distribution: Distribution, coordinate: usize) -> Self {
        let Distribution { length, processes } = distribution;
        Self {
            size,
            start: length.saturating_mul(coordinate).min(size),
            length,
            period: length.saturating_mul(processes).max(1),
        }
    }

    fn select(&self, of: &Datatype) -> Result<Layout> {
        let bytes = |items: usize| exact(of.extent.checked_mul(items as isize));
        let room = self.size - self.start;
        let (periods, rest) = (room / self.period, room % self.period);
        let mut blocks = Vec::new();
        if periods > 0 {
            let block = Block::new(0, self.length, of);
            let regular = Layout::strided(block, periods, bytes(self.period)?)?.shared();
            blocks.push(Block::new(bytes(self.start)?, 1, &regular));
        }
        let last = bytes(self.size - rest)?;
        blocks.push(Block::new(last, self.length.min(rest), of));
        Layout::listed(blocks)?.with_bounds(0, bytes(self.size)?)
    }
}

impl Layout {
    /// `axes` start with the dimension whose neighbours are adjacent in memory.
    pub fn part_of_array(axes: &[Axis], of: &Datatype) -> Result<Self> {
        axes.iter()
            .try_fold(Self::like(of)?, |inner, axis| axis.select(&inner.shared()))
    }
}
