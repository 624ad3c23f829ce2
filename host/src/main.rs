//! The `muster` binary.

fn main() -> std::process::ExitCode {
    muster_launch::main()
}
