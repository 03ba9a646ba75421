//! A binary's DWARF: its source lines and its entries.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use addr2line::{Context, FrameIter, LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{
    AttributeValue, DebugInfoOffset, DebuggingInformationEntry, DwAt, Dwarf, DwarfPackage,
    EndianSlice, LittleEndian, Unit, UnitHeader, UnitOffset, UnitRef,
};
use object::{CompressedData, Object, ObjectSection};

use super::debug_file::{as_path, find_supplement};
use super::{Binary, Elf, FileAddress, open_elf};

pub(crate) type Bytes = EndianSlice<'static, LittleEndian>;

/// An entry may say what it is only through the one that it is an instance of.
const MOST_ORIGINS: usize = 8;

pub(crate) struct DebugInfo {
    context: Context<Bytes>,
    dwarf: Arc<Dwarf<Bytes>>,
    package: Option<DwarfPackage<Bytes>>,
    units: Units,
    shared_units: Units,
}

/// In the order of their offsets, each parsed when an entry first refers to it.
struct Units(Vec<(UnitHeader<Bytes>, LazyUnit)>);

type LazyUnit = OnceCell<Option<Box<Unit<Bytes>>>>;

#[derive(Clone)]
pub(crate) struct Entry<'a> {
    info: &'a DebugInfo,
    pub unit: UnitRef<'a, Bytes>,
    pub die: DebuggingInformationEntry<Bytes>,
}

/// A line and a column.
pub(crate) type Position = (u64, u64);

impl DebugInfo {
    /// From the bytes that we mapped: by now, the binary's path may name another build.
    pub(super) fn of(binary: &Binary) -> Option<Self> {
        let (path, elf) = binary.dwarf_file()?;
        let mut dwarf = Dwarf::load(|id| section(elf, Some(id.name()))).ok()?;
        if let Some(shared) =
            find_supplement(elf, path, &binary.origin).and_then(|it| open_elf(&it))
        {
            (dwarf.load_sup(|id| section(&shared, Some(id.name())))).ok()?;
        }
        let mut package = path.as_os_str().to_owned();
        package.push(".dwp");
        let package = open_elf(package.as_ref()).and_then(|elf| {
            let empty = Bytes::new(&[], LittleEndian);
            DwarfPackage::load(|id| section(&elf, id.dwo_name()), empty).ok()
        });
        dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
        let dwarf = Arc::new(dwarf);
        Some(Self {
            context: Context::from_arc_dwarf(dwarf.clone()).ok()?,
            units: Units::of(Some(&dwarf)),
            shared_units: Units::of(dwarf.sup()),
            dwarf,
            package,
        })
    }

    /// The functions that the symbolizer gives for `address`, in its order, and where each is.
    pub fn functions_at(&self, address: FileAddress) -> Option<Vec<(Entry<'_>, Option<Position>)>> {
        let unit = self.finish(self.context.find_dwarf_and_unit(address.0))?;
        let mut frames = self.frames_at(address)?;
        let mut functions = Vec::new();
        while let Some(frame) = frames.next().ok()? {
            let entry = self.entry(unit, frame.dw_die_offset?)?;
            functions.push((entry, frame.location.and_then(position)));
        }
        functions.reverse();
        Some(functions)
    }

    /// Innermost first.
    pub(super) fn frames_at(&self, address: FileAddress) -> Option<FrameIter<'_, Bytes>> {
        self.finish(self.context.find_frames(address.0)).ok()
    }

    pub fn position_of(&self, address: u64) -> Option<Position> {
        position(self.context.find_location(address).ok()??)
    }

    fn entry<'a>(&'a self, unit: UnitRef<'a, Bytes>, offset: UnitOffset) -> Option<Entry<'a>> {
        Some(Entry {
            info: self,
            unit,
            die: unit.entry(offset).ok()?,
        })
    }

    fn finish<L: LookupContinuation<Buf = Bytes>>(&self, mut lookup: LookupResult<L>) -> L::Output {
        loop {
            lookup = match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => {
                    continuation.resume(self.split_unit(&load).map(Arc::new))
                }
            };
        }
    }

    fn split_unit(&self, load: &SplitDwarfLoad<Bytes>) -> Option<Dwarf<Bytes>> {
        let packed = || {
            self.package
                .as_ref()?
                .find_cu(load.dwo_id, &load.parent)
                .ok()?
        };
        packed().or_else(|| {
            let folder = as_path(load.comp_dir.map_or(&[], |it| it.slice()));
            let elf = open_elf(&folder.join(as_path(load.path?.slice())))?;
            let mut dwarf = Dwarf::load(|id| section(&elf, id.dwo_name())).ok()?;
            let unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
            dwarf.make_dwo(&load.parent);
            (unit.dwo_id == Some(load.dwo_id)).then_some(dwarf)
        })
    }
}

impl Units {
    fn of(dwarf: Option<&Dwarf<Bytes>>) -> Self {
        let mut headers = dwarf.map(Dwarf::units);
        let headers = std::iter::from_fn(|| headers.as_mut()?.next().ok()?);
        Self(headers.map(|header| (header, OnceCell::new())).collect())
    }

    fn find<'a>(
        &'a self,
        dwarf: &'a Dwarf<Bytes>,
        offset: DebugInfoOffset,
    ) -> Option<(UnitRef<'a, Bytes>, UnitOffset)> {
        let after = self.0.partition_point(|it| it.0.offset().0 <= offset.0);
        let (header, unit) = &self.0[after.checked_sub(1)?];
        let unit = unit
            .get_or_init(|| dwarf.unit(*header).ok().map(Box::new))
            .as_ref()?;
        Some((unit.unit_ref(dwarf), offset.to_unit_offset(header)?))
    }
}

impl<'a> Entry<'a> {
    pub fn children(&self) -> Vec<Self> {
        let mut all = Vec::new();
        if let Ok(mut tree) = self.unit.entries_tree(Some(self.die.offset()))
            && let Ok(root) = tree.root()
        {
            let mut children = root.children();
            while let Ok(Some(child)) = children.next() {
                let die = child.entry().clone();
                all.push(Self { die, ..*self });
            }
        }
        all
    }

    /// This entry, or the first that it is an instance of, that has the attribute.
    pub fn holder_of(&self, name: DwAt) -> Option<Self> {
        let origin = |entry: &Self| entry.follow(gimli::DW_AT_abstract_origin);
        let mut origins = std::iter::successors(Some(self.clone()), origin).take(MOST_ORIGINS);
        origins.find(|entry| entry.die.has_attr(name))
    }

    pub fn number(&self, name: DwAt) -> Option<u64> {
        self.holder_of(name)?.die.attr(name)?.udata_value()
    }

    pub fn name(&self) -> Option<String> {
        let Self { unit, die, .. } = self.holder_of(gimli::DW_AT_name)?;
        let name = unit.attr_string(die.attr_value(gimli::DW_AT_name)?).ok()?;
        Some(name.to_string_lossy().into_owned())
    }

    pub fn type_entry(&self) -> Option<Self> {
        self.holder_of(gimli::DW_AT_type)?.follow(gimli::DW_AT_type)
    }

    /// The unit that names it decides, as link-time optimization mixes languages.
    pub fn is_fortran(&self) -> bool {
        let language = || {
            let unit = self.holder_of(gimli::DW_AT_name)?.unit;
            let root = unit.entry(unit.header.root_offset()).ok()?;
            match root.attr_value(gimli::DW_AT_language)? {
                AttributeValue::Language(language) => language.static_string(),
                _ => None,
            }
        };
        language().is_some_and(|name| name.contains("Fortran"))
    }

    pub fn ranges(&self) -> impl Iterator<Item = gimli::Range> + use<> {
        let mut ranges = self.unit.die_ranges(&self.die).ok();
        std::iter::from_fn(move || ranges.as_mut()?.next().ok()?)
    }

    fn follow(&self, name: DwAt) -> Option<Self> {
        let info = self.info;
        let is_shared = info
            .dwarf
            .sup()
            .is_some_and(|it| std::ptr::eq(it, self.unit.dwarf));
        let (unit, offset) = match self.die.attr_value(name)? {
            AttributeValue::UnitRef(offset) => (self.unit, offset),
            AttributeValue::DebugInfoRef(offset) if std::ptr::eq(&*info.dwarf, self.unit.dwarf) => {
                info.units.find(&info.dwarf, offset)?
            }
            AttributeValue::DebugInfoRef(_) if !is_shared => return None,
            AttributeValue::DebugInfoRef(offset) | AttributeValue::DebugInfoRefSup(offset) => {
                info.shared_units.find(info.dwarf.sup()?, offset)?
            }
            _ => return None,
        };
        info.entry(unit, offset)
    }
}

fn position(location: addr2line::Location<'_>) -> Option<Position> {
    Some((location.line?.into(), location.column.unwrap_or(0).into()))
}

/// A section that is absent or damaged reads as empty.
fn section(elf: &Elf, name: Option<&str>) -> gimli::Result<Bytes> {
    let found = name.and_then(|name| elf.section_by_name(name)?.compressed_data().ok());
    let bytes = found.and_then(inflated).unwrap_or_default();
    Ok(Bytes::new(bytes, LittleEndian))
}

/// Kept, since a live view asks again for each sample.
fn inflated(section: CompressedData<'static>) -> Option<&'static [u8]> {
    static KEPT: Mutex<BTreeMap<usize, &[u8]>> = Mutex::new(BTreeMap::new());
    let mut kept = KEPT.lock().unwrap_or_else(PoisonError::into_inner);
    let place = section.data.as_ptr() as usize;
    if let Some(known) = kept.get(&place) {
        return Some(known);
    }
    Some(match section.decompress().ok()? {
        Cow::Borrowed(bytes) => bytes,
        Cow::Owned(bytes) => kept.entry(place).or_insert(bytes.leak()),
    })
}
