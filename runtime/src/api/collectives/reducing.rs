//! The collectives that combine data.

use std::ffi::c_int;

use super::arguments::{Numbers, is_in_place, too_many};
use crate::abi::{DatatypeHandle, OpHandle};
use crate::collective::{Job, Root};
use crate::comm::Comm;
use crate::datatype::Datatype;
use crate::error::{Class, Result, Side};
use crate::memory::{Array, Pointer, length};
use crate::reduction::Reduction;
use crate::region::Region;

collectives! {
    fn MPI_Reduce MPI_Reduce_c, MPI_Ireduce MPI_Ireduce_c, MPI_Reduce_init MPI_Reduce_init_c
    (comm, own: Pointer, result: Pointer, count: Count, datatype: DatatypeHandle, op: OpHandle,
        root: c_int) {
        Operands { comm, own, result, datatype, op }.reduce(count.into(), root)
    }

    fn MPI_Allreduce MPI_Allreduce_c, MPI_Iallreduce MPI_Iallreduce_c,
        MPI_Allreduce_init MPI_Allreduce_init_c
    (comm, own: Pointer, result: Pointer, count: Count, datatype: DatatypeHandle, op: OpHandle) {
        Operands { comm, own, result, datatype, op }.reduce_to_all(count.into())
    }

    fn MPI_Scan MPI_Scan_c, MPI_Iscan MPI_Iscan_c, MPI_Scan_init MPI_Scan_init_c
    (comm, own: Pointer, result: Pointer, count: Count, datatype: DatatypeHandle, op: OpHandle) {
        Operands { comm, own, result, datatype, op }.scan(count.into(), true)
    }

    fn MPI_Exscan MPI_Exscan_c, MPI_Iexscan MPI_Iexscan_c, MPI_Exscan_init MPI_Exscan_init_c
    (comm, own: Pointer, result: Pointer, count: Count, datatype: DatatypeHandle, op: OpHandle) {
        Operands { comm, own, result, datatype, op }.scan(count.into(), false)
    }

    fn MPI_Reduce_scatter_block MPI_Reduce_scatter_block_c,
        MPI_Ireduce_scatter_block MPI_Ireduce_scatter_block_c,
        MPI_Reduce_scatter_block_init MPI_Reduce_scatter_block_init_c
    (comm, own: Pointer, result: Pointer, count: Count, datatype: DatatypeHandle, op: OpHandle) {
        Operands { comm, own, result, datatype, op }.reduce_and_scatter(&|_| Ok(count.into()))
    }

    fn MPI_Reduce_scatter MPI_Reduce_scatter_c, MPI_Ireduce_scatter MPI_Ireduce_scatter_c,
        MPI_Reduce_scatter_init MPI_Reduce_scatter_init_c
    (comm, own: Pointer, result: Pointer, counts: Array<Count>, datatype: DatatypeHandle,
        op: OpHandle) {
        let counts = Numbers::from(counts);
        Operands { comm, own, result, datatype, op }.reduce_and_scatter(&|rank| counts.get(rank))
    }
}

struct Operands<'a> {
    comm: &'a Comm,
    own: Pointer,
    result: Pointer,
    datatype: DatatypeHandle,
    op: OpHandle,
}

impl Operands<'_> {
    fn input(&self, count: i64) -> Result<Region> {
        match is_in_place(self.own, self.comm) {
            true => self.output(count),
            false => self.sent(count),
        }
    }

    fn sent(&self, count: i64) -> Result<Region> {
        Side::Send.blame(Region::new(self.own, count, self.datatype))
    }

    fn output(&self, count: i64) -> Result<Region> {
        Side::Receive.blame(Region::new(self.result, count, self.datatype))
    }

    fn reduction(&self) -> Result<Reduction> {
        Reduction::new(self.op, self.datatype)
    }

    fn reduce(&self, count: i64, root: c_int) -> Result<Job> {
        let root = Root::of(root, self.comm)?;
        let (own, result) = match root {
            Root::Beside => return Ok(Job::new(Some(root), move |plan| plan.release(root))),
            Root::Peer(_) => (self.sent(count)?, Region::EMPTY),
            Root::Here if self.comm.remote.is_some() => (Region::EMPTY, self.output(count)?),
            Root::Here => (self.input(count)?, self.output(count)?),
        };
        let reduction = self.reduction()?;
        Ok(Job::new(Some(root), move |plan| {
            let (own, result) = (plan.input(&own), plan.output(&result));
            plan.reduce(root, own, result, &reduction);
        }))
    }

    fn reduce_to_all(&self, count: i64) -> Result<Job> {
        let (own, result, reduction) = (self.input(count)?, self.output(count)?, self.reduction()?);
        Ok(Job::new(None, move |plan| {
            let (own, result) = (plan.input(&own), plan.output(&result));
            plan.reduce_to_all(own, result, &reduction);
        }))
    }

    fn scan(&self, count: i64, inclusive: bool) -> Result<Job> {
        if self.comm.remote.is_some() {
            return Err(Class::Comm.because("the communicator is an intercommunicator"));
        }
        let (own, reduction) = (self.input(count)?, self.reduction()?);
        let has_result = inclusive || self.comm.rank > 0;
        let result = self.output(if has_result { count } else { 0 })?;
        Ok(Job::new(None, move |plan| {
            let (own, result) = (plan.input(&own), plan.output(&result));
            plan.scan(own, result, &reduction, inclusive);
        }))
    }

    fn reduce_and_scatter(&self, count_of: &dyn Fn(usize) -> Result<i64>) -> Result<Job> {
        let counts = (0..self.comm.size()).map(|rank| length(count_of(rank)?));
        let counts = counts.collect::<Result<Vec<_>>>()?;
        let add = |total: i64, &count: &usize| total.checked_add(count as i64);
        let own = self.input(counts.iter().try_fold(0, add).ok_or_else(too_many)?)?;
        let result = self.output(count_of(self.comm.rank)?)?;
        let (size, reduction) = (Datatype::of(self.datatype)?.size, self.reduction()?);
        let lengths: Vec<_> = counts.iter().map(|count| count * size).collect();
        Ok(Job::new(None, move |plan| {
            let (own, result) = (plan.input(&own), plan.output(&result));
            plan.reduce_and_scatter(own, &lengths, result, &reduction);
        }))
    }
}
