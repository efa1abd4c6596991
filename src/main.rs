//! The `corelog` command.

fn main() -> std::process::ExitCode {
    corelog::run_command_line()
}
