fn main() -> std::process::ExitCode {
    outlast_cli::main(Vec::new())
}
