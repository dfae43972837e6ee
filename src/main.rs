fn main() -> std::process::ExitCode {
    bpa_operator::cli::main()
}
