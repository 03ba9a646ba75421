//! Why a file cannot be opened.

use std::io;

use serde_json::error::Category;
use snapshot::Rank;

use super::limits::{MOST_FILES, MOST_GIB, MOST_LEVELS, MOST_RANKS};
use crate::escape::escape;
use crate::report::SCHEMA;
use crate::status::UsageError;

/// The parser's messages quote the file.
const MOST_QUOTED: usize = 300;

#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("{0}")]
    Unreadable(#[from] io::Error),
    #[error("it is a directory; name a .json report in it")]
    Directory,
    #[error("there is no report, core file or backtrace")]
    NothingInside,
    #[error("they are more than {MOST_FILES} files, which is the limit")]
    TooManyFiles,
    #[error(
        "it is a file of the type {0}, and not a report, a core file or text; unpack it if it holds those"
    )]
    OtherType(&'static str),
    #[error("it is binary, and not a report, a core file or text")]
    Binary,
    #[error("it is a program or a library, and not a report, a core file or a backtrace")]
    Program,
    #[error("it is a core file, and not a report; `mpiwhy show CORE… -o FILE.json` makes one")]
    Core,
    #[error("it is a core file, which is read in place; save it as a plain file, unpacked")]
    PackedCore,
    #[error("it is a damaged or truncated gzip file ({0}); copy it again")]
    Gzip(io::Error),
    #[error("it holds more than one report; save each in a file of its own")]
    SeveralReports,
    #[error("{0} is a report, which is shown alone; `mpiwhy diff` compares two")]
    NotAlone(String),
    #[error("it is empty")]
    Empty,
    #[error("it is too large: the limit is {MOST_GIB} GiB")]
    TooLarge,
    #[error("it is nested too deeply: the limit is {MOST_LEVELS} levels")]
    TooDeep,
    #[error("it is of more than {MOST_RANKS} ranks, which is the limit")]
    TooManyRanks,
    #[error("it could take more than {0} GiB of memory, which is the limit on this machine")]
    TooHeavy(u64),
    #[error("it is not an mpiwhy report in JSON; `-o FILE.json` saves one")]
    NotJson,
    #[error(
        "it is not an mpiwhy report in JSON (`-o FILE.json` saves one), nor a core file, and it \
         holds no backtrace of gdb, pstack, eu-stack or padb"
    )]
    OtherText,
    #[error("it is JSON, but not an mpiwhy report, which has a `schema` number and a `snapshot`")]
    Foreign,
    #[error(
        "it is damaged, or not an mpiwhy report: its `schema` must be a plain number, such as 1"
    )]
    NoVersion,
    #[error("it is from a newer mpiwhy: its schema is {0}, and this one reads {SCHEMA}; upgrade")]
    Newer(u64),
    #[error("it is truncated: the JSON breaks off at line {0}; copy it again")]
    Truncated(usize),
    #[error("it is not valid UTF-8; save it in that encoding, or copy it again")]
    Encoding,
    #[error("it is not valid JSON: {0}")]
    Malformed(String),
    #[error("it is damaged: {0}")]
    Damaged(String),
    #[error("it is damaged: it names rank {0} in a job of {1} ranks")]
    StrayRank(Rank, u32),
}

impl Refusal {
    pub fn of(self, name: &str) -> UsageError {
        UsageError(format!("cannot open {name}: {self}"))
    }
}

impl From<serde_json::Error> for Refusal {
    fn from(error: serde_json::Error) -> Self {
        let mut words = error.to_string();
        if let Some((end, _)) = words.char_indices().nth(MOST_QUOTED) {
            words.replace_range(end.., &format!("… at line {}", error.line()));
        }
        match error.classify() {
            Category::Eof => Self::Truncated(error.line()),
            Category::Syntax | Category::Io => Self::Malformed(escape(&words)),
            Category::Data => Self::Damaged(escape(&words)),
        }
    }
}
