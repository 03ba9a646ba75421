//! Where the ranks went different ways, with the source of each.

use analyzers::Parting;

use super::grammar::{prefixed, source_line};
use super::sentences::Sentences;
use super::shapes::{List, Section};

const SIDES: usize = 3;

impl Sentences<'_> {
    /// A line for each side, in columns.
    pub fn parting(&self) -> Option<Section> {
        let (names, Parting { function, sides }) = (self.names, self.diagnosis.parting.as_ref()?);
        let rows = sides.iter().map(|(ranks, place)| {
            let site = place.file.as_deref().zip(place.line);
            let source =
                site.and_then(|(file, line)| names.snapshot.context.source_line(file, line));
            let source = source.map(|it| source_line(it.trim())).unwrap_or_default();
            [
                names.ranks(ranks),
                names.location(place).unwrap_or_default(),
                source,
            ]
        });
        let List { shown, omitted } = List::new(rows, names.limit(SIDES), "line");
        let widest = |column: usize| shown.iter().map(|it| it[column].chars().count()).max();
        let [first, second] = [0, 1].map(|column| widest(column).unwrap_or(0));
        let line = |[ranks, place, source]: &[String; 3]| {
            format!("{ranks:first$}  {place:second$}  {source}")
                .trim_end()
                .to_owned()
        };
        let function = function.as_ref().map(|it| names.name(it));
        Some(Section {
            heading: format!("The ranks parted{}", prefixed(" in ", function)),
            lines: List {
                shown: shown.iter().map(line).collect(),
                omitted,
            },
        })
    }
}
