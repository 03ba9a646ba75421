//! The values of the program's variables.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{RankSet, StackId, is_default};

/// One value of a scalar in one frame of a stack, with the ranks that have it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Variable {
    pub stack: StackId,
    /// The frame's place in the stack, the outermost being 0.
    pub depth: u32,
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_parameter: bool,
    /// As the language would write it; a pointer is `null` or `non-null`. Null if it is not
    /// known, as when the compiler has not kept it at this place.
    pub value: Option<String>,
    pub ranks: RankSet,
}
