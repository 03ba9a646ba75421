//! A rank's neighbours, from the arrays in which a library keeps a communicator's topology.

use snapshot::{CommId, Neighbours, Peer, RankSet};

use crate::memory::Address;

/// A rank that has more sources or destinations is taken to have unknown ones.
pub const MOST_NEIGHBOURS: u32 = 4096;

/// Each address is that of an array of ints, as the call that made the topology takes it.
pub enum Topology {
    Grid {
        axes: u32,
        sizes: Address,
        wraps: Address,
    },
    Graph {
        ends: Address,
        edges: Address,
    },
    /// The sources and the destinations, each with their number.
    Distributed([(Address, u32); 2]),
}

impl Topology {
    /// Those of the member `own` of `comm`. `None` unless `peer` knows each as a rank.
    pub fn neighbours(
        self,
        (comm, own): (CommId, u32),
        mut int: impl FnMut(Address) -> Option<i32>,
        peer: impl Fn(i32) -> Peer,
    ) -> Option<Neighbours> {
        let mut ints = |start: Address, first: u32, count: u32| -> Option<Vec<i32>> {
            let places = 0..u64::from(Some(count).filter(|&it| it <= MOST_NEIGHBOURS)?);
            places
                .map(|it| int(start + 4 * (u64::from(first) + it)))
                .collect()
        };
        let both_ways = |all: Vec<i32>| [all.clone(), all];
        let lists = match self {
            Self::Grid { axes, sizes, wraps } => both_ways(in_grid(
                own.into(),
                &ints(sizes, 0, axes)?,
                &ints(wraps, 0, axes)?,
            )?),
            Self::Graph { ends, edges } => {
                let mut end_of = |node| u32::try_from(ints(ends, node, 1)?[0]).ok();
                let first = own.checked_sub(1).map_or(Some(0), &mut end_of)?;
                let count = end_of(own)?.checked_sub(first)?;
                both_ways(ints(edges, first, count)?)
            }
            Self::Distributed([(sources, inward), (destinations, outward)]) => {
                [ints(sources, 0, inward)?, ints(destinations, 0, outward)?]
            }
        };
        let rank = |number| match peer(number) {
            Peer::Rank(rank) => Some(rank),
            _ => None,
        };
        let [sources, destinations]: [Option<RankSet>; 2] =
            lists.map(|list| list.into_iter().map(rank).collect());
        Some(Neighbours {
            comm,
            sources: sources?,
            destinations: destinations?,
        })
    }
}

/// The last axis varies fastest.
fn in_grid(own: i64, sizes: &[i32], wraps: &[i32]) -> Option<Vec<i32>> {
    let (mut found, mut stride) = (Vec::new(), 1_i32);
    for (&size, &wraps) in sizes.iter().zip(wraps).rev() {
        let (step, length) = (i64::from(stride), i64::from(size));
        stride = stride.checked_mul(size).filter(|&it| it > 0)?;
        let place = own / step % length;
        for next in [place - 1, place + 1] {
            if wraps != 0 || (0..length).contains(&next) {
                found.push(
                    (own + (next.rem_euclid(length) - place) * step)
                        .try_into()
                        .ok()?,
                );
            }
        }
    }
    Some(found)
}

#[cfg(test)]
mod tests {
    use super::in_grid;

    #[test]
    fn a_grid_ends_where_it_does_not_wrap() {
        assert_eq!(in_grid(3, &[2, 3], &[0, 0]), Some(vec![4, 0]));
        assert_eq!(in_grid(3, &[2, 3], &[0, 1]), Some(vec![5, 4, 0]));
        assert_eq!(in_grid(3, &[2, 0], &[0, 1]), None);
    }
}
