#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "tensortap/core/payload.h"
#include "tensortap/dtype.h"
#include "tensortap/kind.h"
#include "tensortap/storage/segment_texts.h"
#include "tensortap/storage/window.h"

namespace tensortap::detail {

/// A record, or one fragment of a large one.
struct Piece {
  Text name{};
  Text mode{};
  Text attributes{};  ///< a JSON object, such as a shard's place in its tensor, or empty
  Kind kind = Kind::tensor;
  Series series = Series::tensors;
  DType dtype = DType::float32;  ///< of the tensor, whatever the kind; so is the shape
  std::span<const std::int64_t> shape{};
  Layout layout = Layout::dense;
  /// A wish: what it does not suit, or would not shrink, is stored raw.
  Encoding encoding = Encoding::raw;
  /// Hides the earlier records with this name, kind, mode, step and call in this attempt.
  bool replaces = false;
  std::int64_t step = 0;
  std::uint32_t call = 0;
  std::uint64_t seq = 0;  ///< unique in the attempt, and shared by a record's fragments
  std::int64_t ns_since_epoch = 0;
  /// Fragments come in order, maybe between those of other records, and start at multiples of
  /// 4096. The one that reaches `total_size` makes the record visible; it may never come.
  std::uint64_t offset = 0;
  std::uint64_t total_size = 0;
  std::span<const std::byte> bytes{};  ///< must stay valid until the next commit
  std::uint64_t window_floor = 0;      ///< in the window: the seq below which it has aged by now
};

struct StoreOptions {
  bool fsync = false;
  std::uint64_t memory_limit = std::uint64_t{128} << 20U;
  std::optional<std::uint64_t> max_size{};  ///< of the whole run
  std::optional<std::uint64_t> min_free{};  ///< unset: 5% of the disk or 10 GiB, whichever is less
  std::uint64_t window_size = std::numeric_limits<std::uint64_t>::max();
  bool background = false;  ///< compacts and syncs sealed segments on other threads
};

/// What the user should know, each a sentence or empty.
struct StoreWarnings {
  std::string low_disk;    ///< records are being refused
  std::string size_limit;  ///< the rank does not fit its share of max_size
  std::string late_error;  ///< a sealed segment has not reached the disk
};

/// Called often during long work, from any thread, to tell it from a disk that hangs.
using Heartbeat = std::function<void()>;

/// Appends to one attempt's segments. One per attempt, on one thread.
///
/// A failure throws Error with the cause, or std::bad_alloc, and leaves the files as a kill would.
/// Then destroy the object, make another, and append again from the last commit that returned:
/// a series skips what it already has, so each piece is stored once.
class AttemptWriter {
 public:
  /// Takes up whatever an earlier writer committed in the `attempt` folder.
  AttemptWriter(
      const std::filesystem::path& attempt, const StoreOptions& options,
      Heartbeat heartbeat = [] {});
  /// Neither commits nor seals.
  ~AttemptWriter();

  /// `position` is the piece's place in the ring. It rises from call to call. A disk that is low
  /// may refuse it.
  void append(std::uint64_t position, const Piece& piece);
  /// Shows readers all that was appended.
  void commit();
  /// Commits, and takes up what the background has finished. Call it now and then.
  void tend();
  /// Commits, then seals, compacts and syncs the open segments. Appending may go on in new ones.
  void seal();

  // The flight recorder's window, as committed.
  /// Whether it has ever held a record.
  [[nodiscard]] bool has_window() const noexcept;
  /// Discards whole segments, so more may stay than `rule` asks for.
  void age_window(const WindowRule& rule);
  /// The size of the segments that hold any record of `ranges`.
  [[nodiscard]] std::uint64_t window_bytes(std::span<const SeqRange> ranges) const;
  [[nodiscard]] WindowExtent window_extent(SeqRange range) const;

  /// Whole records committed in this attempt, by earlier writers too, expired or not.
  [[nodiscard]] std::uint64_t stored() const noexcept;
  /// The same for those that a low disk has kept out.
  [[nodiscard]] std::uint64_t refused() const noexcept;
  [[nodiscard]] StoreWarnings warnings() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tensortap::detail
