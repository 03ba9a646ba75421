//! The wait-for graph as a drawing within the page.

use horrorshow::{RenderOnce, labels, owned_html};
use itertools::Itertools;

use super::layout::{Area, LETTERS, LINE, Layout, PADDING, Route};
use crate::wording::diagram::{Diagram, Edge, Node};

/// `colours` has a class for each group.
pub fn figure(diagram: &Diagram, colours: &[String]) -> impl RenderOnce {
    let layout = Layout::new(diagram);
    let bounds = layout.bounds;
    let view = [bounds.left(), bounds.top(), bounds.width, bounds.height];
    let view = view.map(f64::round).iter().join(" ");
    owned_html! {
        svg(id="graph", role="group", aria-label="Wait-for graph", viewBox=view,
            width=bounds.width.round()) {
            defs { : arrowhead("head"); : arrowhead("hollow-head"); }
            @ for (edge, route) in diagram.edges.iter().zip(&layout.edges) {
                : arrow(diagram, edge, route);
            }
            @ for (edge, route) in diagram.edges.iter().zip(&layout.edges) {
                : label(edge, route.label);
            }
            @ for (each, area) in diagram.nodes.iter().zip(&layout.nodes) {
                : node(each, *area, colours);
            }
        }
        p(class="note"): key(diagram);
    }
}

/// Explains the kinds of arrow that are there.
fn key(diagram: &Diagram) -> String {
    let any = |fits: fn(&Edge) -> bool| diagram.edges.iter().any(fits);
    let sentences = [
        (diagram.edges.is_empty()).then_some("No rank is seen to wait for another."),
        any(|it| it.is_proved).then_some("A solid arrow is a wait that can never end."),
        any(|it| !it.is_proved).then_some("A dashed arrow is a wait that may yet end."),
        any(|it| it.is_alternative).then_some("Of those with hollow heads, any one would do."),
        diagram.omission.as_deref(),
    ];
    sentences.into_iter().flatten().join(" ")
}

fn arrowhead(id: &str) -> impl RenderOnce {
    owned_html! {
        marker(id=id, viewBox="0 0 12 12", refX="10", refY="6", orient="auto",
            markerUnits="userSpaceOnUse", markerWidth="13", markerHeight="13") {
            path(d="M1 1.5 L11 6 L1 10.5 Z");
        }
    }
}

fn arrow(diagram: &Diagram, edge: &Edge, route: &Route) -> impl RenderOnce {
    let [start, rest @ ..] = route.curve.map(|(x, y)| format!("{x:.1} {y:.1}"));
    let (from, to) = (&diagram.nodes[edge.from], &diagram.nodes[edge.to]);
    owned_html! {
        path(class=labels!("wait", "doubtful" => !edge.is_proved,
                "alternative" => edge.is_alternative),
            d=format!("M{start} C{}", rest.join(" "))) {
            title: format!("{} → {}", from.title, to.title);
        }
    }
}

fn label(edge: &Edge, area: Area) -> impl RenderOnce {
    owned_html! {
        @ if !edge.label.is_empty() {
            g(class="label") {
                : rectangle(area, LINE / 2.0);
                text(x=area.centre.0.round(), y=area.centre.1.round()): &edge.label;
            }
        }
    }
}

fn node(node: &Node, area: Area, colours: &[String]) -> impl RenderOnce {
    owned_html! {
        @ if let Some((rank, group)) = node.example {
            a(class=labels!("node", &colours[group]), href=format!("#rank={rank}")) {
                : card(node, area);
            }
        } else {
            g(class="node hub"): card(node, area);
        }
    }
}

fn card(node: &Node, area: Area) -> impl RenderOnce {
    let (x, radius) = match node.example {
        Some(_) => ((area.left() + 1.5 * PADDING).round(), 8.0),
        None => (area.centre.0.round(), 2.0 * PADDING),
    };
    let right = (area.left() + area.width - PADDING).round();
    let y = move |line: usize| (area.top() + 0.75 * PADDING + (line as f64 + 0.5) * LINE).round();
    owned_html! {
        title: [&node.title].into_iter().chain(&node.lines).join("\n");
        : rectangle(area, radius);
        text(class="title", x=x, y=y(0)): cut(&node.title);
        @ if node.is_culprit { text(class="badge", x=right, y=y(0)): "CULPRIT"; }
        @ for (row, line) in (1..).zip(&node.lines) { text(x=x, y=y(row)): cut(line); }
    }
}

fn cut(line: &str) -> String {
    match line.chars().count() > LETTERS {
        true => line.chars().take(LETTERS - 1).chain(['…']).collect(),
        false => line.to_owned(),
    }
}

fn rectangle(area: Area, radius: f64) -> impl RenderOnce {
    owned_html! {
        rect(x=area.left().round(), y=area.top().round(), rx=radius,
            width=area.width.round(), height=area.height.round());
    }
}
