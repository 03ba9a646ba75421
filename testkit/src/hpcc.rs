//! Debian's build of the HPC Challenge benchmark, a real application that checks its own results.

use std::fs;

use super::{Launch, Mpi, require};

pub fn has_hpcc() -> bool {
    Mpi::OpenMpi4.is_available() && require(fs::exists("/usr/bin/hpcc").unwrap(), "hpcc")
}

/// Two ranks, on a matrix of this order. They write `hpccoutf.txt`.
pub fn hpcc(order: u32) -> Launch {
    let input = Mpi::OpenMpi4.script("hpcc.dat");
    let script = format!(r#"sed '/matrix order/s/^[0-9]*/{order}/' "$INPUT" > hpccinf.txt"#);
    Launch::of(input.mpi.tool("mpiexec"))
        .args(["-n", "2", "hpcc"])
        .using(&input)
        .env("INPUT", input.path.to_str().unwrap())
        .within_script(&format!(r#"{script} && exec "$@""#))
}
