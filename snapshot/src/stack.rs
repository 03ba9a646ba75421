//! Call stacks.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{FrameId, is_default};

/// One function's part of a stack. Every text in it comes from the target, and is untrusted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Frame {
    /// Demangled, without parameter types.
    pub function: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub line: Option<u32>,
    /// The path of the executable or library.
    pub module: Option<String>,
    /// The address within the module, in hexadecimal, as `addr2line` takes it.
    pub address: Option<String>,
    pub owner: Owner,
    /// The compiler inlined this function into its caller, the frame before it.
    #[serde(skip_serializing_if = "is_default")]
    pub inlined: bool,
    /// Of a frame of [`Owner::User`]: it is in a library that the program uses, such as PETSc.
    #[serde(skip_serializing_if = "is_default")]
    pub library: bool,
    /// Of a Python frame: what it calls, by the name that its source uses.
    #[serde(skip_serializing_if = "is_default")]
    pub calls: Option<String>,
    /// The bytes of `line` that Python evaluates. Only the search for `calls` needs them.
    #[serde(skip)]
    pub columns: Option<(u32, u32)>,
}

/// Whose code a frame runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Owner {
    /// The program, and any library that is not one of those below.
    #[default]
    User,
    /// The MPI library, its language bindings and its transports.
    Mpi,
    /// The C library and language runtimes, including their code inlined into the program.
    System,
}

/// A thread's frames, outermost first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Stack {
    pub frames: Vec<FrameId>,
    /// Outer frames are missing; a [`Gap`](crate::Gap) says why.
    #[serde(default, skip_serializing_if = "is_default")]
    pub truncated: bool,
}
