#include "reducers/shard_places.h"

#include <nlohmann/json.hpp>

namespace tensortap::detail {

const ShardPlace* ShardPlaces::find(const Site& site) {
  const std::uint32_t id = site.attributes_id.load(std::memory_order_relaxed);
  if (id == 0) return nullptr;
  const std::scoped_lock lock(mutex_);
  const auto [entry, is_new] = by_attributes_.try_emplace(id);
  std::optional<ShardPlace>& place = entry->second;
  if (is_new) {
    const auto shard =
        nlohmann::json::parse(journal_.interned(id)).value("shard", nlohmann::json());
    if (shard.is_object()) {
      place = {.shape = shard.value("shape", decltype(ShardPlace::shape)()),
               .slices = shard.value("slices", decltype(ShardPlace::slices)())};
    }
  }
  return place ? &*place : nullptr;
}

}  // namespace tensortap::detail
