#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "ranks/share.h"
#include "tensortap/record.h"

namespace tensortap::detail {

/// Puts the shards of one tensor in their places, holding none of them.
class Assembly {
 public:
  /// Throws Error if `record` does not fit those before it, or its place is not known.
  void add(const Record& record, const Shard& shard);
  /// The whole, with the other members of the first shard. Throws Error if part is not filled.
  Record finish();

 private:
  Record whole_;
  std::shared_ptr<Record> mask_;
  std::uint64_t filled_ = 0;  // elements
};

}  // namespace tensortap::detail
