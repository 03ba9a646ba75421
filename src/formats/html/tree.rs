//! The merged stacks as nested disclosures, which fold without a script.

use analyzers::{StackTree, Step};
use horrorshow::{RenderOnce, TemplateBuffer, html, labels, owned_html};
use snapshot::RankSet;

use super::marks;
use crate::wording::grammar::count;
use crate::wording::stacks::{chain_from, children};
use crate::wording::{Names, Omitted};

/// Browsers flatten what is nested much deeper.
const DEPTH: usize = 100;

pub struct Tree<'a> {
    pub names: Names<'a>,
    pub tree: StackTree,
    pub culprits: &'a RankSet,
    /// How many more calls may be shown.
    pub budget: usize,
}

impl Tree<'_> {
    fn children(&mut self, out: &mut TemplateBuffer, parent: usize, depth: usize) {
        let children = children(&self.tree, parent, self.culprits);
        for (shown, &child) in children.iter().enumerate() {
            if self.budget == 0 || depth >= DEPTH {
                let rest = Omitted::more(children.len() - shown, "call path");
                return html! { p(class="note"): rest.map(|it| it.to_string()); }.render_once(out);
            }
            self.branch(out, child, depth);
        }
    }

    /// A run of calls without a fork, and all below it.
    fn branch(&mut self, out: &mut TemplateBuffer, first: usize, depth: usize) {
        let chain = chain_from(&self.tree, first);
        self.budget = self.budget.saturating_sub(chain.len());
        let last = chain[chain.len() - 1];
        let is_leaf = self.tree.branches[last].children.is_empty();
        let branch = html! {
            @ if is_leaf {
                div(class="branch") { div(class="row"): self.row(&chain); }
            } else {
                details(class="branch", open) {
                    summary(class="row"): self.row(&chain);
                    |out| { self.children(out, last, depth + 1) }
                }
            }
        };
        branch.render_once(out);
    }

    fn row(&self, chain: &[usize]) -> impl RenderOnce {
        let branch = &self.tree.branches[chain[0]];
        let is_blamed = branch.ranks.iter().all(|rank| self.culprits.contains(rank));
        owned_html! {
            a(class=labels!("ranks", "culprit" => is_blamed), href?=marks::link(&branch.ranks)) {
                : self.names.set(&branch.ranks);
            }
            @ if branch.threads > branch.ranks.len() {
                span(class="note"): format!(" {}", count(branch.threads, "thread"));
            }
            @ for &each in chain { : " "; : self.step(&self.tree.branches[each].step); }
        }
    }

    fn step(&self, step: &Step) -> impl RenderOnce {
        let (from, into) = self.names.step(step);
        owned_html! {
            span(class="step") {
                @ if let Some(location) = from { span(class="place"): location; : " "; }
                : into;
            }
        }
    }
}

impl RenderOnce for Tree<'_> {
    fn render_once(mut self, out: &mut TemplateBuffer) {
        match self.tree.branches.len() {
            1 => html! { p(class="note"): "No stack was read."; }.render_once(out),
            _ => self.children(out, 0, 0),
        }
    }
}
