#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "tensortap/protocol/wire.h"
#include "tensortap/ringbuffer/ring_consumer.h"
#include "tensortap/ringbuffer/ring_memory.h"
#include "tensortap/status.h"

namespace tensortap::detail {

/// `Recorder::trigger`, or an exception that left a step.
struct TriggerCall {
  std::uint64_t seq = 0;  ///< of the next record
  std::optional<std::int64_t> step;
  bool exception = false;
  std::string_view reason;
};

/// Reads the texts and losses that a Recorder keeps beside its ring, trusting none of it.
class JournalReader {
 public:
  explicit JournalReader(const ring::Memory& memory) : memory_(memory) {}

  /// Nothing for an id that was never defined. Valid while the ring is mapped.
  std::optional<std::string_view> text(std::uint32_t id) {
    if (id >= texts_.size()) catch_up();
    return id < texts_.size() ? std::optional(texts_[id]) : std::nullopt;
  }

  std::vector<Gap> gaps();

  /// All so far, in order. Valid until the next call of any member.
  std::span<const TriggerCall> triggers() {
    catch_up();
    return triggers_;
  }

  /// Likewise: the dropped records in which a name turned non-finite, as the ring would have them.
  std::span<const ring::Entry> dropped_nonfinite() {
    catch_up();
    return dropped_nonfinite_;
  }

  /// The state and the counts as the Recorder has them now, given what is stored.
  RankStatus status(std::uint64_t stored);

 private:
  void catch_up();

  const ring::Memory& memory_;
  std::size_t read_ = 0;
  std::vector<std::string_view> texts_{""};
  std::vector<const wire::GapEntry*> gaps_;
  std::vector<TriggerCall> triggers_;
  std::vector<ring::Entry> dropped_nonfinite_;
};

}  // namespace tensortap::detail
