#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "place.h"
#include "tensortap/config.h"

namespace tensortap::detail {

/// Builds a Value from a YAML or JSON parser's events and notes each key's line. Throws
/// BadValueError as soon as the file proves too deep or too large.
class TreeBuilder {
 public:
  static constexpr std::size_t max_depth = 32;

  explicit TreeBuilder(FileLines& lines) : lines_(&lines) {}

  // An anchor of 0 is none. In a mapping, keys and values take turns.
  void scalar(Value value, int line, std::size_t anchor = 0);
  void alias(std::size_t anchor, int line);
  void open(Value empty, int line, std::size_t anchor = 0);
  void close();
  /// The scalar before was YAML's unquoted `<<`.
  void note_merge();

  Value take() { return std::move(root_); }

  [[noreturn]] void fail(int line, std::string_view complaint) const;
  [[noreturn]] void fail_too_deep(int line) const;

 private:
  struct Open {
    Value value;
    int line;
    std::size_t anchor;
    std::optional<std::string> key{};  ///< that waits for its value
    bool merges = false;
  };

  void charge(const Value& value, std::size_t depth, int line);
  void note_line(int line);
  void attach(Value value, int line, std::size_t anchor);

  FileLines* lines_;
  Value root_;
  std::vector<Open> open_;
  std::map<std::size_t, Value> anchors_;
  std::size_t weight_ = 0;
};

}  // namespace tensortap::detail
