#include <csignal>
#include <exception>
#include <new>
#include <tuple>

#include "commands.h"
#include "python_commands.h"
#include "terminal.h"

namespace tensortap::cli {
namespace {

Exit run(int argc, char** argv) {
  try {
    if (argc > 1 && is_python_command(argv[1])) hand_to_python(argc, argv);
    // A reader that has gone then shows as a failed write, and not as a death by signal.
    std::ignore = std::signal(SIGPIPE, SIG_IGN);
    const Exit exit = run_command(argc, argv);
    flush_output();
    return exit;
  } catch (const OutputClosed&) {
    return Exit::done;
  } catch (const std::bad_alloc&) {
    note("out of memory");
  } catch (const std::exception& error) {
    note(error.what());
  }
  return Exit::error;
}

}  // namespace
}  // namespace tensortap::cli

int main(int argc, char** argv) { return static_cast<int>(tensortap::cli::run(argc, argv)); }
