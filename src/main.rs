fn main() -> std::process::ExitCode {
    herdgate::run()
}
