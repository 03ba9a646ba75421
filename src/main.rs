fn main() -> std::process::ExitCode {
    mpiwhy::cli::main()
}
