//! The seccomp filter of a sandbox. The kernel carries out nothing for it but two calls of ours,
//! and neither reaches past the sandbox's own memory.

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};

use crate::arch::AUDIT_ARCH;

/// A waiting loop makes these calls on every pass, so they get their answer without a stop: nothing
/// has happened.
const WAITS: [i64; 6] = [
    libc::SYS_sched_yield,
    libc::SYS_epoll_wait,
    libc::SYS_epoll_pwait,
    libc::SYS_nanosleep,
    libc::SYS_clock_nanosleep,
    libc::SYS_restart_syscall,
];

/// How we map the sandbox's own file. No other way of mapping is let through.
pub const MAP_FLAGS: i32 = libc::MAP_SHARED | libc::MAP_FIXED | libc::MAP_POPULATE;

// Offsets in `seccomp_data`.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;

const fn argument(index: u32) -> u32 {
    16 + 8 * index
}

/// One `sock_filter`.
fn instruction(code: u32, skip_if_false: usize, operand: u32) -> u64 {
    u64::from(code) | (skip_if_false as u64) << 24 | u64::from(operand) << 32
}

/// Ends the filter with `action` if each field has its value.
fn rule(conditions: &[(u32, u32)], action: u32) -> Vec<u64> {
    let mut code = Vec::new();
    for (index, &(field, value)) in conditions.iter().enumerate() {
        let rest = 2 * (conditions.len() - index) - 1;
        code.push(instruction(BPF_LD | BPF_W | BPF_ABS, 0, field));
        code.push(instruction(BPF_JMP | BPF_JEQ | BPF_K, rest, value));
    }
    code.push(instruction(BPF_RET | BPF_K, 0, action));
    code
}

/// `file` is the descriptor of the sandbox's own memory.
pub fn program(file: i32) -> Vec<u64> {
    let call = |number: i64, arguments: &[(u32, u32)], action| {
        let native = [(NUMBER, number as u32), (ARCH, AUDIT_ARCH)];
        rule(&[&native, arguments].concat(), action)
    };
    let own_file = [(argument(3), MAP_FLAGS as u32), (argument(4), file as u32)];
    let waits = WAITS.map(|number| call(number, &[], libc::SECCOMP_RET_ERRNO));
    let others = [
        call(libc::SYS_mmap, &own_file, libc::SECCOMP_RET_ALLOW),
        call(
            libc::SYS_setitimer,
            &[(argument(0), libc::ITIMER_REAL as u32)],
            libc::SECCOMP_RET_ALLOW,
        ),
        rule(&[(ARCH, AUDIT_ARCH)], libc::SECCOMP_RET_TRAP),
        // The calls of 32-bit programs have other numbers.
        rule(&[], libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
    ];
    [waits.concat(), others.concat()].concat()
}
