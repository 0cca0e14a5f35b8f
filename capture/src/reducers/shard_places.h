#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>

#include "routing/site.h"
#include "tensortap/core/reducer.h"
#include "transport/journal.h"

namespace tensortap::detail {

/// Reads from a site's attributes where its tensor lies in the whole. Any thread may call it.
class ShardPlaces {
 public:
  explicit ShardPlaces(Journal& journal) noexcept : journal_(journal) {}

  /// Null unless it is a shard. The place stays for good.
  const ShardPlace* find(const Site& site);

 private:
  Journal& journal_;
  std::mutex mutex_;
  std::map<std::uint32_t, std::optional<ShardPlace>> by_attributes_;
};

}  // namespace tensortap::detail
