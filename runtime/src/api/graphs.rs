//! Graph and distributed graph topologies. Ranks are never reordered.

use std::ffi::c_int;

use super::constructors::intracommunicator;
use super::grids::arrange;
use super::groups::{fill, listed, natural, or_undefined};
use crate::abi::{CommHandle, InfoHandle};
use crate::comm::Comm;
use crate::construct::pool;
use crate::error::{Class, Result};
use crate::info::Info;
use crate::memory::{Array, Out, put, required};
use crate::topology::{Adjacency, Edge, Graph, Topology};

const UNWEIGHTED: usize = 10;
const WEIGHTS_EMPTY: usize = 11;

/// Source, destination and weight.
const EDGE_WORDS: usize = 3;

exports! {
    fn MPI_Graph_create(call, comm: CommHandle, nnodes: c_int, index: Array<c_int>,
        edges: Array<c_int>, _reorder: c_int, comm_graph: Out<CommHandle>) {
        let comm = intracommunicator(call, comm)?;
        let graph = described(&comm, nnodes, &index, &edges)?;
        arrange(call, &comm, graph.ends.len(), Topology::Graph(graph), required(comm_graph)?)
    }

    fn MPI_Graph_map(call, comm: CommHandle, nnodes: c_int, index: Array<c_int>,
        edges: Array<c_int>, newrank: Out<c_int>) {
        let comm = intracommunicator(call, comm)?;
        let size = described(&comm, nnodes, &index, &edges)?.ends.len();
        put(newrank, or_undefined(Some(comm.rank).filter(|&rank| rank < size)))
    }

    fn MPI_Graphdims_get(call, comm: CommHandle, nnodes: Out<c_int>, nedges: Out<c_int>) {
        let comm = call.on(comm)?;
        let graph = graph_of(&comm)?;
        put(nnodes, graph.ends.len() as c_int)?;
        put(nedges, graph.edges.len() as c_int)
    }

    fn MPI_Graph_get(call, comm: CommHandle, maxindex: c_int, maxedges: c_int,
        index: Array<c_int>, edges: Array<c_int>) {
        let comm = call.on(comm)?;
        let graph = graph_of(&comm)?;
        fill(index, maxindex, "maxindex", ints(&graph.ends))?;
        fill(edges, maxedges, "maxedges", ints(&graph.edges))
    }

    fn MPI_Graph_neighbors_count(call, comm: CommHandle, rank: c_int, nneighbors: Out<c_int>) {
        put(nneighbors, neighbours(&*call.on(comm)?, rank)?.len() as c_int)
    }

    fn MPI_Graph_neighbors(call, comm: CommHandle, rank: c_int, maxneighbors: c_int,
        neighbors: Array<c_int>) {
        fill(neighbors, maxneighbors, "maxneighbors", ints(neighbours(&*call.on(comm)?, rank)?))
    }

    fn MPI_Dist_graph_create_adjacent(call, comm: CommHandle, indegree: c_int,
        sources: Array<c_int>, sourceweights: Array<c_int>, outdegree: c_int,
        destinations: Array<c_int>, destweights: Array<c_int>, info: InfoHandle, _reorder: c_int,
        comm_dist_graph: Out<CommHandle>) {
        let comm = intracommunicator(call, comm)?;
        Info::check_hints(info)?;
        let sources = listed(&sources, indegree, "indegree")?;
        let destinations = listed(&destinations, outdegree, "outdegree")?;
        let own = Adjacency {
            incoming: edges_to(&comm, sources, "source", &sourceweights)?,
            outgoing: edges_to(&comm, destinations, "destination", &destweights)?,
            weighted: [sourceweights, destweights].iter().all(|it| it.address() != UNWEIGHTED),
        };
        arrange(call, &comm, comm.size(), Topology::Distributed(own), required(comm_dist_graph)?)
    }

    fn MPI_Dist_graph_create(call, comm: CommHandle, n: c_int, sources: Array<c_int>,
        degrees: Array<c_int>, destinations: Array<c_int>, weights: Array<c_int>, info: InfoHandle,
        _reorder: c_int, comm_dist_graph: Out<CommHandle>) {
        let (comm, newcomm) = (intracommunicator(call, comm)?, required(comm_dist_graph)?);
        Info::check_hints(info)?;
        let mut starts = Vec::new();
        for (&source, &degree) in listed(&sources, n, "n")?.iter().zip(listed(&degrees, n, "n")?) {
            let source = comm.member(source, "source", Class::Rank)?;
            starts.extend(std::iter::repeat_n(source, natural(degree, "degree")?));
        }
        let ends = edges_to(&comm, destinations.items(starts.len())?, "destination", &weights)?;
        let words = starts.iter().zip(ends).flat_map(|(&start, end)| [start, end.peer, end.weight]);
        let words: Vec<_> = words.map(|word| word as u64).collect();

        let lengths = pool(call, &comm, &[words.len() as u64], &vec![1; comm.size()])?;
        let lengths: Vec<_> = lengths.into_iter().map(|length| length as usize).collect();
        let all = pool(call, &comm, &words, &lengths)?;
        let own_edges = |near: usize, far: usize| {
            let edges = all.as_chunks::<EDGE_WORDS>().0.iter();
            let edges = edges.filter(|edge| edge[near] == comm.rank as u64);
            edges.map(|edge| Edge { peer: edge[far] as usize, weight: edge[2] as usize }).collect()
        };
        let own = Adjacency {
            incoming: own_edges(1, 0),
            outgoing: own_edges(0, 1),
            weighted: weights.address() != UNWEIGHTED,
        };
        arrange(call, &comm, comm.size(), Topology::Distributed(own), newcomm)
    }

    fn MPI_Dist_graph_neighbors_count(call, comm: CommHandle, indegree: Out<c_int>,
        outdegree: Out<c_int>, weighted: Out<c_int>) {
        let comm = call.on(comm)?;
        let own = adjacency_of(&comm)?;
        put(indegree, own.incoming.len() as c_int)?;
        put(outdegree, own.outgoing.len() as c_int)?;
        put(weighted, own.weighted.into())
    }

    fn MPI_Dist_graph_neighbors(call, comm: CommHandle, maxindegree: c_int, sources: Array<c_int>,
        sourceweights: Array<c_int>, maxoutdegree: c_int, destinations: Array<c_int>,
        destweights: Array<c_int>) {
        let comm = call.on(comm)?;
        let own = adjacency_of(&comm)?;
        let list = |edges: &[Edge], room, name, peers, weights: Array<c_int>| {
            if own.weighted && ![UNWEIGHTED, WEIGHTS_EMPTY].contains(&weights.address()) {
                fill(weights, room, name, edges.iter().map(|edge| edge.weight as c_int))?;
            }
            fill(peers, room, name, edges.iter().map(|edge| edge.peer as c_int))
        };
        list(&own.incoming, maxindegree, "maxindegree", sources, sourceweights)?;
        list(&own.outgoing, maxoutdegree, "maxoutdegree", destinations, destweights)
    }
}

fn ints(numbers: &[usize]) -> impl Iterator<Item = c_int> {
    numbers.iter().map(|&number| number as c_int)
}

fn graph_of(comm: &Comm) -> Result<&Graph> {
    match comm.topology.as_deref() {
        Some(Topology::Graph(graph)) => Ok(graph),
        _ => Err(Class::Topology.because("the communicator has no graph topology")),
    }
}

fn neighbours(comm: &Comm, rank: c_int) -> Result<&[usize]> {
    Ok(graph_of(comm)?.neighbours(comm.member(rank, "rank", Class::Rank)?))
}

fn adjacency_of(comm: &Comm) -> Result<&Adjacency> {
    match comm.topology.as_deref() {
        Some(Topology::Distributed(own)) => Ok(own),
        _ => Err(Class::Topology.because("the communicator has no distributed graph topology")),
    }
}

fn described(
    comm: &Comm,
    nnodes: c_int,
    index: &Array<c_int>,
    edges: &Array<c_int>,
) -> Result<Graph> {
    let size = comm.size();
    if nnodes > size as c_int {
        let detail = format!("nnodes {nnodes} is more than the communicator's {size} ranks");
        return Err(Class::Argument.because(detail));
    }
    let index = listed(index, nnodes, "nnodes")?;
    if !index.is_sorted() {
        return Err(Class::Argument.because("index decreases"));
    }
    let ends = index.iter().map(|&end| natural(end, "index"));
    let ends: Vec<_> = ends.collect::<Result<_>>()?;
    let node = |&node: &c_int| match (0..nnodes).contains(&node) {
        true => Ok(node as usize),
        false => Err(Class::Rank.because(format!("edges has {node}, but nnodes is {nnodes}"))),
    };
    let edges = edges.items(ends.last().copied().unwrap_or(0))?;
    let edges = edges.iter().map(node).collect::<Result<_>>()?;
    Ok(Graph { ends, edges })
}

fn edges_to(comm: &Comm, peers: &[c_int], role: &str, weights: &Array<c_int>) -> Result<Vec<Edge>> {
    let weights = match weights.address() {
        UNWEIGHTED => &vec![1; peers.len()],
        WEIGHTS_EMPTY if !peers.is_empty() => {
            return Err(Class::Argument.because("there are edges, but MPI_WEIGHTS_EMPTY"));
        }
        _ => weights.items(peers.len())?,
    };
    let edge = |(&peer, &weight)| {
        Ok(Edge {
            peer: comm.member(peer, role, Class::Rank)?,
            weight: natural(weight, "weight")?,
        })
    };
    peers.iter().zip(weights).map(edge).collect()
}
