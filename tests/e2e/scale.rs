//! The jobs of `benches/scale.rs`, at a size that takes a moment.

use analyzers::VerdictKind;
use mpiwhy::formats::{Options, text};
use mpiwhy::report::Report;
use snapshot::Snapshot;
use testkit::large_jobs::{Hang, HungJob};

#[test]
fn twenty_thousand_ranks_get_the_right_culprits_on_one_screen() {
    for hang in Hang::ALL {
        let job = HungJob {
            hang,
            columns: 160,
            rows: 128,
        };
        let report = Report::new(Snapshot::merge((0..job.nodes()).map(|node| job.node(node))));
        let mut text = anstream::StripStream::new(Vec::new());
        text::diagnosis(&report, &Options::default(), &mut text).unwrap();
        let text = String::from_utf8(text.into_inner()).unwrap();

        let (culprits, cause) = job.answer();
        assert_eq!(report.diagnosis.kind, VerdictKind::Deadlock, "{text}");
        assert_eq!(report.diagnosis.culprits, culprits, "{text}");
        assert_eq!(report.diagnosis.victims.len(), 20_480 - culprits.len());
        assert_eq!(report.diagnosis.causes[0].name(), cause, "{text}");
        assert!(text.lines().count() <= 50 && text.len() < 4000, "{text}");
    }
}
