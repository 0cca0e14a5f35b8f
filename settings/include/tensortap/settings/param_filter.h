#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tensortap::detail {

/// Which tensors a rule for storing less applies to.
struct ParamFilter {
  /// Each may give the tensor's name, `grad/fc.weight`, or just the part after its first slash.
  std::vector<std::string> patterns{};
  /// Or the token of a predicate from `tensortap::predicate`.
  std::string predicate{};

  bool operator==(const ParamFilter&) const = default;

  [[nodiscard]] bool empty() const noexcept { return patterns.empty() && predicate.empty(); }
  /// Throws what the predicate throws, and Error if it was another process's.
  [[nodiscard]] bool matches(std::string_view name) const;
};

}  // namespace tensortap::detail
