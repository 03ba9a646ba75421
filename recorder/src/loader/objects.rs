//! The ELF objects that are loaded in this process: where they lie, and writing to their tables.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;
use std::slice;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use libc::{Elf64_Ehdr, Elf64_Phdr, dl_phdr_info};

use crate::arch::PAGE;

/// It may be used only while it stays loaded.
#[derive(Clone, Copy)]
pub struct Object {
    path: *const c_char,
    pub bias: usize,
    segments: &'static [Elf64_Phdr],
}

/// The start of the loader's `link_map`.
#[repr(C)]
struct Link {
    bias: usize,
    path: *const c_char,
    dynamic: usize,
    next: *const Link,
}

/// The start of the loader's `r_debug`.
#[repr(C)]
struct Debug {
    version: c_int,
    first: *const Link,
}

type Step = unsafe extern "C" fn(*mut dl_phdr_info, usize, *mut c_void) -> c_int;
type Iterate = unsafe extern "C" fn(Option<Step>, *mut c_void) -> c_int;

/// The C library's own `dl_iterate_phdr`. Profilers wrap that function, and we run before their
/// constructors.
fn own_iterate() -> Iterate {
    static FOUND: AtomicUsize = AtomicUsize::new(0);
    if FOUND.load(Relaxed) == 0 {
        let own = Object::c_library().and_then(|it| it.address_of(c"dl_iterate_phdr"));
        FOUND.store(
            own.unwrap_or(libc::dl_iterate_phdr as *const () as usize),
            Relaxed,
        );
    }
    // SAFETY: it is the address of that function.
    unsafe { std::mem::transmute::<usize, Iterate>(FOUND.load(Relaxed)) }
}

/// Visits the objects in the order loaded, until `visit` says true.
fn iterate(mut visit: &mut dyn FnMut(&dl_phdr_info) -> bool) {
    unsafe extern "C" fn step(info: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader describes an object, and passes on our closure.
        unsafe { (*visit.cast::<&mut dyn FnMut(&dl_phdr_info) -> bool>())(&*info).into() }
    }
    // SAFETY: `step` takes the closure that it is given.
    unsafe { own_iterate()(Some(step), (&raw mut visit).cast()) };
}

/// How many objects the process has ever loaded.
pub fn count_of_loads() -> u64 {
    let mut count = 0;
    iterate(&mut |info| {
        count = info.dlpi_adds;
        true
    });
    count
}

impl Object {
    fn c_library() -> Option<Self> {
        unsafe extern "C" {
            static _r_debug: Debug;
        }
        // SAFETY: the links up to the C library's were made at the start, and never change.
        let mut links = std::iter::successors(unsafe { _r_debug.first.as_ref() }, |it| unsafe {
            it.next.as_ref()
        });
        let library = links.find_map(|link| {
            let (path, bias) = (link.path, link.bias);
            let object = Self {
                path,
                bias,
                segments: &[],
            };
            (object.file_name() == b"libc.so.6").then_some(object)
        })?;
        // A prelinked library does not start at its bias, and then has none.
        (library.bias != 0).then(|| {
            // SAFETY: a shared library is mapped from its ELF header on, which the others follow.
            let segments = unsafe {
                let header = &*(library.bias as *const Elf64_Ehdr);
                slice::from_raw_parts(
                    (library.bias + header.e_phoff as usize) as _,
                    header.e_phnum.into(),
                )
            };
            Self {
                segments,
                ..library
            }
        })
    }

    /// The first that fits, in the order loaded. None is unloaded meanwhile.
    pub fn find(mut fits: impl FnMut(&Self) -> bool) -> Option<Self> {
        let mut found = None;
        iterate(&mut |info| {
            let object = Self {
                path: info.dlpi_name,
                bias: info.dlpi_addr as usize,
                // SAFETY: the loader keeps that many headers there.
                segments: unsafe { slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) },
            };
            found = Some(object).filter(&mut fits);
            found.is_some()
        });
        found
    }

    pub fn each(mut visit: impl FnMut(&Self)) {
        Self::find(|object| {
            visit(object);
            false
        });
    }

    pub fn holding(address: usize) -> Option<Self> {
        Self::find(|object| object.span().contains(&address))
    }

    pub fn file_name(&self) -> &[u8] {
        // SAFETY: the loader keeps a string there.
        let path = unsafe { CStr::from_ptr(self.path) }.to_bytes();
        path.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
    }

    pub fn is_executable(&self) -> bool {
        self.file_name().is_empty()
    }

    /// The segments of one kind, each with its permissions.
    pub(super) fn ranges(&self, kind: u32) -> impl Iterator<Item = (Range<usize>, u32)> {
        let segments = self.segments.iter().filter(move |it| it.p_type == kind);
        segments.map(|segment| {
            let start = self.bias.wrapping_add(segment.p_vaddr as usize);
            (start..start + segment.p_memsz as usize, segment.p_flags)
        })
    }

    pub fn unwind_header(&self) -> Option<usize> {
        Some(self.ranges(libc::PT_GNU_EH_FRAME).next()?.0.start)
    }

    /// Up to the end of the segment, which must be read-only.
    pub fn bytes_from(&self, address: usize) -> Option<&[u8]> {
        let (range, flags) = self
            .ranges(libc::PT_LOAD)
            .find(|it| it.0.contains(&address))?;
        // SAFETY: the segment is mapped and readable, and nothing writes to it.
        (flags & (libc::PF_R | libc::PF_W) == libc::PF_R)
            .then(|| unsafe { slice::from_raw_parts(address as _, range.end - address) })
    }

    pub fn span(&self) -> Range<usize> {
        let ranges = self.ranges(libc::PT_LOAD).map(|(range, _)| range);
        ranges
            .reduce(|first, last| first.start..last.end)
            .unwrap_or_default()
    }

    /// Writes words, each given after its address. Says whether the system allowed them all.
    ///
    /// # Safety
    /// The object has been relocated, and each word is as valid there as the one that it replaces.
    pub unsafe fn write(&self, mut words: Vec<(usize, usize)>) -> bool {
        words.sort_unstable();
        let mut is_whole = true;
        for words in words.chunk_by(|one, other| one.0 / PAGE == other.0 / PAGE) {
            let stays_on_page = |&(address, _): &(usize, usize)| address % PAGE <= PAGE - 8;
            is_whole &= words.iter().all(stays_on_page)
                && self.with_writable_page(words[0].0, || {
                    for &(address, word) in words {
                        // SAFETY: the caller's promise, and the page is writable.
                        unsafe { (address as *mut usize).write_unaligned(word) };
                    }
                });
        }
        is_whole
    }

    fn with_writable_page(&self, address: usize, action: impl FnOnce()) -> bool {
        let page = address & !(PAGE - 1);
        let mut loaded = self.ranges(libc::PT_LOAD);
        let Some((_, flags)) = loaded.find(|(range, _)| range.contains(&address)) else {
            return false;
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
        if read_only && !protect(libc::PROT_WRITE) {
            return false;
        }
        action();
        if read_only {
            protect(0);
        }
        true
    }
}
