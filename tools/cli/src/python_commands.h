#pragma once

#include <span>
#include <string_view>

// The commands that `python -m tensortap` runs. This is the only list of them.
namespace tensortap::cli {

struct PythonCommand {
  std::string_view name;
  std::string_view summary;
};

std::span<const PythonCommand> python_commands() noexcept;
bool is_python_command(std::string_view name) noexcept;

/// Replaces this process with Python, which runs the command `argv[1]`. Throws Error if no
/// interpreter has the package.
[[noreturn]] void hand_to_python(int argc, char** argv);

}  // namespace tensortap::cli
