#include <exception>
#include <iostream>
#include <string_view>
#include <vector>

#include "tensortap/writer/recover.h"
#include "tensortap/writer/serve.h"

int main(int argc, char** argv) {
  try {
    const std::vector<std::string_view> arguments(argv + 1, argv + argc);
    if (arguments.size() == 2 && arguments[0] == "--recover") {
      tensortap::writer::recover_attempt(arguments[1]);
    } else if (arguments.size() == 1 && !arguments[0].starts_with('-')) {
      tensortap::writer::serve(arguments[0]);
    } else {
      std::cerr << "A Recorder starts this program by itself. To drain a ring that was left "
                   "behind, run `tensortap recover RUN`.\n";
      return 2;
    }
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "tensortap-writer: " << error.what() << '\n';
    return 2;
  }
}
