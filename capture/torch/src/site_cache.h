#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>

#include "tensortap/capture/engine.h"

namespace tensortap::detail {

/// The sites behind names that arrive as text on every call. Each thread keeps its own, so a
/// look-up takes no lock and builds no string.
template <typename Sites>
class SiteCache {
 public:
  /// `resolve()` gives the sites of a name that this cache has not seen with these `hooks`.
  template <typename Resolve>
  Sites& find(const std::shared_ptr<Engine>& engine, std::string_view name, Resolve resolve) {
    if (owner_.owner_before(engine) || engine.owner_before(owner_)) {
      owner_ = engine;
      sites_.clear();
    }
    if (const auto found = sites_.find(name); found != sites_.end()) return found->second;
    if (sites_.size() == max_names) sites_.clear();
    return sites_.emplace(name, resolve()).first->second;
  }

 private:
  /// Bounds the memory of a trainer that puts its step number in names.
  static constexpr std::size_t max_names = 1U << 16U;

  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };
  std::weak_ptr<Engine> owner_;
  std::unordered_map<std::string, Sites, Hash, std::equal_to<>> sites_;
};

}  // namespace tensortap::detail
