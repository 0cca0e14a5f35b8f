#pragma once

#include <exception>
#include <functional>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <utility>

namespace tensortap::detail {

/// Gives each warning once. Call it with no lock held: the host may run any code.
class Warnings {
 public:
  explicit Warnings(std::function<void(std::string_view)> show) : show_(std::move(show)) {}

  /// `make_message` runs only the first time for a `key`.
  template <typename MakeMessage>
  void once(std::string_view key, const MakeMessage& make_message) noexcept {
    try {
      if (is_first(key)) show(make_message());
    } catch (...) {  // NOLINT(bugprone-empty-catch): a warning must never stop the training
    }
  }

  /// Runs `work`. If that throws, it warns once, beginning with `what`, and returns false.
  template <typename Work>
  bool guard(const char* what, const Work& work) noexcept {
    try {
      work();
      return true;
    } catch (const std::exception& error) {
      warn_of_failure(what, error.what());
    } catch (...) {
      warn_of_failure(what, "an unknown exception");
    }
    return false;
  }

 private:
  void warn_of_failure(const char* what, const char* error) noexcept;
  bool is_first(std::string_view key);
  void show(std::string_view message) const;

  std::function<void(std::string_view)> show_;
  std::mutex mutex_;
  std::set<std::string, std::less<>> given_;
};

}  // namespace tensortap::detail
