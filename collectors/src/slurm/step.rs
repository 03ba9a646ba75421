//! The steps of a Slurm job, as Slurm writes them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    /// The script given to `sbatch`.
    Batch,
    /// The shell that `salloc` may start on the first node.
    Interactive,
    /// What came in over ssh, where `pam_slurm_adopt` is in use.
    Extern,
    /// One run of `srun`.
    Numbered(u32),
}

impl FromStr for Step {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "batch" => Ok(Self::Batch),
            "interactive" => Ok(Self::Interactive),
            "extern" => Ok(Self::Extern),
            number => (number.parse().map(Self::Numbered))
                .map_err(|_| "a step is a number, or `batch`".to_owned()),
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Batch => out.write_str("batch"),
            Self::Interactive => out.write_str("interactive"),
            Self::Extern => out.write_str("extern"),
            Self::Numbered(number) => number.fmt(out),
        }
    }
}
