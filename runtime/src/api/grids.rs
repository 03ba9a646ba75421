//! Cartesian topologies. Ranks are never reordered.

use std::ffi::c_int;
use std::sync::Arc;

use super::constructors::{give, intracommunicator};
use super::groups::{fill, listed, or_undefined};
use crate::abi::{CommHandle, PROC_NULL, UNDEFINED};
use crate::call::Call;
use crate::comm::Comm;
use crate::construct::{agree_on_context, split};
use crate::error::{Class, Result};
use crate::memory::{Array, Out, put, required};
use crate::topology::{Axis, Grid, Topology, balanced_factors};

const CART: c_int = 211;
const GRAPH: c_int = 212;
const DIST_GRAPH: c_int = 213;

exports! {
    fn MPI_Topo_test(call, comm: CommHandle, status: Out<c_int>) {
        put(status, match call.on(comm)?.topology.as_deref() {
            Some(Topology::Cartesian(_)) => CART,
            Some(Topology::Graph(_)) => GRAPH,
            Some(Topology::Distributed(_)) => DIST_GRAPH,
            None => UNDEFINED,
        })
    }

    fn MPI_Dims_create(_, nnodes: c_int, ndims: c_int, dims: Array<c_int>) {
        let mut dims = dims;
        let dims = dims.items_mut(dimensions(ndims)?)?;
        if nnodes < 1 {
            return Err(Class::Argument.because(format!("nnodes {nnodes} is not positive")));
        }
        let divide = |rest: c_int, &length: &c_int| {
            (length > 0 && rest % length == 0).then(|| rest / length)
        };
        let rest = dims.iter().filter(|&&length| length != 0).try_fold(nnodes, divide);
        let open = dims.iter().filter(|&&length| length == 0).count();
        let factors = rest.and_then(|rest| balanced_factors(rest as usize, open)).ok_or_else(|| {
            Class::Dims.because(format!("dims {dims:?} cannot make a grid of {nnodes} nodes"))
        })?;
        for (length, factor) in dims.iter_mut().filter(|length| **length == 0).zip(factors) {
            *length = factor as c_int;
        }
        Ok(())
    }

    fn MPI_Cart_create(call, comm: CommHandle, ndims: c_int, dims: Array<c_int>,
        periods: Array<c_int>, _reorder: c_int, comm_cart: Out<CommHandle>) {
        let comm = intracommunicator(call, comm)?;
        let grid = described(&comm, ndims, &dims, &periods)?;
        arrange(call, &comm, grid.size(), Topology::Cartesian(grid), required(comm_cart)?)
    }

    fn MPI_Cart_map(call, comm: CommHandle, ndims: c_int, dims: Array<c_int>,
        periods: Array<c_int>, newrank: Out<c_int>) {
        let comm = intracommunicator(call, comm)?;
        let size = described(&comm, ndims, &dims, &periods)?.size();
        put(newrank, or_undefined(Some(comm.rank).filter(|&rank| rank < size)))
    }

    fn MPI_Cartdim_get(call, comm: CommHandle, ndims: Out<c_int>) {
        put(ndims, grid_of(&*call.on(comm)?)?.axes.len() as c_int)
    }

    fn MPI_Cart_get(call, comm: CommHandle, maxdims: c_int, dims: Array<c_int>,
        periods: Array<c_int>, coords: Array<c_int>) {
        let comm = call.on(comm)?;
        let grid = grid_of(&comm)?;
        put_coordinates(grid, comm.rank, maxdims, coords)?;
        fill(dims, maxdims, "maxdims", grid.axes.iter().map(|axis| axis.length as c_int))?;
        fill(periods, maxdims, "maxdims", grid.axes.iter().map(|axis| axis.periodic.into()))
    }

    fn MPI_Cart_coords(call, comm: CommHandle, rank: c_int, maxdims: c_int, coords: Array<c_int>) {
        let comm = call.on(comm)?;
        put_coordinates(grid_of(&comm)?, comm.member(rank, "rank", Class::Rank)?, maxdims, coords)
    }

    fn MPI_Cart_rank(call, comm: CommHandle, coords: Array<c_int>, rank: Out<c_int>) {
        let comm = call.on(comm)?;
        let grid = grid_of(&comm)?;
        let coords = listed(&coords, grid.axes.len() as c_int, "ndims")?;
        let wrapped = grid.axes.iter().zip(coords).map(|(axis, &it)| axis.wrap(it.into()));
        let wrapped: Vec<_> = wrapped.collect::<Option<_>>().ok_or_else(|| {
            Class::Argument.because(format!("coords {coords:?} lie outside the grid"))
        })?;
        put(rank, grid.rank_at(&wrapped) as c_int)
    }

    fn MPI_Cart_shift(call, comm: CommHandle, direction: c_int, disp: c_int,
        rank_source: Out<c_int>, rank_dest: Out<c_int>) {
        let comm = call.on(comm)?;
        let grid = grid_of(&comm)?;
        let count = grid.axes.len();
        let axis = usize::try_from(direction).ok().filter(|&axis| axis < count).ok_or_else(|| {
            let detail = format!("direction {direction} is not in a grid of {count} dimensions");
            Class::Argument.because(detail)
        })?;
        let at = |step| grid.shifted(comm.rank, axis, step).map_or(PROC_NULL, |it| it as c_int);
        put(rank_source, at(-i64::from(disp)))?;
        put(rank_dest, at(disp.into()))
    }

    fn MPI_Cart_sub(call, comm: CommHandle, remain_dims: Array<c_int>, newcomm: Out<CommHandle>) {
        let (comm, newcomm) = (call.on(comm)?, required(newcomm)?);
        let grid = grid_of(&comm)?;
        let remains = listed(&remain_dims, grid.axes.len() as c_int, "ndims")?;
        let (mut corner, mut axes) = (grid.coordinates(comm.rank), Vec::new());
        for axis in (0..remains.len()).filter(|&axis| remains[axis] != 0) {
            corner[axis] = 0;
            axes.push(grid.axes[axis]);
        }
        let (part, grid) = (split(call, &comm, grid.rank_at(&corner) as c_int, 0)?, Grid { axes });
        if part.as_ref().is_some_and(|part| part.size() != grid.size()) {
            return Err(Class::Argument.because("the ranks passed different remain_dims"));
        }
        give(newcomm, part.map(|it| it.arranged(Some(Arc::new(Topology::Cartesian(grid))))))
    }
}

/// Makes a communicator with this topology from the first `size` members.
pub fn arrange(
    call: &mut Call<'_>,
    comm: &Arc<Comm>,
    size: usize,
    topology: Topology,
    newcomm: &mut CommHandle,
) -> Result {
    let context = agree_on_context(call, comm)?;
    let made = comm.child(context, comm.members[..size].into(), None);
    give(newcomm, made.map(|it| it.arranged(Some(topology.into()))))
}

fn grid_of(comm: &Comm) -> Result<&Grid> {
    match comm.topology.as_deref() {
        Some(Topology::Cartesian(grid)) => Ok(grid),
        _ => Err(Class::Topology.because("the communicator has no Cartesian topology")),
    }
}

fn dimensions(ndims: c_int) -> Result<usize> {
    usize::try_from(ndims).map_err(|_| Class::Dims.because(format!("ndims {ndims} is negative")))
}

fn described(
    comm: &Comm,
    ndims: c_int,
    dims: &Array<c_int>,
    periods: &Array<c_int>,
) -> Result<Grid> {
    dimensions(ndims)?;
    let (dims, periods) = (
        listed(dims, ndims, "ndims")?,
        listed(periods, ndims, "ndims")?,
    );
    if dims.iter().any(|&length| length < 1) {
        return Err(Class::Dims.because(format!("dims {dims:?} are not all positive")));
    }
    let axis = |(&length, &period): (&c_int, &c_int)| Axis {
        length: length as usize,
        periodic: period != 0,
    };
    let axes = dims.iter().zip(periods).map(axis).collect();
    let (grid, size) = (Grid { axes }, comm.size());
    if grid.size() > size {
        let detail = format!("dims {dims:?} need more than the communicator's {size} ranks");
        return Err(Class::Argument.because(detail));
    }
    Ok(grid)
}

fn put_coordinates(grid: &Grid, rank: usize, maxdims: c_int, coords: Array<c_int>) -> Result {
    let count = grid.axes.len();
    if maxdims < count as c_int {
        let detail = format!("maxdims {maxdims} is less than the grid's {count} dimensions");
        return Err(Class::Argument.because(detail));
    }
    let coordinates = grid.coordinates(rank).into_iter().map(|it| it as c_int);
    fill(coords, maxdims, "maxdims", coordinates)
}
