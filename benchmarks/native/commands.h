#pragma once

#include <chrono>
#include <exception>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iomanip>
#include <iostream>
#include <map>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

// The other end of harness/program.py: a command on each line, and a line of numbers in reply.
namespace tensortap::bench {

using Clock = std::chrono::steady_clock;
using Reply = std::vector<double>;

class Arguments {
 public:
  explicit Arguments(const std::string& line) : words_(line) {}

  std::string text() {
    std::string word;
    if (!(words_ >> std::quoted(word))) throw std::runtime_error("an argument is missing");
    return word;
  }
  std::int64_t number() { return std::stoll(text()); }

 private:
  std::istringstream words_;
};

using Commands = std::map<std::string, std::function<Reply(Arguments&)>>;

/// Serves until the input ends or a command fails. Returns the exit status.
inline int serve(const Commands& commands) {
  for (std::string line; std::getline(std::cin, line);) {
    try {
      Arguments arguments(line);
      for (const double number : commands.at(arguments.text())(arguments)) {
        std::cout << std::setprecision(17) << number << ' ';
      }
      std::cout << '\n' << std::flush;
    } catch (const std::exception& error) {
      std::cerr << line << ": " << error.what() << '\n';
      return 1;
    }
  }
  return 0;
}

inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

inline void read_exactly(std::istream& file, void* out, std::size_t size) {
  if (!file.read(static_cast<char*>(out), static_cast<std::streamsize>(size))) {
    throw std::runtime_error("the file is missing or too short");
  }
}

}  // namespace tensortap::bench
