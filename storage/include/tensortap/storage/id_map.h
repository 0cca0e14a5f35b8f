#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

namespace tensortap::detail {

/// A number for each id, 0 until it is set. An array look-up for small ids, without letting one
/// large id allocate a large array.
class IdMap {
 public:
  [[nodiscard]] std::uint32_t get(std::uint32_t id) const noexcept {
    if (id < small_.size()) return small_[id];
    if (id < small_limit) return 0;
    const auto found = large_.find(id);
    return found == large_.end() ? 0 : found->second;
  }

  void set(std::uint32_t id, std::uint32_t value) {
    if (id >= small_limit) {
      large_[id] = value;
      return;
    }
    if (id >= small_.size()) small_.resize(id + 1);
    small_[id] = value;
  }

 private:
  static constexpr std::uint32_t small_limit = std::uint32_t{1} << 18U;
  std::vector<std::uint32_t> small_;
  std::unordered_map<std::uint32_t, std::uint32_t> large_;
};

}  // namespace tensortap::detail
