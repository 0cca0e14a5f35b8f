#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensortap/config.h"

namespace tensortap::detail {

/// The keys and list positions that lead to a value.
using ValuePath = std::vector<std::string>;

/// Where a file's values stand.
struct FileLines {
  std::string file;
  std::map<ValuePath, int> lines;
};

/// Where a value was given, for messages.
class Place {
 public:
  /// In code.
  Place() = default;
  /// The top of `file`, which must outlive this.
  explicit Place(const FileLines& file) : file_(&file) {}

  [[nodiscard]] Place key(std::string_view key) const;
  [[nodiscard]] Place item(std::size_t index) const;

  /// Throws BadValueError("<file>:<line>: <key> <complaint>").
  [[noreturn]] void fail(std::string_view complaint) const;
  /// Fails with "must be <wanted>, not <given>."
  [[noreturn]] void reject(const Value& given, std::string_view wanted) const;
  /// Fails with "is not <what>", and the one of `known` that is nearest to `given`, or all of them.
  [[noreturn]] void unknown(std::string_view what, std::string_view given,
                            std::span<const std::string> known) const;

 private:
  [[nodiscard]] Place child(std::string step, const std::string& label) const;

  const FileLines* file_ = nullptr;
  ValuePath path_;
  std::string label_;
  int line_ = 1;
};

/// "a, b or c"
std::string alternatives(std::span<const std::string> words);

/// Printable, and cut short if it is long.
std::string excerpt(std::string_view text);

}  // namespace tensortap::detail
