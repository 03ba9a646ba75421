//! Names the library, and lists the header's functions that it refuses.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

/// The parts of the standard that the runtime lacks, each with how its functions start.
/// Every other function of the header must be in `src/api`; a test links them all.
const LACKING: [(&str, &str); 7] = [
    (
        "one-sided communication",
        "Win_ Put Get( Get_c( Get_accumulate Accumulate Rput Rget Raccumulate Fetch_and_op \
         Compare_and_swap",
    ),
    ("file I/O", "File_ Register_datarep"),
    (
        "dynamic processes",
        "Comm_spawn Comm_accept Comm_connect Comm_join Comm_disconnect Open_port Close_port \
         Publish_name Unpublish_name Lookup_name",
    ),
    (
        "Fortran support",
        "Type_create_f90_ Abi_set_fortran_ Abi_get_fortran_booleans",
    ),
    ("sessions", "Session_ Group_from_session_pset"),
    ("partitioned messages", "Psend Precv Pready Parrived"),
    ("tool interface", "T_"),
];

fn main() {
    println!("cargo::rerun-if-changed=include/mpi.h");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libmpi_abi.so.1");

    // Rust links with `cc`, so it is there.
    let header = Command::new("cc")
        .args(["-E", "-P", "include/mpi.h"])
        .output()
        .expect("cc can be started");
    assert!(header.status.success(), "cc cannot read mpi.h");
    let header = String::from_utf8_lossy(&header.stdout);
    let list: String = header.split(';').filter_map(refusal).collect();
    let folder = env::var_os("OUT_DIR").expect("Cargo sets it for build scripts");
    fs::write(Path::new(&folder).join("refused.rs"), list).expect("OUT_DIR can be written");
}

/// A line for `src/api/refused.rs`, if this declares a function that is lacking.
fn refusal(declaration: &str) -> Option<String> {
    let (name, parameters) = (declaration.trim().strip_prefix("int MPI_")?).split_once('(')?;
    let name = name.trim();
    if name.ends_with("_toint") {
        return None;
    }
    let fits = |start| format!("{name}(").starts_with(start);
    let (part, _) = LACKING.iter().find(|it| it.1.split(' ').any(fits))?;
    let is_comm = |it: &str| it.trim().starts_with("MPI_Comm ") && !it.contains('*');
    let before_comm = parameters.split(',').position(is_comm);
    let parameters = before_comm.map_or(String::new(), |count| "usize ".repeat(count) + "; comm");
    Some(format!("refused!(MPI_{name}({parameters}), {part:?});\n"))
}
