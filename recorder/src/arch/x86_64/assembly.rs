//! The functions that must leave a call's registers and stack as they found them.
#![allow(unsafe_code)]

/// Defines `stub`. It jumps to the first word of `function`, or if that is zero, calls the second.
///
/// Every argument of every function is an integer or a pointer, so saving the six registers beside
/// the caller's stack makes [`Arguments`](super::Arguments) for any signature in any ABI.
macro_rules! stub {
    ($name:ident, $function:path) => {
        // Exported for the backtraces of crashes, since the library's own name now leads here.
        #[unsafe(export_name = concat!("mpiwhy_MPI_", stringify!($name)))]
        #[unsafe(naked)]
        extern "C" fn stub() {
            std::arch::naked_asm!(
                // A local symbol, which names the frame in our reports.
                concat!(".type MPI_", stringify!($name), ", @function"),
                concat!("MPI_", stringify!($name), ":"),
                ".cfi_startproc",
                "mov r11, [rip + {function}]",
                "test r11, r11",
                "jnz 2f",
                "sub rsp, 56",
                ".cfi_adjust_cfa_offset 56",
                "mov [rsp], rdi",
                "mov [rsp + 8], rsi",
                "mov [rsp + 16], rdx",
                "mov [rsp + 24], rcx",
                "mov [rsp + 32], r8",
                "mov [rsp + 40], r9",
                "mov [rsp + 48], rbp",
                "mov rdi, rsp",
                "lea rsi, [rip + {function}]",
                "call [rsi + 8]",
                "add rsp, 56",
                ".cfi_adjust_cfa_offset -56",
                "ret",
                "2: jmp r11",
                ".cfi_endproc",
                concat!(".size MPI_", stringify!($name), ", . - MPI_", stringify!($name)),
                function = sym $function,
            )
        }
    };
}

/// A `lea` and a `jmp`.
pub const SPARE_STUB_BYTES: usize = 12;

/// The body of a naked function that is `count` stubs in a row. Each gives `enter` an address within
/// itself, and jumps to the result with every argument in place.
macro_rules! spare_stubs {
    ($count:expr, $enter:path) => {
        std::arch::naked_asm!(
            ".cfi_startproc",
            ".rept {count}",
            "lea r11, [rip]",
            // Spelled out, since the assembler would shorten the last few jumps.
            ".byte 0xe9",
            ".long 2f - . - 4",
            ".endr",
            "2:",
            ".irp register, rdi, rsi, rdx, rcx, r8, r9, rax",
            "push \\register",
            ".cfi_adjust_cfa_offset 8",
            ".endr",
            "sub rsp, 128",
            ".cfi_adjust_cfa_offset 128",
            ".irp number, 0, 1, 2, 3, 4, 5, 6, 7",
            "movups [rsp + 16 * \\number], xmm\\number",
            ".endr",
            "mov rdi, r11",
            "call {enter}",
            "mov r11, rax",
            ".irp number, 0, 1, 2, 3, 4, 5, 6, 7",
            "movups xmm\\number, [rsp + 16 * \\number]",
            ".endr",
            "add rsp, 128",
            ".cfi_adjust_cfa_offset -128",
            ".irp register, rax, r9, r8, rcx, rdx, rsi, rdi",
            "pop \\register",
            ".cfi_adjust_cfa_offset -8",
            ".endr",
            "jmp r11",
            ".cfi_endproc",
            count = const $count,
            enter = sym $enter,
        )
    };
}

/// The body of a naked function that hands its own return address to `function`.
macro_rules! pass_return_address {
    ($function:path) => {
        std::arch::naked_asm!("mov rdi, [rsp]", "jmp {}", sym $function)
    };
}

pub(crate) use {pass_return_address, spare_stubs, stub};

// The standard library refers to the unwinder, though no panic here unwinds. Linking it would
// load the system's `libgcc_s` ahead of a newer one that the program brings.
std::arch::global_asm!(
    ".pushsection .text.no_unwinder, \"ax\"",
    ".irp name, Backtrace, GetDataRelBase, GetIP, GetIPInfo, GetLanguageSpecificData",
    ".globl _Unwind_\\name; .hidden _Unwind_\\name; _Unwind_\\name:",
    ".endr",
    ".irp name, GetRegionStart, GetTextRelBase, SetGR, SetIP",
    ".globl _Unwind_\\name; .hidden _Unwind_\\name; _Unwind_\\name:",
    ".endr",
    "xor eax, eax",
    "ret",
    ".globl _Unwind_Resume; .hidden _Unwind_Resume; _Unwind_Resume: ud2",
    ".popsection",
);
