//! What could not be read. The snapshot's table of gaps has each reason and remedy.

use snapshot::{Gap, GapKind};

use super::names::Names;
use super::shapes::{List, Paragraph};
use crate::escape::escape;

/// Of a queue that may hold more than is shown.
pub const PARTLY_READ: &str = "could not be read in full";

impl Names<'_> {
    pub fn gaps<'g>(
        self,
        gaps: impl ExactSizeIterator<Item = &'g Gap>,
        usual: usize,
    ) -> List<Paragraph> {
        List::new(gaps.map(|gap| self.gap(gap)), self.limit(usual), "gap")
    }

    fn gap(self, gap: &Gap) -> Paragraph {
        let mut label = String::from(match gap.kind() {
            GapKind::Rank => "Nothing read",
            GapKind::Stack => "Incomplete stacks",
            GapKind::SourceLines => "No source lines",
            GapKind::MpiState => "Incomplete MPI state",
            GapKind::Proof => "No proof",
        });
        if !gap.ranks.is_empty() {
            label += &format!(" for {}", self.ranks(&gap.ranks));
        }
        let mut text = format!("{}.", gap.reason());
        let remedy = gap.remedy_under(self.snapshot.job.observation.watchdog);
        text.extend(remedy.map(|remedy| format!(" Remedy: {remedy}.")));
        Paragraph::new(label, escape(&text))
    }
}
