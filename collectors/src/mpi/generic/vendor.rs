//! Names a library from the texts that its `MPI_Get_library_version` would print.

use itertools::Itertools;
use snapshot::Library;

use crate::arch::{addresses_taken, direct_callees};
use crate::memory::Address;
use crate::mpi::Target;

const PRINTERS: [&str; 2] = ["MPIR_Get_library_version_impl", "PMPI_Get_library_version"];
const CODE_BYTES: usize = 256;
const MOST_TEXT_BYTES: u64 = 128;

/// A banner's words and the library's name. Derivatives come first, as they may mention MPICH.
const BANNERS: [(&str, &str); 5] = [
    ("Intel(R) MPI Library", "Intel MPI"),
    ("CRAY MPICH", "Cray MPICH"),
    ("MVAPICH", "MVAPICH"),
    ("Open MPI", "Open MPI"),
    ("MPICH Version", "MPICH"),
];

pub fn identify(target: &Target<'_>) -> Library {
    let code_at = |start: Address| target.memory.array::<CODE_BYTES>(start).ok();
    let printers = PRINTERS.iter().filter_map(|name| target.address_of(name));
    // In a stripped library, the function that prints has no name.
    let callees = printers.clone().filter_map(|start| {
        let code = code_at(start)?;
        Some(direct_callees(&code, start.0).map(Address).collect_vec())
    });
    let text_at = |address| target.memory.c_string(address, MOST_TEXT_BYTES).ok();
    let found = printers.chain(callees.flatten()).find_map(|start| {
        let code = code_at(start)?;
        let taken = addresses_taken(&code, start.0).map(Address);
        read_banner(&taken.filter_map(text_at).collect_vec())
    });
    let (name, version) = found.unwrap_or(("an unknown MPI", None));
    let version = match name {
        // A derivative has this too, with the version of the MPICH that it started from.
        "MPICH" => (target.text("MPII_Version_string", MOST_TEXT_BYTES)).or(version),
        _ => version,
    };
    Library {
        name: name.into(),
        version,
        transport: (target.text("MPII_Version_device", MOST_TEXT_BYTES))
            .filter(|it| !it.is_empty()),
    }
}

/// The library's name and version, from the texts that one function takes.
fn read_banner(texts: &[String]) -> Option<(&'static str, Option<String>)> {
    let (name, index) = BANNERS.into_iter().find_map(|(words, name)| {
        Some((name, texts.iter().position(|text| text.contains(words))?))
    })?;
    let version = match name {
        // Its format has many arguments, which come in any order. Only one is a bare version.
        "MPICH" => (texts.iter()).find_map(|it| version_in(it).filter(|version| version == it)),
        // It is in the banner, or is the argument that goes with that format.
        _ => texts[index..].iter().take(2).find_map(|it| version_in(it)),
    };
    Some((name, version))
}

fn version_in(text: &str) -> Option<String> {
    let is_version =
        |word: &&str| word.starts_with(|c: char| c.is_ascii_digit()) && word.contains('.');
    text.split_whitespace().find(is_version).map(str::to_owned)
}
