#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "tensortap/core/payload.h"
#include "tensortap/dtype.h"
#include "tensortap/kind.h"
#include "tensortap/ringbuffer/ring_layout.h"
#include "tensortap/status.h"

// What the Recorder and its writer put in the parts of the ring that are opaque to it. A change
// here changes ring::version.
namespace tensortap::detail::wire {

// The descriptors that the writer inherits. Its lock on the attempt is taken for it, so that the
// run does not look dead if the trainer dies while the writer is starting.
inline constexpr int ring_fd = 3;
inline constexpr int lock_fd = 4;
inline constexpr int folder_fd = 5;  ///< the attempt's
/// A pipe. The writer is no child of the trainer, so it sends its exit status here, as one byte.
inline constexpr int exit_status_fd = 6;
inline constexpr std::uint64_t fragment_grain = 4096;

/// A record's label. Its payload is `prefix_words` 8-byte words and then the data. The words are
/// the shape, a fragment's offset and its record's total size, padding and, last, a window
/// record's floor: the seq below which the window has aged out.
struct Label {
  std::uint64_t seq = 0;
  std::int64_t step = 0;
  std::int64_t ns_since_epoch = 0;
  std::uint32_t name = 0;  ///< a text in the annex, counting from 1; so are the next two
  std::uint32_t mode = 0;
  std::uint32_t attributes = 0;
  std::uint32_t call = 0;
  Kind kind = Kind::tensor;
  Series series = Series::tensors;
  DType dtype = DType::float32;
  Layout layout = Layout::dense;
  Encoding encoding = Encoding::raw;
  std::uint8_t flags = 0;
  std::uint8_t dimensions = 0;
  std::uint8_t prefix_words = 0;
};
static_assert(sizeof(Label) == ring::label_size);

inline constexpr std::uint8_t flag_fragment = 1U << 0U;
inline constexpr std::uint8_t flag_replaces = 1U << 1U;

/// Why the Recorder dropped a record.
enum class Reason : std::uint8_t {
  ring_full,
  writer_stalled,
  cannot_store,
  too_large,
  unsupported,
  no_memory,
  over_budget,
  cuda_graph,
  gpu_failed,
  too_many_names,
};
inline constexpr auto reason_names = std::to_array<std::string_view>(
    {"ring_full", "writer_stalled", "cannot_store", "too_large", "unsupported", "no_memory",
     "over_budget", "cuda_graph", "gpu_failed", "too_many_names"});

// The annex is the journal: texts, gaps and triggers, in entries of whole 8-byte words. They bypass
// the ring because they must never be dropped, and a restarted writer needs them all.

enum class EntryType : std::uint32_t { text = 1, gap = 2, trigger = 3, dropped_nonfinite = 4 };

struct EntryHead {
  EntryType type;
  std::uint32_t size;  ///< of what follows, without padding
};

/// A stretch of dropped records. One increment of `count` is what drops a record, so the counts
/// are exact wherever the trainer dies.
struct GapEntry {
  std::uint32_t name;
  std::uint32_t mode;
  Kind kind;
  Reason reason;
  std::atomic<std::int64_t> first_step;
  std::atomic<std::int64_t> last_step;
  std::atomic<std::uint64_t> count;
};

/// A trigger in the trainer. Its reason follows it.
struct TriggerEntry {
  std::uint64_t seq = 0;  ///< of the next record
  std::int64_t step = 0;
  std::uint32_t has_step = 0;
  std::uint32_t is_exception = 0;
};

// A `dropped_nonfinite` entry is a copy, for the alerts, of statistics or a number that had to be
// dropped: its Label, and then its payload with no shape.

constexpr std::size_t entry_size(std::size_t body) noexcept {
  return sizeof(EntryHead) + ((body + 7) / 8 * 8);
}

/// Text of bounded length, published by the store that follows `set`.
template <std::size_t Size>
struct BoundedText {
  std::array<char, Size> text;

  void set(std::string_view sentence) noexcept {
    text[sentence.copy(text.data(), text.size() - 1)] = '\0';
  }
  [[nodiscard]] std::string get() const {
    const std::string_view all(text.data(), text.size());
    return std::string(all.substr(0, all.find('\0')));
  }
};

using Sentence = BoundedText<512>;

/// A checked `set` or `peek`. The writer changes it only while every order is answered.
struct Order {
  BoundedText<64> id;
  BoundedText<1024> subject;  ///< the key, or the tensor's name
  BoundedText<3584> value;    ///< JSON
  std::uint8_t is_peek;
};

struct Reply {
  BoundedText<64> id;  ///< of its order
  std::int64_t step;
  std::uint32_t mode;
  std::uint8_t done;
  std::uint8_t compiled;
  Sentence message;
};

/// What the writer wants the user to be warned of, each once.
enum class Notice : std::uint8_t { disk_filling, low_disk, size_limit, late_error };
inline constexpr auto notice_names =
    std::to_array<std::string_view>({"disk_filling", "low_disk", "size_limit", "late_error"});
inline constexpr std::size_t notice_count = notice_names.size();

/// The highest of the steps that it was shown, none of them negative. One process writes it.
struct HighestStep {
  std::atomic<std::uint64_t> end;  ///< one past it, so that zeros mean none

  void include(std::int64_t step) noexcept {
    const std::uint64_t past = step < 0 ? 0 : static_cast<std::uint64_t>(step) + 1;
    if (past > end.load(std::memory_order_relaxed)) end.store(past, std::memory_order_relaxed);
  }
};

struct Mailbox {
  // The Recorder writes these.
  /// Taken before reserving; the value is the record's `seq`.
  alignas(128) std::atomic<std::uint64_t> attempted;
  alignas(128) std::atomic<std::uint64_t> flush_requested;
  std::atomic<RunState> ending;  ///< `running` until it closes
  HighestStep train_step_begun;
  /// Drops for which the annex had no room.
  std::array<std::atomic<std::uint64_t>, reason_names.size()> unplaced_drops;
  Sentence crash_cause;
  std::atomic<std::uint64_t> orders_answered;  ///< publishes `reply`
  Reply reply;

  // The writer writes these.
  alignas(128) std::atomic<std::uint64_t> flush_answered;
  std::atomic<std::int32_t> writer_pid;
  std::atomic<std::uint8_t> writer_ready;  ///< one has published its status
  std::atomic<std::uint8_t> writer_done;
  std::atomic<std::uint8_t> cannot_store;
  Sentence problem;
  std::atomic<std::uint64_t> orders_given;  ///< publishes `order`
  Order order;
  HighestStep train_step_stored;
  std::atomic<std::uint8_t> notices_given;  ///< a bit for each Notice, which publishes its text
  std::array<Sentence, notice_count> notices;

  /// Where the attempt's folder was last seen, for whoever finds the ring after both have died.
  /// The Recorder sets it, and the writer follows a move.
  BoundedText<2048> attempt_location;

  void notify(Notice notice, std::string_view text) noexcept {
    const auto index = static_cast<std::size_t>(notice);
    if (((notices_given >> index) & 1U) != 0) return;
    notices[index].set(text);
    notices_given |= static_cast<std::uint8_t>(1U << index);
  }
};
static_assert(sizeof(Mailbox) <= ring::mailbox_size);

inline Mailbox& mailbox_of(const ring::Regions& ring) noexcept {
  return *reinterpret_cast<Mailbox*>(ring.header->mailbox.data());
}

}  // namespace tensortap::detail::wire
