//! Builds the included runtime and the recorder, for the binary to carry.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const PROFILE: &str = "embedded";

fn main() {
    for input in [
        "Cargo.lock",
        "Cargo.toml",
        "build.rs",
        "ledger",
        "recorder",
        "runtime",
    ] {
        println!("cargo::rerun-if-changed={input}");
    }
    let variable = |name| env::var_os(name).expect("Cargo sets it for build scripts");
    let target = variable("TARGET");
    // A folder of its own, as the outer Cargo holds the lock on the usual one. It lies beside ours,
    // since Clippy gets another OUT_DIR and would build it all again.
    let out = PathBuf::from(variable("OUT_DIR"));
    let folder = out
        .ancestors()
        .nth(2)
        .unwrap_or(&out)
        .join("mpiwhy-libraries");
    let status = Command::new(variable("CARGO"))
        .args(["build", "--locked", "--package", "mpiwhy-runtime"])
        .args(["--package", "mpiwhy-recorder"])
        .args(["--profile", PROFILE, "--target"])
        .arg(&target)
        .arg("--target-dir")
        .arg(&folder)
        .env("CARGO_BUILD_BUILD_DIR", &folder)
        // Lints and instrumentation are meant for the outer build.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("RUSTFLAGS")
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .status()
        .expect("Cargo can be started");
    assert!(status.success(), "the included libraries did not build");

    let built = folder.join(target).join(PROFILE);
    announce(
        "RUNTIME",
        &built.join("libmpi_abi.so"),
        &["runtime/include/mpi.h"],
    );
    announce("RECORDER", &built.join("libmpiwhy_recorder.so"), &[]);
}

/// Tells the compiler where a library is, and a hash of it and of the files that go with it.
fn announce(name: &str, library: &Path, others: &[&str]) {
    let mut hasher = DefaultHasher::new();
    for file in others.iter().map(Path::new).chain([library]) {
        fs::read(file)
            .expect("the library's files exist")
            .hash(&mut hasher);
    }
    println!("cargo::rustc-env={name}_LIBRARY={}", library.display());
    println!("cargo::rustc-env={name}_HASH={:016x}", hasher.finish());
}
