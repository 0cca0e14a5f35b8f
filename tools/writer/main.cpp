#include <exception>
#include <iostream>
#include <string>
#include <vector>

#include "tensortap/writer/detach.h"
#include "tensortap/writer/recover.h"
#include "tensortap/writer/serve.h"

int main(int argc, char** argv) {
  using namespace tensortap::writer;
  try {
    const std::vector<std::string> arguments(argv + 1, argv + argc);
    if (arguments.size() == 1 && arguments[0] == "--clean-up") {
      return run_detached(clean_up_dead_rings);
    }
    if (arguments.size() == 2 && arguments[0] == "--recover") {
      return run_detached([&] { recover_attempt(arguments[1]); });
    }
    if (arguments.size() == 3 && !arguments[0].starts_with('-')) {
      return run_detached([&] { serve(arguments[0], std::stoi(arguments[1])); });
    }
    std::cerr << "A Recorder starts this program by itself. To drain a ring that was left "
                 "behind, run `tensortap recover RUN`.\n";
  } catch (const std::exception& error) {
    std::cerr << "tensortap-writer: " << error.what() << '\n';
  }
  return 2;
}
