#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>

#include "history/attempt_view.h"
#include "query/record_reduction.h"
#include "tensortap/record.h"

namespace tensortap::detail {

/// A record's bytes, whole, checked and decoded, in whatever Layout it has.
struct Payload {
  std::span<std::byte> bytes;  ///< aligned to 64 bytes
  std::shared_ptr<void> owner;
  bool lossy = false;
};

/// Its bytes are not set.
Payload allocate_payload(std::size_t size);

// Each takes a record's last row. They give nothing if part of the record has just expired or has
// not yet reached this machine, and throw DamageError if it is damaged.
std::optional<Payload> load_payload(AttemptView& view, const FoundRow& found);
std::optional<Record> load_record(AttemptView& view, const FoundRow& found);

}  // namespace tensortap::detail
