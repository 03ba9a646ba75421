//! Turns addresses into functions, files and lines.

use snapshot::{Frame, Owner};

use super::demangle::demangle;
use super::{Binary, DebugInfo, FileAddress, owner};

/// Whose source lines to look up. Inflating the C library's would cost more than all the rest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lines {
    None,
    Users,
    All,
}

impl Lines {
    /// The function at `address`, then those inlined into it, outermost first.
    pub fn frames(self, binary: &'static Binary, address: FileAddress) -> Vec<Frame> {
        let is_python =
            binary.owner == Owner::User && owner::is_python_runtime(&binary.origin.path);
        let wants_lines = self == Lines::All
            || self == Lines::Users && (binary.owner == Owner::User && !is_python);
        let info = wants_lines.then(|| binary.debug_info()).flatten();
        let mut frames = describe(binary, info.as_deref(), address);
        if is_python {
            frames
                .iter_mut()
                .for_each(|frame| frame.owner = Owner::System);
        }
        frames
    }
}

fn describe(binary: &Binary, info: Option<&DebugInfo>, address: FileAddress) -> Vec<Frame> {
    let from_symbol = Frame {
        function: binary
            .function_at(address)
            .map(|found| demangle(found.name)),
        module: Some(binary.origin.path.to_string_lossy().into_owned()),
        address: Some(format!("{:#x}", address.0)),
        owner: binary.owner_at(address),
        ..Frame::default()
    };
    let mut frames = Vec::new();
    if let Some(mut found) = info.and_then(|info| info.frames_at(address)) {
        while let Ok(Some(frame)) = found.next() {
            let name = frame
                .function
                .as_ref()
                .and_then(|name| Some(source_name(&name.raw_name().ok()?, name.language)));
            let file = frame.location.as_ref().and_then(|location| location.file);
            let is_system =
                from_symbol.owner == Owner::User && file.is_some_and(owner::is_system_source);
            frames.push(Frame {
                function: name,
                file: file.map(String::from),
                line: frame.location.as_ref().and_then(|location| location.line),
                owner: if is_system {
                    Owner::System
                } else {
                    from_symbol.owner
                },
                inlined: true,
                ..from_symbol.clone()
            });
        }
    }
    frames.reverse();
    match frames.first_mut() {
        Some(physical) => {
            physical.inlined = false;
            // DWARF gives a local C++ function its bare name, and a library's its internal alias.
            let better = from_symbol
                .function
                .clone()
                .filter(|name| name.contains("::") || binary.owner != Owner::User);
            physical.function = better.or(physical.function.take()).or(from_symbol.function);
        }
        None => frames.push(from_symbol),
    }
    frames
}

fn source_name(raw: &str, language: Option<gimli::DwLang>) -> String {
    let language = language.and_then(|language| language.static_string());
    let name = demangle(raw);
    match name.strip_suffix('_') {
        Some(bare) if language.is_some_and(|name| name.contains("Fortran")) => bare.to_owned(),
        _ => name,
    }
}
