#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#ifndef TENSORTAP_WRITER_PATH
#define TENSORTAP_WRITER_PATH ""
#endif

namespace tensortap::detail {

/// What a Recorder needs from the language that embeds it. The defaults suit C++.
struct Host {
  /// The writer program. TENSORTAP_WRITER in the environment comes first; after this, one beside
  /// the running program and one on PATH. CMake defines the macro for whoever links the library.
  std::filesystem::path writer = TENSORTAP_WRITER_PATH;
  /// Unset: from the launcher's environment.
  std::optional<int> rank{};
  std::optional<int> world_size{};
  /// A JSON object that describes the run, such as its hyperparameters. `Reader::meta` returns it.
  std::string meta = "{}";
  /// Shows a warning, on a thread that is calling the Recorder and with no lock held. Unset:
  /// standard error.
  std::function<void(std::string_view)> warn{};
  /// Runs `wait`, which may sleep for long, for instance with the GIL released. Unset: directly.
  std::function<void(const std::function<void()>& wait)> run_blocking{};
  /// Asks the user for `run.if_exists: ask`; gives nothing where there is no terminal. Unset:
  /// standard input.
  std::function<std::optional<std::string>(std::string_view question)> ask{};
};

}  // namespace tensortap::detail
