//! Turns symbols into the names that their authors wrote.

use cpp_demangle::DemangleOptions;

/// Parsing a mangled name can take time far beyond its length.
const LONGEST_DEMANGLED: usize = 4096;

pub(super) fn demangle(symbol: &str) -> String {
    // Compilers mark their copies of a function: `solve.isra.0`, `solve.cold`, `solve._omp_fn.0`.
    let is_rust_legacy = symbol.starts_with("_ZN") && symbol.contains("..");
    let bare = match symbol.split_once('.') {
        Some((bare, _)) if !bare.is_empty() && !is_rust_legacy => bare,
        _ => symbol,
    };
    let demangled = (bare.len() <= LONGEST_DEMANGLED)
        .then(|| rust(bare).or_else(|| cpp(bare)).or_else(|| fortran(bare)));
    demangled.flatten().unwrap_or_else(|| bare.to_owned())
}

fn rust(symbol: &str) -> Option<String> {
    let demangled = rustc_demangle::try_demangle(symbol).ok()?;
    Some(format!("{demangled:#}"))
}

fn cpp(symbol: &str) -> Option<String> {
    // Without this check a C function named `f` would be read as the type `float`.
    symbol.starts_with("_Z").then_some(())?;
    let options = DemangleOptions::new().no_params().no_return_type();
    let parsed = cpp_demangle::Symbol::new(symbol).ok()?;
    parsed.demangle_with_options(&options).ok()
}

/// Module procedures as gfortran, Intel Fortran and flang name them, and the main program.
fn fortran(symbol: &str) -> Option<String> {
    let gnu = || symbol.strip_prefix("__")?.split_once("_MOD_");
    let intel = || symbol.strip_suffix('_')?.split_once("_mp_");
    let flang = || symbol.strip_prefix("_QM")?.split_once('P');
    match gnu().or_else(intel).or_else(flang) {
        Some((module, procedure)) => Some(format!("{module}::{procedure}")),
        None => matches!(symbol, "MAIN__" | "_QQmain").then(|| "MAIN".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn gives_the_name_that_the_author_wrote() {
        for (symbol, name) in [
            ("f", "f"),
            ("exchange.isra.0", "exchange"),
            ("_ZN6solver4Grid4stepEid", "solver::Grid::step"),
            ("_ZN6solver5TimerD2Ev.cold", "solver::Timer::~Timer"),
            ("_ZN4halo8exchange17h0123456789abcdefE", "halo::exchange"),
            ("_RNvCs1234_4halo8exchange", "halo::exchange"),
            ("__grid_MOD_swap_halo", "grid::swap_halo"),
            ("grid_mp_swap_halo_", "grid::swap_halo"),
            ("_QMgridPswap_halo", "grid::swap_halo"),
            ("MAIN__", "MAIN"),
            ("_Znot_mangled", "_Znot_mangled"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
    }
}
