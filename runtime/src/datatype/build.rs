//! Making a type from others: its size, bounds and density. All arithmetic is checked.

use std::sync::Arc;

use super::{Block, Datatype, Element, Layout, Recipe, Shape, Span};
use crate::error::{Class, Result};

/// Types are walked and dropped by recursion, so this bounds the stack that they take.
const MAX_DEPTH: usize = 1024;

/// The result of checked arithmetic on sizes and offsets.
pub fn exact<T>(value: Option<T>) -> Result<T> {
    value.ok_or_else(|| Class::Count.because("a size or displacement does not fit in MPI_Aint"))
}

pub(super) fn total(count: usize, each: usize) -> Result<usize> {
    let product = count.checked_mul(each);
    exact(product.filter(|&product| isize::try_from(product).is_ok()))
}

impl Span {
    pub fn len(self) -> Result<isize> {
        exact(self.end.checked_sub(self.start))
    }

    pub(super) fn union(self, other: Self) -> Self {
        Self {
            start: self.start.min(other.start),
            end: self.end.max(other.end),
        }
    }

    fn moved(self, start: isize, end: isize) -> Result<Self> {
        Ok(Self {
            start: exact(self.start.checked_add(start))?,
            end: exact(self.end.checked_add(end))?,
        })
    }

    pub(super) fn repeated(self, times: usize, stride: isize) -> Result<Self> {
        let last = exact(stride.checked_mul(times.saturating_sub(1) as isize))?;
        self.moved(last.min(0), last.max(0))
    }
}

impl Block {
    pub fn new(offset: isize, count: usize, of: &Datatype) -> Self {
        let of = of.clone();
        Self { offset, count, of }
    }
}

/// What `span` of each block's type comes to over all of `blocks`.
fn cover<'a>(
    mut blocks: impl Iterator<Item = &'a Block>,
    span: fn(&Layout) -> Span,
) -> Result<Option<Span>> {
    blocks.try_fold(None, |all: Option<Span>, block| {
        let own = span(&block.of).repeated(block.count, block.of.extent)?;
        let own = own.moved(block.offset, block.offset)?;
        Ok(Some(all.map_or(own, |all| all.union(own))))
    })
}

fn adjoin(blocks: &[Block]) -> bool {
    let start = |block: &Block| block.offset + block.of.data.start;
    let end = |block: &Block| start(block) + (block.count * block.of.size) as isize;
    blocks.iter().all(|block| block.of.is_dense(block.count))
        && blocks.array_windows().all(|[a, b]| end(a) == start(b))
}

fn deeper<'a>(parts: impl Iterator<Item = &'a Datatype>) -> Result<usize> {
    let depth = parts.map(|part| part.depth + 1).max().unwrap_or(0);
    if depth > MAX_DEPTH {
        let detail = format!("datatypes can be nested at most {MAX_DEPTH} deep");
        return Err(Class::Type.because(detail));
    }
    Ok(depth)
}

impl Layout {
    pub fn listed(blocks: Vec<Block>) -> Result<Self> {
        Self::repeated(blocks, 1, 0)
    }

    /// With the same data and bounds as `other`.
    pub fn like(other: &Datatype) -> Result<Self> {
        Self::listed(vec![Block::new(0, 1, other)])
    }

    pub fn strided(block: Block, times: usize, stride: isize) -> Result<Self> {
        Self::repeated(vec![block], times, stride)
    }

    fn repeated(mut blocks: Vec<Block>, times: usize, stride: isize) -> Result<Self> {
        let whole = |span: Option<Span>| {
            span.map_or(Ok(Span::default()), |span| span.repeated(times, stride))
        };
        blocks.retain(|block| times > 0 && block.count > 0);
        // A type without data still counts here, if its bounds were set.
        let resized = blocks.iter().filter(|block| block.of.resized);
        let set_bounds = cover(resized, Self::bounds)?;
        blocks.retain(|block| block.of.size > 0);
        let bounds = whole(match set_bounds {
            None => cover(blocks.iter(), Self::bounds)?,
            set => set,
        })?;
        let data = whole(cover(blocks.iter(), |of| of.data)?)?;
        data.len()?;

        let sum = |measure: fn(&Self) -> usize| {
            let once = blocks.iter().try_fold(0_usize, |sum, block| {
                exact(sum.checked_add(total(block.count, measure(&block.of))?))
            });
            total(times, once?)
        };
        let size = sum(|of| of.size)?;
        let parts = || blocks.iter().map(|block| &block.of);
        let first = parts().next().and_then(|of| of.basic);
        Ok(Self {
            size,
            extent: bounds.len()?,
            element: Element::Opaque,
            lower_bound: bounds.start,
            data,
            external_size: sum(|of| of.external_size)?,
            recipe: Recipe::default(),
            basic: first.filter(|_| parts().all(|of| of.basic == first)),
            values: sum(|of| of.values)?,
            alignment: parts().map(|of| of.alignment).max().unwrap_or(1),
            resized: set_bounds.is_some(),
            dense: adjoin(&blocks) && (times <= 1 || stride == (size / times) as isize),
            depth: deeper(parts())?,
            committed: false.into(),
            shape: Shape::Blocks {
                times: if size == 0 { 0 } else { times },
                blocks,
                stride,
            },
        })
    }

    /// With the padding that a C compiler puts at the end of a structure.
    pub fn padded(mut self) -> Result<Self> {
        if !self.resized {
            let extent = (self.extent as usize).next_multiple_of(self.alignment);
            self.extent = exact(isize::try_from(extent).ok())?;
            exact(self.lower_bound.checked_add(self.extent))?;
        }
        Ok(self)
    }

    pub fn with_bounds(self, lower_bound: isize, extent: isize) -> Result<Self> {
        exact(lower_bound.checked_add(extent))?;
        Ok(Self {
            lower_bound,
            extent,
            resized: true,
            ..self
        })
    }

    pub fn made_by(mut self, recipe: Recipe) -> Result<Datatype> {
        self.depth = self.depth.max(deeper(recipe.datatypes.iter())?);
        self.recipe = recipe;
        Ok(self.shared())
    }

    pub(super) fn shared(self) -> Datatype {
        Datatype(Arc::new(self))
    }
}
