//! How the members of a communicator are arranged. Ranks here are those of the communicator.

use std::ops::Range;

pub enum Topology {
    Cartesian(Grid),
    Graph(Graph),
    Distributed(Adjacency),
}

/// In the order of a neighbourhood collective's blocks. `None` is `MPI_PROC_NULL`.
pub struct Neighbours {
    pub sources: Vec<Option<usize>>,
    pub destinations: Vec<Option<usize>>,
}

impl Topology {
    /// In a grid, each dimension gives the lower neighbour and then the upper one.
    pub fn neighbours(&self, rank: usize) -> Neighbours {
        let both_ways = |ranks: Vec<_>| (ranks.clone(), ranks);
        let ends = |edges: &[Edge]| edges.iter().map(|edge| Some(edge.peer)).collect();
        let (sources, destinations) = match self {
            Self::Cartesian(grid) => {
                let sides = |axis| [-1, 1].map(|step| grid.shifted(rank, axis, step));
                both_ways((0..grid.axes.len()).flat_map(sides).collect())
            }
            Self::Graph(graph) => {
                both_ways(graph.neighbours(rank).iter().copied().map(Some).collect())
            }
            Self::Distributed(own) => (ends(&own.incoming), ends(&own.outgoing)),
        };
        Neighbours {
            sources,
            destinations,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Axis {
    pub length: usize,
    pub periodic: bool,
}

impl Axis {
    /// The coordinate within the axis, or `None` if it lies past an end.
    pub fn wrap(self, coordinate: i64) -> Option<usize> {
        let wrapped = coordinate.rem_euclid(self.length as i64);
        (self.periodic || wrapped == coordinate).then_some(wrapped as usize)
    }
}

/// Ranks run fastest along the last axis.
pub struct Grid {
    pub axes: Vec<Axis>,
}

impl Grid {
    pub fn size(&self) -> usize {
        (self.axes.iter()).fold(1, |size, axis| size.saturating_mul(axis.length))
    }

    pub fn coordinates(&self, mut rank: usize) -> Vec<usize> {
        let mut coordinates = vec![0; self.axes.len()];
        for (coordinate, axis) in coordinates.iter_mut().zip(&self.axes).rev() {
            (*coordinate, rank) = (rank % axis.length, rank / axis.length);
        }
        coordinates
    }

    pub fn rank_at(&self, coordinates: &[usize]) -> usize {
        let pairs = self.axes.iter().zip(coordinates);
        pairs.fold(0, |rank, (axis, coordinate)| {
            rank * axis.length + coordinate
        })
    }

    pub fn shifted(&self, rank: usize, axis: usize, step: i64) -> Option<usize> {
        let mut coordinates = self.coordinates(rank);
        coordinates[axis] = self.axes[axis].wrap(coordinates[axis] as i64 + step)?;
        Some(self.rank_at(&coordinates))
    }
}

/// A whole graph, which every member knows.
pub struct Graph {
    /// Where each node's edges end in `edges`.
    pub ends: Vec<usize>,
    pub edges: Vec<usize>,
}

impl Graph {
    pub fn neighbours(&self, rank: usize) -> &[usize] {
        &self.edges[self.span(rank)]
    }

    fn span(&self, rank: usize) -> Range<usize> {
        rank.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[rank]
    }
}

/// One member's edges in a distributed graph.
pub struct Adjacency {
    pub incoming: Vec<Edge>,
    pub outgoing: Vec<Edge>,
    pub weighted: bool,
}

#[derive(Clone, Copy)]
pub struct Edge {
    pub peer: usize,
    pub weight: usize,
}

/// `count` factors of `product`, largest first, with each as small as those before it allow.
pub fn balanced_factors(product: usize, count: usize) -> Option<Vec<usize>> {
    let small = (1..=product.isqrt()).filter(|&it| product.is_multiple_of(it));
    let mut divisors: Vec<_> = small.flat_map(|it| [it, product / it]).collect();
    divisors.sort_unstable();
    divisors.dedup();
    factors_among(&divisors, product, count)
}

fn factors_among(divisors: &[usize], product: usize, count: usize) -> Option<Vec<usize>> {
    if product == 1 {
        return Some(vec![1; count]);
    }
    let can_lead = |factor: usize| {
        product.is_multiple_of(factor) && factor.saturating_pow(count as u32) >= product
    };
    let mut leads = (0..divisors.len()).filter(|&place| can_lead(divisors[place]));
    leads.find_map(|place| {
        let lead = divisors[place];
        let mut factors = factors_among(&divisors[..=place], product / lead, count - 1)?;
        factors.insert(0, lead);
        Some(factors)
    })
}
