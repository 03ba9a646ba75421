//! Finds a collective's root in the functions that carry it out, where the call itself has lost it.
//!
//! Open MPI's algorithms take the call's own arguments first, and some keep them for longer.

use snapshot::calls::{self, Parameter};

use super::chain::Chain;
use crate::memory::{Address, Memory};

/// Where these take the tree that they work on. A tree starts with its root.
const TREES: [(&str, usize); 2] = [
    ("ompi_coll_base_bcast_intra_generic", 7),
    ("ompi_coll_base_reduce_generic", 8),
];

/// It reduces to the last rank, whichever the root is.
const OWN_ROOT: &str = "ompi_coll_base_reduce_intra_in_order_binary";

/// The root of `call` on `comm`, which the innermost `depth` frames belong to.
pub(super) fn root(
    chain: &Chain<'_>,
    memory: &dyn Memory,
    (call, depth): (&str, usize),
    comm: u64,
) -> Option<i32> {
    let parameters = calls::of(call).parameters;
    let at = parameters.iter().position(|&it| it == Parameter::Root)?;
    let prefix = call.to_ascii_lowercase().replace("mpi_", "ompi_coll_base_") + "_";
    let links = (0..depth).rev().flat_map(|frame| chain.links(frame));
    for (link, symbol) in links.filter(|(_, symbol)| symbol.starts_with(&prefix)) {
        let argument = |index| chain.argument(link, index);
        let of_tree = || {
            let &(_, tree) = TREES.iter().find(|(name, _)| *name == symbol)?;
            memory.i32(Address(argument(tree)?.whole()?)).ok()
        };
        // A part of the collective may run on a communicator of the library's, with another root.
        let is_whole = argument(at + 1).is_some_and(|it| it.handle() == comm);
        let root = argument(at).map(|it| it.int()).or_else(of_tree);
        if (is_whole && root.is_some()) || symbol == OWN_ROOT {
            return root.filter(|_| is_whole);
        }
    }
    None
}
