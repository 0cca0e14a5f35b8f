#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tensortap/reader.h"

namespace tensortap::cli {

/// The program's exit status.
enum class Exit : std::uint8_t { done = 0, finding = 1, error = 2 };

/// What the command line said. Each command reads the members that it has options for.
struct Options {
  std::string run;
  std::string pattern = "*";
  std::string name;
  std::optional<std::string> value;  ///< a setting's, or a trigger's reason
  std::optional<std::int64_t> step;
  Query query;
  bool json = false;
  std::size_t values = 8;
  bool from_start = false;
  std::optional<double> timeout_seconds;
  std::optional<std::uint64_t> count;
  std::string other_run;
  std::vector<std::string> exclude;
  std::vector<std::string> rename;  ///< each is PATTERN=REPLACEMENT
  std::string match = "name";
  std::optional<double> rtol;
  std::optional<double> atol;
};

// One file each. They throw Error.
Exit ls(const Options& options);
Exit show(const Options& options);
Exit tail(const Options& options);
Exit status(const Options& options);
Exit diagnose(const Options& options);
Exit diff(const Options& options);
Exit verify(const Options& options);
Exit recover(const Options& options);
// These three share steer.cpp.
Exit set(const Options& options);
Exit peek(const Options& options);
Exit trigger(const Options& options);

/// Parses the arguments and runs the command that they name.
Exit run_command(int argc, char** argv);

}  // namespace tensortap::cli
