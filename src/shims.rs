//! SHIM: old paths, each with what to use instead.

use std::io::{self, Write};

use crate::formats::{DiagnosisFormat, Options, Subject};
use crate::report::{Report, run::Outcome};

pub mod picture {
    use super::*;

    pub fn html(report: &Report, options: &Options, out: &mut dyn Write) -> io::Result<()> {
        DiagnosisFormat::Html.write(Subject::Job(report), options, out)
    }
}

pub mod render {
    pub use crate::escape::escape;
    pub use crate::formats::Options;

    pub use crate::formats::text::diagnosis;
    pub mod plain {
        pub use crate::formats::text::page::colourless;
    }
}

// SHIM: `format.write(Subject::Job(report), options, out)`
impl Report {
    pub fn write(
        &self,
        it: DiagnosisFormat,
        view: &Options,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        it.write(Subject::Job(self), view, out)
    }
}

// SHIM: `format.write(Subject::Run(outcome), options, out)`
impl Outcome {
    pub fn write(
        &self,
        it: DiagnosisFormat,
        view: &Options,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        it.write(Subject::Run(self), view, out)
    }
}

// SHIM: serialize `formats::json::Report::of(report)`
impl serde::Serialize for Report {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        crate::formats::json::Report::of(self).serialize(serializer)
    }
}
