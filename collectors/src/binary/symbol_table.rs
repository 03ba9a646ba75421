//! ELF symbols, by address and by name.

use std::collections::HashMap;
use std::sync::OnceLock;

use object::{Object, ObjectSymbol, SymbolKind};
use snapshot::Owner;

use super::{Elf, FileAddress};

pub(crate) struct Function {
    pub start: FileAddress,
    size: u64,
    pub name: &'static str,
    /// Whose it is, if it lies in the user's binary.
    pub(super) owner: OnceLock<Owner>,
}

pub(super) struct FunctionTable(Vec<Function>);

impl FunctionTable {
    pub fn new<'a>(files: impl Iterator<Item = &'a Elf>) -> Self {
        let symbols = files.flat_map(|elf| elf.symbols().chain(elf.dynamic_symbols()));
        let mut functions: Vec<_> = symbols
            .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() > 0)
            .filter(|symbol| !symbol.is_undefined())
            .filter_map(|symbol| {
                let name = symbol.name().ok()?;
                Some(Function {
                    start: FileAddress(symbol.address()),
                    size: symbol.size(),
                    name: name.split_once('@').map_or(name, |(bare, _version)| bare),
                    owner: OnceLock::new(),
                })
            })
            .collect();
        functions.sort_unstable_by_key(|function| function.start);
        functions.dedup_by(|alias, kept| {
            let same = alias.start == kept.start;
            if same && obscurity(alias.name) < obscurity(kept.name) {
                std::mem::swap(alias, kept);
            }
            same
        });
        Self(functions)
    }

    /// Never the nearest symbol: in a stripped library that would name the wrong function.
    pub fn find(&self, address: FileAddress) -> Option<&Function> {
        let after = self.0.partition_point(|function| function.start <= address);
        let function = self.0.get(after.checked_sub(1)?)?;
        (address.0 - function.start.0 < function.size).then_some(function)
    }
}

/// Of several names for one function, the least obscure is the one that a programmer would type.
fn obscurity(name: &str) -> (bool, usize, &str) {
    (name.starts_with('_'), name.len(), name)
}

/// An exported symbol hides a local one of the same name.
pub(super) fn definitions(elf: &Elf) -> HashMap<&'static [u8], FileAddress> {
    let symbols = elf.symbols().chain(elf.dynamic_symbols());
    symbols
        .filter(|symbol| symbol.is_definition())
        .filter_map(|symbol| Some((symbol.name_bytes().ok()?, FileAddress(symbol.address()))))
        .collect()
}
