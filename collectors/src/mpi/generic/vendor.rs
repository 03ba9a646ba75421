//! Names a library from the texts that its `MPI_Get_library_version` would print.

use itertools::Itertools;
use snapshot::Library;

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
    let text_at = |address| target.memory.c_string(address, MOST_TEXT_BYTES).ok();
    let taken = PRINTERS.map(|name| target.taken_by::<CODE_BYTES>(name).unwrap_or_default());
    let texts = taken
        .into_iter()
        .flatten()
        .filter_map(text_at)
        .collect_vec();
    let banner = BANNERS.into_iter().find_map(|(words, name)| {
        Some((name, texts.iter().position(|text| text.contains(words))?))
    });
    let version = match banner {
        // A derivative has this too, with the version of the MPICH that it started from.
        Some(("MPICH", _)) => target.text("MPII_Version_string", MOST_TEXT_BYTES),
        // It is in the banner, or is the argument that goes with that format.
        Some((_, index)) => texts[index..].iter().take(2).find_map(|it| version_in(it)),
        None => None,
    };
    Library {
        name: banner.map_or("an unknown MPI", |(name, _)| name).into(),
        version,
        transport: (target.text("MPII_Version_device", MOST_TEXT_BYTES))
            .filter(|it| !it.is_empty()),
    }
}

fn version_in(text: &str) -> Option<String> {
    let is_version =
        |word: &&str| word.starts_with(|c: char| c.is_ascii_digit()) && word.contains('.');
    text.split_whitespace().find(is_version).map(str::to_owned)
}
