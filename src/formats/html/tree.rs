//! The merged stacks as nested disclosures, which fold without a script.

use analyzers::{StackTree, Step};
use horrorshow::{RenderOnce, TemplateBuffer, html, labels, owned_html};
use snapshot::RankSet;

use crate::formats::html::marks as words;
use crate::render::names::{Terms, count};
use crate::render::tree::chain_from;

/// Browsers flatten what is nested much deeper.
const DEPTH: usize = 100;

pub struct Tree<'a> {
    terms: Terms<'a>,
    tree: StackTree,
    culprits: &'a RankSet,
    /// How many more calls may be shown.
    budget: usize,
}

impl<'a> Tree<'a> {
    pub fn new(terms: Terms<'a>, tree: StackTree, culprits: &'a RankSet, budget: usize) -> Self {
        Self {
            terms,
            tree,
            culprits,
            budget,
        }
    }

    fn children(&mut self, out: &mut TemplateBuffer, parent: usize, depth: usize) {
        let mut children = self.tree.branches[parent].children.clone();
        children.sort_by_cached_key(|&child| self.culprits_in(child) == 0);
        for (shown, &child) in children.iter().enumerate() {
            if self.budget == 0 || depth >= DEPTH {
                let rest = count(children.len() - shown, "more call path");
                return html! { p(class="note"): format!("… and {rest}"); }.render_once(out);
            }
            self.branch(out, child, depth);
        }
    }

    fn culprits_in(&self, branch: usize) -> usize {
        let ranks = self.tree.branches[branch].ranks.iter();
        ranks.filter(|&rank| self.culprits.contains(rank)).count()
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
        let is_blamed = self.culprits_in(chain[0]) == branch.ranks.len();
        owned_html! {
            a(class=labels!("ranks", "culprit" => is_blamed), href?=words::link(&branch.ranks)) {
                : self.terms.set(&branch.ranks);
            }
            @ if branch.threads > branch.ranks.len() {
                span(class="note"): format!(" {}", count(branch.threads, "thread"));
            }
            @ for &each in chain { : " "; : self.step(&self.tree.branches[each].step); }
        }
    }

    fn step(&self, step: &Step) -> impl RenderOnce {
        let from = step.from.as_ref().and_then(|it| self.terms.location(it));
        owned_html! {
            span(class="step") {
                @ if let Some(location) = from { span(class="place"): location; : " "; }
                : step.into.as_deref().map(|function| self.terms.name(function));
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
