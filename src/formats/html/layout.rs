//! Places a diagram's nodes in rows, culprits on top, and bends its edges round them.

use itertools::Itertools;

use crate::wording::diagram::{Diagram, Edge, Node};

/// The advance of the style sheet's fonts, with room to spare.
const LETTER: f64 = 7.9;
const SMALL_LETTER: f64 = 6.9;
pub const LINE: f64 = 19.0;
pub const PADDING: f64 = 12.0;
/// Longer lines are cut.
pub const LETTERS: usize = 38;
/// Room beside the title for the word "culprit".
const BADGE: usize = 9;
const ROW_GAP: f64 = 64.0;
const COLUMN_GAP: f64 = 56.0;
const LOOP: f64 = 44.0;
/// How far an edge may swing out to its left, the best first.
const BENDS: [f64; 13] = [
    0., 26., -26., 60., -60., 100., -100., 150., -150., 210., -210., 280., -280.,
];
const SAMPLES: u32 = 120;

pub type Point = (f64, f64);

#[derive(Clone, Copy, Debug, Default)]
pub struct Area {
    pub centre: Point,
    pub width: f64,
    pub height: f64,
}

pub struct Route {
    /// A cubic Bézier curve.
    pub curve: [Point; 4],
    pub label: Area,
}

pub struct Layout {
    pub nodes: Vec<Area>,
    pub edges: Vec<Route>,
    pub bounds: Area,
}

impl Area {
    pub fn left(self) -> f64 {
        self.centre.0 - self.width / 2.0
    }

    pub fn top(self) -> f64 {
        self.centre.1 - self.height / 2.0
    }

    fn is_near(self, (x, y): Point, margin: f64) -> bool {
        (x - self.centre.0).abs() < self.width / 2.0 + margin
            && (y - self.centre.1).abs() < self.height / 2.0 + margin
    }

    pub fn overlaps(self, other: Self) -> bool {
        let grown = Self {
            width: self.width + other.width,
            height: self.height + other.height,
            ..self
        };
        grown.is_near(other.centre, 0.0)
    }

    fn corners(self) -> [Point; 2] {
        let (left, top) = (self.left(), self.top());
        [(left, top), (left + self.width, top + self.height)]
    }
}

impl Route {
    /// Points along the curve.
    fn trace(&self) -> impl Iterator<Item = Point> {
        let [a, b, c, d] = self.curve;
        steps().map(move |t| {
            let parabola = |p, q, r| mix(mix(p, q, t), mix(q, r, t), t);
            mix(parabola(a, b, c), parabola(b, c, d), t)
        })
    }
}

impl Layout {
    pub fn new(diagram: &Diagram) -> Self {
        let nodes = place(diagram);
        let mut edges: Vec<Route> = Vec::new();
        for edge in &diagram.edges {
            let is_reverse = |it: &Edge| (it.from, it.to) == (edge.to, edge.from);
            edges.push(match edge.from == edge.to {
                true => loop_beside(nodes[edge.from], edge),
                false => route(&nodes, &edges, edge, diagram.edges.iter().any(is_reverse)),
            });
        }
        let areas = nodes.iter().chain(edges.iter().map(|route| &route.label));
        let corners = areas.flat_map(|area| area.corners());
        let traces = edges.iter().flat_map(Route::trace);
        let (xs, ys): (Vec<_>, Vec<_>) = corners.chain(traces).unzip();
        let span = |values: Vec<f64>| values.into_iter().minmax().into_option();
        let ((left, right), (top, bottom)) = span(xs).zip(span(ys)).unwrap_or_default();
        let bounds = Area {
            centre: ((left + right) / 2.0, (top + bottom) / 2.0),
            width: right - left + 2.0 * PADDING,
            height: bottom - top + 2.0 * PADDING,
        };
        Self {
            nodes,
            edges,
            bounds,
        }
    }
}

fn size(node: &Node) -> Area {
    let letters = |line: &String| line.chars().count().min(LETTERS);
    let title = letters(&node.title) + if node.is_culprit { BADGE } else { 0 };
    let widest = node.lines.iter().map(letters).fold(title, usize::max);
    Area {
        centre: (0.0, 0.0),
        width: widest as f64 * LETTER + 3.0 * PADDING,
        height: (1 + node.lines.len()) as f64 * LINE + 1.5 * PADDING,
    }
}

fn label_at(centre: Point, edge: &Edge) -> Area {
    Area {
        centre,
        width: edge.label.chars().count() as f64 * SMALL_LETTER + PADDING,
        height: LINE,
    }
}

/// A level that wraps runs back and forth, so that a ring of ranks is drawn as one.
fn rows(diagram: &Diagram) -> Vec<Vec<usize>> {
    let all = (0..diagram.nodes.len()).collect_vec();
    let levels = all.chunk_by(|&a, &b| diagram.nodes[a].level == diagram.nodes[b].level);
    let wrap = |level: &[usize]| {
        let rows = level.chunks(if level.len() == 4 { 2 } else { 3 });
        let turn = |(index, row): (usize, &[usize])| match index % 2 {
            0 => row.to_vec(),
            _ => row.iter().rev().copied().collect(),
        };
        rows.enumerate().map(turn).collect_vec()
    };
    levels.flat_map(wrap).collect()
}

fn place(diagram: &Diagram) -> Vec<Area> {
    let mut areas = diagram.nodes.iter().map(size).collect_vec();
    // The widest label between two nodes, or on one node's loop.
    let label = |a: usize, b: usize| {
        let joins = |it: &&Edge| (it.from, it.to) == (a, b) || (it.from, it.to) == (b, a);
        let labels = diagram.edges.iter().filter(joins);
        (labels.map(|it| label_at((0.0, 0.0), it).width)).reduce(f64::max)
    };
    let mut top = 0.0;
    for row in rows(diagram) {
        let height = row.iter().map(|&it| areas[it].height).fold(0.0, f64::max);
        let (mut x, mut previous) = (0.0, None);
        for &node in &row {
            if let Some(previous) = previous {
                let own_loop = label(previous, previous).map_or(0.0, |width| width + LOOP);
                x += COLUMN_GAP + own_loop + label(previous, node).unwrap_or(0.0);
            }
            areas[node].centre = (x + areas[node].width / 2.0, top + height / 2.0);
            x += areas[node].width;
            previous = Some(node);
        }
        row.iter().for_each(|&it| areas[it].centre.0 -= x / 2.0);
        top += height + ROW_GAP;
    }
    areas
}

fn loop_beside(node: Area, edge: &Edge) -> Route {
    let (x, y) = (node.left() + node.width, node.centre.1);
    let mut label = label_at((x + LOOP, y), edge);
    label.centre.0 += label.width / 2.0;
    let far = x + 1.2 * LOOP;
    Route {
        curve: [
            (x + 2.0, y + 12.0),
            (far, y + 32.0),
            (far, y - 32.0),
            (x + 4.0, y - 12.0),
        ],
        label,
    }
}

/// The gentlest bend that crosses the least. Opposite edges both keep left, and so apart.
fn route(nodes: &[Area], earlier: &[Route], edge: &Edge, is_mutual: bool) -> Route {
    let (from, to) = (nodes[edge.from], nodes[edge.to]);
    let attempt = |bend: f64| {
        let (start, end) = (from.centre, to.centre);
        let (dx, dy) = (end.0 - start.0, end.1 - start.1);
        let (middle, swing) = (mix(start, end, 0.5), 2.0 * bend / dx.hypot(dy));
        let control = (middle.0 + dy * swing, middle.1 - dx * swing);
        // The blossom of the parabola: its points, and the control point of any part of it.
        let at = |s, t| mix(mix(start, control, s), mix(control, end, s), t);
        let is_outside = |&t: &f64| !from.is_near(at(t, t), 1.0) && !to.is_near(at(t, t), 3.0);
        let visible = steps().filter(is_outside).collect_vec();
        let (first, last) = (*visible.first()?, *visible.last()?);
        let half = (first + last) / 2.0;
        let label = label_at(at(half, half), edge);
        let others = || {
            let others = (0..nodes.len()).filter(|&it| it != edge.from && it != edge.to);
            others.map(|it| nodes[it])
        };
        let is_crossed = |it: &Area| visible.iter().any(|&t| it.is_near(at(t, t), 10.0));
        let taken = earlier.iter().map(|route| &route.label).chain(nodes);
        let covered = taken.filter(|it| it.overlaps(label)).count();
        let cost = 2 * others().filter(is_crossed).count() + covered;
        let (start, control, end) = (at(first, first), at(first, last), at(last, last));
        let third = |point| mix(point, control, 2.0 / 3.0);
        let curve = [start, third(start), third(end), end];
        Some((cost, Route { curve, label }))
    };
    let bends = BENDS.into_iter().filter(|&bend| !is_mutual || bend > 0.0);
    let best = bends.filter_map(attempt).min_by_key(|(cost, _)| *cost);
    best.map_or_else(|| loop_beside(from, edge), |(_, route)| route)
}

fn steps() -> impl Iterator<Item = f64> {
    (0..=SAMPLES).map(|step| f64::from(step) / f64::from(SAMPLES))
}

fn mix(from: Point, to: Point, share: f64) -> Point {
    let between = |a: f64, b: f64| a + (b - a) * share;
    (between(from.0, to.0), between(from.1, to.1))
}
