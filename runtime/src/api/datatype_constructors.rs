//! Making derived datatypes.

use std::ffi::c_int;

use crate::abi::DatatypeHandle;
use crate::datatype::{
    Axis, Block, Combiner, Datatype, Distribution, Layout, Recipe, exact, table,
};
use crate::error::{Class, Result};
use crate::memory::{Array, Out, length, required};

const ORDER_C: c_int = 12;
const ORDER_FORTRAN: c_int = 15;
const DISTRIBUTE_NONE: c_int = 16;
const DISTRIBUTE_BLOCK: c_int = 17;
const DISTRIBUTE_CYCLIC: c_int = 18;
const DISTRIBUTE_DFLT_DARG: c_int = 19;

counted! {
    fn MPI_Type_contiguous, MPI_Type_contiguous_c(_, count: Count, oldtype: DatatypeHandle,
        newtype: Out<DatatypeHandle>) {
        let old = Datatype::of(oldtype)?;
        let layout = Layout::listed(vec![Block::new(0, length(count)?, &old)])?;
        let recipe = Recipe::new::<Count>(Combiner::Contiguous, vec![old]);
        publish(layout, recipe.counts(&[count]), newtype)
    }

    fn MPI_Type_vector, MPI_Type_vector_c(_, count: Count, blocklength: Count, stride: Count,
        oldtype: DatatypeHandle, newtype: Out<DatatypeHandle>) {
        let old = Datatype::of(oldtype)?;
        let (times, block) = (length(count)?, block(0, blocklength, &old)?);
        let layout = Layout::strided(block, times, extents(stride, &old)?)?;
        let recipe = Recipe::new::<Count>(Combiner::Vector, vec![old]);
        publish(layout, recipe.counts(&[count, blocklength, stride]), newtype)
    }

    fn MPI_Type_create_hvector, MPI_Type_create_hvector_c(_, count: Count, blocklength: Count,
        stride: isize, oldtype: DatatypeHandle, newtype: Out<DatatypeHandle>) {
        let old = Datatype::of(oldtype)?;
        let layout = Layout::strided(block(0, blocklength, &old)?, length(count)?, stride)?;
        let recipe = Recipe::new::<Count>(Combiner::Hvector, vec![old]);
        publish(layout, recipe.counts(&[count, blocklength]).addresses(&[stride]), newtype)
    }

    fn MPI_Type_indexed, MPI_Type_indexed_c(_, count: Count, blocklengths: Array<Count>,
        displacements: Array<Count>, oldtype: DatatypeHandle, newtype: Out<DatatypeHandle>) {
        let (n, old) = (length(count)?, Datatype::of(oldtype)?);
        let (lengths, starts) = (blocklengths.items(n)?, displacements.items(n)?);
        let layout = listed(n, |i| block(extents(starts[i], &old)?, lengths[i], &old))?;
        let recipe = Recipe::new::<Count>(Combiner::Indexed, vec![old]);
        publish(layout, recipe.counts(&[count]).counts(lengths).counts(starts), newtype)
    }

    fn MPI_Type_create_hindexed, MPI_Type_create_hindexed_c(_, count: Count,
        blocklengths: Array<Count>, displacements: Array<isize>, oldtype: DatatypeHandle,
        newtype: Out<DatatypeHandle>) {
        let (n, old) = (length(count)?, Datatype::of(oldtype)?);
        let (lengths, starts) = (blocklengths.items(n)?, displacements.items(n)?);
        let layout = listed(n, |i| block(starts[i], lengths[i], &old))?;
        let recipe = Recipe::new::<Count>(Combiner::Hindexed, vec![old]);
        publish(layout, recipe.counts(&[count]).counts(lengths).addresses(starts), newtype)
    }

    fn MPI_Type_create_indexed_block, MPI_Type_create_indexed_block_c(_, count: Count,
        blocklength: Count, displacements: Array<Count>, oldtype: DatatypeHandle,
        newtype: Out<DatatypeHandle>) {
        let (n, old) = (length(count)?, Datatype::of(oldtype)?);
        let starts = displacements.items(n)?;
        let layout = listed(n, |i| block(extents(starts[i], &old)?, blocklength, &old))?;
        let recipe = Recipe::new::<Count>(Combiner::IndexedBlock, vec![old]);
        publish(layout, recipe.counts(&[count, blocklength]).counts(starts), newtype)
    }

    fn MPI_Type_create_hindexed_block, MPI_Type_create_hindexed_block_c(_, count: Count,
        blocklength: Count, displacements: Array<isize>, oldtype: DatatypeHandle,
        newtype: Out<DatatypeHandle>) {
        let (n, old) = (length(count)?, Datatype::of(oldtype)?);
        let starts = displacements.items(n)?;
        let layout = listed(n, |i| block(starts[i], blocklength, &old))?;
        let recipe = Recipe::new::<Count>(Combiner::HindexedBlock, vec![old]);
        publish(layout, recipe.counts(&[count, blocklength]).addresses(starts), newtype)
    }

    fn MPI_Type_create_struct, MPI_Type_create_struct_c(_, count: Count,
        blocklengths: Array<Count>, displacements: Array<isize>, types: Array<DatatypeHandle>,
        newtype: Out<DatatypeHandle>) {
        let n = length(count)?;
        let (lengths, starts) = (blocklengths.items(n)?, displacements.items(n)?);
        let types = types.items(n)?.iter().map(|&handle| Datatype::of(handle));
        let types = types.collect::<Result<Vec<_>>>()?;
        let layout = listed(n, |i| block(starts[i], lengths[i], &types[i]))?.padded()?;
        let recipe = Recipe::new::<Count>(Combiner::Struct, types);
        publish(layout, recipe.counts(&[count]).counts(lengths).addresses(starts), newtype)
    }

    fn MPI_Type_create_resized, MPI_Type_create_resized_c(_, oldtype: DatatypeHandle, lb: isize,
        extent: isize, newtype: Out<DatatypeHandle>) {
        let old = Datatype::of(oldtype)?;
        let layout = Layout::like(&old)?.with_bounds(lb, extent)?;
        let recipe = Recipe::new::<Count>(Combiner::Resized, vec![old]);
        publish(layout, recipe.addresses(&[lb, extent]), newtype)
    }

    fn MPI_Type_create_subarray, MPI_Type_create_subarray_c(_, ndims: c_int, sizes: Array<Count>,
        subsizes: Array<Count>, starts: Array<Count>, order: c_int, oldtype: DatatypeHandle,
        newtype: Out<DatatypeHandle>) {
        let (n, old) = (dimensions(ndims)?, Datatype::of(oldtype)?);
        let (sizes, subsizes, starts) = (sizes.items(n)?, subsizes.items(n)?, starts.items(n)?);
        let axes = (0..n).map(|i| range(i, sizes[i].into(), subsizes[i].into(), starts[i].into()));
        let layout = part_of_array(axes, order, &old)?;
        let recipe = Recipe::new::<Count>(Combiner::Subarray, vec![old]).integers(&[ndims]);
        let recipe = recipe.counts(sizes).counts(subsizes).counts(starts);
        publish(layout, recipe.integers(&[order]), newtype)
    }

    fn MPI_Type_create_darray, MPI_Type_create_darray_c(_, size: c_int, rank: c_int,
        ndims: c_int, gsizes: Array<Count>, distribs: Array<c_int>, dargs: Array<c_int>,
        psizes: Array<c_int>, order: c_int, oldtype: DatatypeHandle,
        newtype: Out<DatatypeHandle>) {
        let (n, old) = (dimensions(ndims)?, Datatype::of(oldtype)?);
        let (gsizes, psizes) = (gsizes.items(n)?, psizes.items(n)?);
        let (distribs, dargs) = (distribs.items(n)?, dargs.items(n)?);
        let axes = coordinates(size, rank, psizes)?.into_iter().enumerate().map(|(i, at)| {
            let size = at_least(1, &format!("gsizes[{i}]"), gsizes[i].into())?;
            let processes = psizes[i] as usize;
            Ok(Axis::dealt(size, distribution(i, size, distribs[i], dargs[i], processes)?, at))
        });
        let layout = part_of_array(axes, order, &old)?;
        let recipe = Recipe::new::<Count>(Combiner::Darray, vec![old]);
        let recipe = recipe.integers(&[size, rank, ndims]).counts(gsizes).integers(distribs);
        publish(layout, recipe.integers(dargs).integers(psizes).integers(&[order]), newtype)
    }
}

fn publish(layout: Layout, recipe: Recipe, newtype: Out<'_, DatatypeHandle>) -> Result {
    let place = required(newtype)?;
    *place = table::handle_for(layout.made_by(recipe)?);
    Ok(())
}

fn at_least(least: usize, argument: &str, value: i64) -> Result<usize> {
    let valid = usize::try_from(value).ok().filter(|&value| value >= least);
    valid.ok_or_else(|| Class::Argument.because(format!("{argument} is {value}, below {least}")))
}

fn dimensions(ndims: c_int) -> Result<usize> {
    at_least(1, "ndims", ndims.into())
}

fn block(offset: isize, length: impl Into<i64>, of: &Datatype) -> Result<Block> {
    let count = at_least(0, "a block length", length.into())?;
    Ok(Block::new(offset, count, of))
}

fn listed(count: usize, block: impl Fn(usize) -> Result<Block>) -> Result<Layout> {
    Layout::listed((0..count).map(block).collect::<Result<_>>()?)
}

fn extents(count: impl Into<i64>, of: &Datatype) -> Result<isize> {
    exact(of.extent.checked_mul(count.into() as isize))
}

fn part_of_array(
    axes: impl Iterator<Item = Result<Axis>>,
    order: c_int,
    of: &Datatype,
) -> Result<Layout> {
    let mut axes = axes.collect::<Result<Vec<_>>>()?;
    match order {
        ORDER_C => axes.reverse(),
        ORDER_FORTRAN => {}
        _ => {
            let detail = format!("order {order} is neither MPI_ORDER_C nor MPI_ORDER_FORTRAN");
            return Err(Class::Argument.because(detail));
        }
    }
    Layout::part_of_array(&axes, of)
}

fn range(dimension: usize, size: i64, subsize: i64, start: i64) -> Result<Axis> {
    let size = at_least(1, &format!("sizes[{dimension}]"), size)?;
    let subsize = at_least(0, &format!("subsizes[{dimension}]"), subsize)?;
    let start = at_least(0, &format!("starts[{dimension}]"), start)?;
    if start + subsize > size {
        return Err(Class::Argument.because(format!(
            "in dimension {dimension}, start {start} and subsize {subsize} pass size {size}"
        )));
    }
    Ok(Axis::range(size, start, subsize))
}

/// Where `rank` is in a grid of processes, which is always in row-major order.
fn coordinates(size: c_int, rank: c_int, grid: &[c_int]) -> Result<Vec<usize>> {
    let product = grid.iter().try_fold(1, |product: c_int, &side| {
        product.checked_mul(side).filter(|_| side > 0)
    });
    if product != Some(size) {
        let detail = format!("psizes {grid:?} is not a grid of {size} processes");
        return Err(Class::Argument.because(detail));
    }
    if !(0..size).contains(&rank) {
        return Err(Class::Rank.because(format!("rank {rank} is not among {size} processes")));
    }
    let mut inner = size;
    let coordinate = |&side| {
        inner /= side;
        (rank / inner % side) as usize
    };
    Ok(grid.iter().map(coordinate).collect())
}

fn distribution(
    dimension: usize,
    size: usize,
    kind: c_int,
    argument: c_int,
    processes: usize,
) -> Result<Distribution> {
    let even = size.div_ceil(processes);
    let given = |least| at_least(least, &format!("dargs[{dimension}]"), argument.into());
    let length = match (kind, argument) {
        (DISTRIBUTE_NONE, _) | (DISTRIBUTE_BLOCK, DISTRIBUTE_DFLT_DARG) => even,
        (DISTRIBUTE_BLOCK, _) => given(even)?,
        (DISTRIBUTE_CYCLIC, DISTRIBUTE_DFLT_DARG) => 1,
        (DISTRIBUTE_CYCLIC, _) => given(1)?,
        _ => {
            let detail = format!("distribs[{dimension}] is {kind}, not an MPI_DISTRIBUTE_ value");
            return Err(Class::Argument.because(detail));
        }
    };
    Ok(Distribution { length, processes })
}
