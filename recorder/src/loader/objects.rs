//! The ELF objects that are loaded in this process.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ops::Range;
use std::slice;

use libc::{Elf64_Phdr, Elf64_Rela, Elf64_Sym};

const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_RELA: u64 = 7;
const DT_RELASZ: u64 = 8;
const DT_STRSZ: u64 = 10;
const R_X86_64_GLOB_DAT: u32 = 6;
const STB_WEAK: u8 = 2;
const PAGE: usize = 4096;

/// Its tables may be read only while it stays loaded.
pub struct Object {
    path: CString,
    bias: usize,
    segments: Vec<Elf64_Phdr>,
}

impl Object {
    /// In the order loaded.
    pub fn all() -> Vec<Self> {
        unsafe extern "C" fn add(
            info: *mut libc::dl_phdr_info,
            _: usize,
            all: *mut c_void,
        ) -> c_int {
            // SAFETY: the loader describes an object, and passes on our vector.
            unsafe {
                let info = &*info;
                (*all.cast::<Vec<Object>>()).push(Object {
                    path: CStr::from_ptr(info.dlpi_name).to_owned(),
                    bias: info.dlpi_addr as usize,
                    segments: slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into())
                        .to_vec(),
                });
            }
            0
        }
        let mut all = Vec::new();
        // SAFETY: `add` takes the vector that it is given.
        unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut all).cast()) };
        all
    }

    pub fn holding(address: usize) -> Option<Self> {
        Self::all()
            .into_iter()
            .find(|object| object.span().contains(&address))
    }

    pub fn file_name(&self) -> &[u8] {
        let mut parts = self.path.to_bytes().rsplit(|&byte| byte == b'/');
        parts.next().unwrap_or_default()
    }

    /// A handle, which keeps it loaded.
    pub(super) fn open(&self) -> Option<*mut c_void> {
        // SAFETY: with these flags nothing is loaded, so no code runs.
        let handle =
            unsafe { libc::dlopen(self.path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        (!handle.is_null()).then_some(handle)
    }

    fn ranges(&self, kind: u32) -> impl Iterator<Item = (Range<usize>, u32)> {
        let segments = self.segments.iter().filter(move |it| it.p_type == kind);
        segments.map(|segment| {
            let start = self.bias.wrapping_add(segment.p_vaddr as usize);
            (start..start + segment.p_memsz as usize, segment.p_flags)
        })
    }

    pub fn span(&self) -> Range<usize> {
        let ranges = self.ranges(libc::PT_LOAD).map(|(range, _)| range);
        ranges
            .reduce(|first, last| first.start..last.end)
            .unwrap_or_default()
    }

    fn dynamic(&self, tag: u64) -> Option<usize> {
        let (range, _) = self.ranges(libc::PT_DYNAMIC).next()?;
        // SAFETY: the segment is mapped, and is an array of pairs.
        let entries =
            unsafe { slice::from_raw_parts(range.start as *const [u64; 2], range.len() / 16) };
        let mut entries = entries.iter().take_while(|entry| entry[0] != 0);
        Some(entries.find(|entry| entry[0] == tag)?[1] as usize)
    }

    /// The loader adds the bias in place only where the dynamic section is writable.
    fn table(&self, tag: u64) -> Option<usize> {
        let value = self.dynamic(tag)?;
        let choices = [value, value.wrapping_add(self.bias)];
        choices
            .into_iter()
            .find(|address| self.span().contains(address))
    }

    fn array<T>(&self, start: u64, size: u64) -> &[T] {
        match self.table(start).zip(self.dynamic(size)) {
            // SAFETY: the loader has used the same table.
            Some((start, size)) => unsafe {
                slice::from_raw_parts(start as _, size / size_of::<T>())
            },
            None => &[],
        }
    }

    pub(super) fn strings(&self) -> &[u8] {
        self.array(DT_STRTAB, DT_STRSZ)
    }

    /// The symbols whose address it takes if they exist, each with the place where that is kept.
    pub(super) fn weak_references(&self) -> impl Iterator<Item = (&CStr, usize)> {
        let (symbols, strings) = (self.table(DT_SYMTAB), self.strings());
        let relocations = self.array::<Elf64_Rela>(DT_RELA, DT_RELASZ).iter();
        let relocations = relocations.filter(|it| it.r_info as u32 == R_X86_64_GLOB_DAT);
        relocations.filter_map(move |relocation| {
            let index = (relocation.r_info >> 32) as usize;
            // SAFETY: the loader has looked up the same symbol.
            let symbol = unsafe { &*(symbols? as *const Elf64_Sym).add(index) };
            (symbol.st_info >> 4 == STB_WEAK).then_some(())?;
            let name = CStr::from_bytes_until_nul(strings.get(symbol.st_name as usize..)?).ok()?;
            Some((name, self.bias.wrapping_add(relocation.r_offset as usize)))
        })
    }

    /// Sets a word of the loader's tables to zero, if the system allows it.
    ///
    /// # Safety
    /// `address` is that of an aligned word of this object, for which zero is a valid value.
    pub(super) unsafe fn clear(&self, address: usize) {
        let page = address & !(PAGE - 1);
        let mut loaded = self.ranges(libc::PT_LOAD);
        let Some((_, flags)) = loaded.find(|(range, _)| range.contains(&address)) else {
            return;
        };
        let mut sealed = self.ranges(libc::PT_GNU_RELRO);
        let sealed = sealed.any(|(range, _)| range.contains(&address) && page + PAGE <= range.end);
        let executable = if flags & libc::PF_X == 0 {
            0
        } else {
            libc::PROT_EXEC
        };
        let protect = |writable| {
            // SAFETY: the page is mapped, and loses no permission that it had at first.
            unsafe { libc::mprotect(page as _, PAGE, libc::PROT_READ | executable | writable) == 0 }
        };
        let read_only = sealed || flags & libc::PF_W == 0;
        if !read_only || protect(libc::PROT_WRITE) {
            // SAFETY: the caller's promise, and the page is writable.
            unsafe { (address as *mut usize).write_volatile(0) };
        }
        if read_only {
            protect(0);
        }
    }
}
