#include "tensortap/storage/attempt_writer.h"

#include <fmt/format.h>

#include <future>
#include <utility>

#include "compact/compactor.h"
#include "retention/retention.h"
#include "retention/window_ageing.h"
#include "tensortap/core/clock.h"
#include "tensortap/core/text.h"
#include "tensortap/error.h"
#include "write/free_space.h"
#include "write/late_sync.h"
#include "write/leftovers.h"
#include "write/refusals.h"
#include "write/segment_sizing.h"
#include "write/segment_writer.h"

namespace tensortap::detail {
namespace fs = std::filesystem;
namespace {

// Rolling a segment takes milliseconds, which short steps must not pay one by one.
constexpr std::chrono::milliseconds shortest_window_segment{500};

// Past this many sealed segments that await compaction, storing waits for it.
constexpr std::size_t most_uncompacted = 16;

std::launch launch_policy(const StoreOptions& options) {
  return options.background ? std::launch::async | std::launch::deferred : std::launch::deferred;
}

const char* flaw_of(const Piece& piece) noexcept {
  if (!holds_kind(piece.series, piece.kind)) {
    return "its series does not hold its kind";
  }
  if (element_size(piece.dtype) == 0 || piece.layout > Layout::masked ||
      piece.encoding > Encoding::mx8_e4m3) {
    return "its dtype, layout or encoding is unknown";
  }
  if (piece.name.text.size() > max_name_bytes) return "its name is too long";
  if (std::max({piece.name.id, piece.mode.id, piece.attributes.id}) >= first_shape_id) {
    return "a text's id is too large";
  }
  if (piece.shape.size() > max_dimensions ||
      std::ranges::any_of(piece.shape, [](std::int64_t extent) { return extent < 0; })) {
    return "its shape has too many dimensions, or a negative one";
  }
  if (piece.offset > piece.total_size || piece.bytes.size() > piece.total_size - piece.offset) {
    return "its bytes lie outside the record";
  }
  if (piece.kind == Kind::stats &&
      (piece.bytes.size() != sizeof(Stats) || piece.total_size != sizeof(Stats))) {
    return "its statistics have the wrong size";
  }
  return nullptr;
}

}  // namespace

struct AttemptWriter::State {
  struct Tail {
    std::uint64_t end_position = 0;  // of what has been appended
    std::uint64_t stored = 0;        // of what has been committed
    std::unique_ptr<SegmentWriter> writer;
    Clock::time_point opened;
  };

  fs::path folder;
  StoreOptions options;
  Heartbeat heartbeat;
  FreeSpace free_space;
  Ledger ledger;
  Refusals refusals{ledger};
  Compactor compactor{folder, ledger, launch_policy(options), heartbeat};
  Retention retention{folder, ledger, compactor, options};
  LateSync late_sync{launch_policy(options), heartbeat};
  bool adopted = adopt_unlisted(folder, ledger);
  std::array<Tail, series_count> tails;
  std::uint64_t seen_seq = 0;  // above that of every piece so far
  std::uint64_t settled_seq = 0;
  bool tidy = false;

  State(const fs::path& attempt, const StoreOptions& store_options, Heartbeat beat)
      : folder(fs::absolute(attempt)),
        options(store_options),
        heartbeat(std::move(beat)),
        free_space(folder, options.min_free),
        ledger(read_ledger(folder, LedgerPart::all)) {
    for (const Series series : every_series) {
      if (ledger.of(series).empty()) continue;
      const Commit commit = latest_commit(folder, ledger.of(series).back());
      tails.at(slot_of(series)).end_position = commit.end_position;
      tails.at(slot_of(series)).stored = commit.stored;
      settled_seq = std::max(settled_seq, commit.settled_seq);
    }
    seen_seq = settled_seq;
  }

  [[nodiscard]] SegmentLimits limits() const {
    return segment_limits(options.memory_limit, rank_share(folder, options));
  }

  static void stop_filling(Tail& tail) {
    if (tail.writer) tail.writer->check();
    tail.writer.reset();
  }

  /// Seals every listed segment that nobody is filling. Returns whether the ledger changed.
  bool seal_closed() {
    bool changed = false;
    for (const Series series : every_series) {
      auto& entries = ledger.of(series);
      const std::size_t filling = tails.at(slot_of(series)).writer ? 1 : 0;
      for (LedgerEntry& entry : std::span(entries).first(entries.size() - filling)) {
        if (entry.state != SegmentState::open) continue;
        changed = true;
        if (seal_segment(folder, entry, options.fsync)) {
          // Curves are synced as they are compacted, and most of the window never needs the disk.
          if (series == Series::tensors) late_sync.add(folder / segment_file_name(entry.locator));
          continue;
        }
        entry.state = SegmentState::lost;
        entry.commit.steps.last = StepRange{}.last;
      }
      std::erase_if(entries, [](const LedgerEntry& entry) {
        return entry.state == SegmentState::sealed && entry.commit.used.rows == 0;
      });
    }
    return changed;
  }

  /// Finishes whatever an earlier writer was doing when it stopped.
  void tidy_up() {
    if (tidy) return;
    const bool trusted = ledger.generation > 0;
    if (seal_closed() || adopted) write_ledger(folder, ledger, options.fsync);
    remove_leftovers(folder, ledger, trusted);
    after_sealing();
    tidy = true;
  }

  void after_sealing() {
    compactor.wake(limits());
    compactor.tend(options.max_size ? 1 : most_uncompacted);
    retention.enforce(false);
  }

  /// False if a low disk refuses it.
  bool admit(std::uint64_t position, const Piece& piece) {
    if (refusals.has(piece.series, position)) return false;
    const bool admitted = piece.offset > 0
                              ? !refusals.has_start_of(piece)
                              : free_space.take(piece.series, piece.total_size + sizeof(Row));
    const auto& writer = tails[slot_of(piece.series)].writer;
    if (admitted ? refusals.has_news(piece.series) : writer && writer->has_news()) commit();
    if (!admitted) refusals.add(position, piece);
    return admitted;
  }

  void commit() {
    if (refusals.settle()) write_ledger(folder, ledger, options.fsync);
    Tail* last = nullptr;
    for (Tail& tail : tails) {
      if (!tail.writer || !tail.writer->has_news()) continue;
      tail.writer->flush();
      last = &tail;
    }
    for (Tail& tail : tails) {
      if (!tail.writer || !tail.writer->has_news()) continue;
      if (&tail == last) settled_seq = seen_seq;
      Commit& next = tail.writer->next_commit();
      next.end_position = tail.end_position;
      next.settled_seq = settled_seq;
      tail.writer->publish();
      tail.stored = next.stored;
    }
    free_space.forget_if_old();
  }

  /// Seals the series' segment, and opens one that has room for `piece`.
  void roll(const Piece& piece) {
    Tail& tail = tails.at(slot_of(piece.series));
    commit();
    stop_filling(tail);
    seal_closed();

    auto& entries = ledger.of(piece.series);
    const auto share =
        piece.series == Series::window ? options.window_size : rank_share(folder, options);
    const Extents capacity =
        next_capacity(piece.series, entries.empty() ? nullptr : &entries.back(),
                      SegmentWriter::most_for(piece), segment_limits(options.memory_limit, share));
    Commit start;
    start.begin_position = start.end_position = tail.end_position;
    start.stored = tail.stored;
    start.settled_seq = settled_seq;
    const SegmentName name{piece.series, ledger.next_number.at(slot_of(piece.series))++};
    tail.writer = std::make_unique<SegmentWriter>(folder, name, capacity, start, options.fsync);
    tail.opened = Clock::now();
    start.steps.include(piece.step);
    entries.push_back({.locator = tail.writer->locator(), .commit = start});
    write_ledger(folder, ledger, options.fsync);
    after_sealing();
  }
};

AttemptWriter::AttemptWriter(const fs::path& attempt, const StoreOptions& options,
                             Heartbeat heartbeat)
    : state_(std::make_unique<State>(attempt, options, std::move(heartbeat))) {}

AttemptWriter::~AttemptWriter() = default;

void AttemptWriter::append(std::uint64_t position, const Piece& piece) {
  if (const char* flaw = flaw_of(piece)) {
    throw BadValueError(fmt::format("cannot store {} at step {}: {}.",
                                    printable(piece.name.text.substr(0, max_name_bytes)),
                                    piece.step, flaw));
  }
  State& state = *state_;
  State::Tail& tail = state.tails[slot_of(piece.series)];
  if (position >= tail.end_position) {
    // Not in the constructor, which must be able to tell what is stored on a full disk.
    state.tidy_up();
    if (state.admit(position, piece)) {
      while (!tail.writer || !tail.writer->append(piece)) state.roll(piece);
      tail.end_position = position + 1;
    }
  }
  state.seen_seq = std::max(state.seen_seq, piece.seq + 1);
}

void AttemptWriter::commit() { state_->commit(); }

void AttemptWriter::tend() {
  state_->commit();
  state_->compactor.tend(most_uncompacted);
  state_->late_sync.tend();
}

void AttemptWriter::seal() {
  State& state = *state_;
  state.commit();
  state.tidy_up();
  for (State::Tail& tail : state.tails) State::stop_filling(tail);
  if (state.seal_closed()) write_ledger(state.folder, state.ledger, state.options.fsync);
  state.compactor.catch_up(state.limits());
  state.retention.enforce(true);
  state.late_sync.wait();
}

bool AttemptWriter::has_window() const noexcept {
  return !state_->ledger.of(Series::window).empty();
}

void AttemptWriter::age_window(const WindowRule& rule) {
  State& state = *state_;
  state.commit();
  state.tidy_up();
  State::Tail& tail = state.tails[slot_of(Series::window)];
  if (tail.writer && tail.writer->next_commit().first_seq < rule.floor &&
      Clock::now() - tail.opened >= shortest_window_segment) {
    State::stop_filling(tail);
    state.seal_closed();
    write_ledger(state.folder, state.ledger, state.options.fsync);
  }
  detail::age_window(state.folder, state.ledger, rule, state.options);
}

std::uint64_t AttemptWriter::window_bytes(std::span<const SeqRange> ranges) const {
  return detail::window_bytes(state_->folder, state_->ledger, ranges);
}

WindowExtent AttemptWriter::window_extent(SeqRange range) const {
  return detail::window_extent(state_->folder, state_->ledger, range);
}

std::uint64_t AttemptWriter::stored() const noexcept {
  std::uint64_t stored = 0;
  for (const State::Tail& tail : state_->tails) stored += tail.stored;
  return stored;
}

std::uint64_t AttemptWriter::refused() const noexcept { return state_->ledger.refused; }

StoreWarnings AttemptWriter::warnings() const {
  return {state_->free_space.warning(), state_->retention.warning(), state_->late_sync.error()};
}

}  // namespace tensortap::detail
