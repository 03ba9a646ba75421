//! Visiting a type's data in the order in which it is packed.

use std::ops::ControlFlow;

use super::{Layout, Shape};

impl Layout {
    /// Gives `visit` the offset and length of each run of bytes in `count` items.
    pub fn runs(&self, count: usize, mut visit: impl FnMut(isize, usize) -> ControlFlow<()>) {
        let _ = self.walk(0, count, &Self::is_dense, &mut |at, count, of| {
            visit(at.wrapping_add(of.data.start), count * of.size)
        });
    }

    /// Descends until `whole` accepts some consecutive items, and then visits those. It must
    /// accept values. Offsets may wrap on the way to data whose own offset is in range.
    pub(super) fn walk(
        &self,
        mut item: isize,
        count: usize,
        whole: &impl Fn(&Self, usize) -> bool,
        visit: &mut impl FnMut(isize, usize, &Self) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        if self.size == 0 {
            return ControlFlow::Continue(());
        }
        if whole(self, count) {
            return visit(item, count, self);
        }
        for _ in 0..count {
            match &self.shape {
                Shape::Blocks {
                    blocks,
                    times,
                    stride,
                } if !whole(self, 1) => {
                    let mut round = item;
                    for _ in 0..*times {
                        for block in blocks {
                            let at = round.wrapping_add(block.offset);
                            block.of.walk(at, block.count, whole, visit)?;
                        }
                        round = round.wrapping_add(*stride);
                    }
                }
                _ => visit(item, 1, self)?,
            }
            item = item.wrapping_add(self.extent);
        }
        ControlFlow::Continue(())
    }

    /// How many values the first `bytes` of packed items hold. `None` if they end within one.
    pub fn values_in(&self, bytes: usize) -> Option<usize> {
        self.convert(bytes, |of| of.size, |of| of.values)
    }

    /// The packed length of the first `values` values. `None` if there cannot be so many.
    pub fn bytes_of(&self, values: usize) -> Option<usize> {
        self.convert(values, |of| of.values, |of| of.size)
    }

    /// Measures a prefix of packed items in another unit.
    fn convert(
        &self,
        mut left: usize,
        from: fn(&Self) -> usize,
        to: fn(&Self) -> usize,
    ) -> Option<usize> {
        let mut converted = 0_usize;
        let mut within = self;
        while left > 0 {
            let items = left.checked_div(from(within))?;
            converted = converted.checked_add(items.checked_mul(to(within))?)?;
            left %= from(within);
            if left == 0 {
                break;
            }
            let Shape::Blocks { blocks, times, .. } = &within.shape else {
                return None;
            };
            let round = from(within) / times;
            converted = converted.checked_add(left / round * (to(within) / times))?;
            left %= round;
            for block in blocks {
                within = &block.of;
                let Some(rest) = left.checked_sub(block.count * from(within)) else {
                    break;
                };
                left = rest;
                converted = converted.checked_add(block.count * to(within))?;
            }
        }
        Some(converted)
    }
}
