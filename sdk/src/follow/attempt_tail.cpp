#include "follow/attempt_tail.h"

#include <utility>

#include "history/replacements.h"
#include "tensortap/storage/vanished_error.h"

namespace tensortap::detail {
namespace {

constexpr std::uint64_t rows_per_chunk = 1024;

using Item = std::variant<FoundRow, Fault>;

std::uint64_t seq_of(const Item& item) {
  const auto* found = std::get_if<FoundRow>(&item);
  return found != nullptr ? found->row.seq : 0;
}

std::uint64_t row_of(const Item& item) {
  const auto* found = std::get_if<FoundRow>(&item);
  return found != nullptr ? found->number : std::get<Fault>(item).row;
}

void drop_hidden(AttemptView& view, std::deque<Item>& items) {
  for (const Series series : every_series) {
    const auto row_in_series = [&](const Item& item) {
      const auto* found = std::get_if<FoundRow>(&item);
      return found != nullptr && found->segment->series() == series ? &found->row : nullptr;
    };
    StepRange steps = StepRange::none();
    for (const Item& item : items) {
      if (const Row* row = row_in_series(item)) steps.include(row->step);
    }
    if (steps.empty()) continue;
    const Replacements replacements = find_replacements(view, series, {.steps = steps});
    std::erase_if(items, [&](const Item& item) {
      const Row* row = row_in_series(item);
      return row != nullptr && replacements.hide(series, *row);
    });
  }
}

}  // namespace

/// The next rows of one series.
struct AttemptTail::Chunk {
  Series series = Series::values;
  std::vector<Item> items{};
  std::size_t taken = 0;
  std::uint64_t end_row = 0;
  bool more = false;     // the series has more, which may come before the other series' rows
  bool waiting = false;  // for bytes that have not reached this machine

  [[nodiscard]] bool empty() const { return taken == items.size(); }
};

AttemptTail::AttemptTail(std::filesystem::path run, AttemptId id)
    : run_(std::move(run)), id_(id), folder_(attempt_folder(run_, id)) {}

void AttemptTail::skip_to_end() {
  for (;;) {
    const Ledger ledger = read_ledger(folder_);
    for (const Series series : every_series) {
      if (ledger.of(series).empty()) continue;
      const LedgerEntry& last = ledger.of(series).back();
      const Commit commit = latest_commit(folder_, last);
      const bool open = last.state == SegmentState::open;
      const Bookmark end{open ? commit.begin_position : commit.end_position,
                         open ? commit.used.rows : 0, commit.last_seq + 1};
      cursors_.at(slot_of(series)) = {last.locator.number, end, !open};
    }
    // Otherwise an open segment may have been compacted in between.
    if (ledger.generation == 0 || ledger.generation == read_ledger_generation(folder_)) return;
  }
}

AttemptTail::Mark AttemptTail::read_mark(bool ended) {
  if (generation_ == 0 || generation_ != read_ledger_generation(folder_)) {
    const Ledger ledger = read_ledger(folder_);
    generation_ = ledger.generation;
    last_entries_.clear();
    for (const auto& entries : ledger.entries) {
      if (!entries.empty()) last_entries_.push_back(entries.back());
    }
  }
  Mark mark{.generation = generation_, .ended = ended};
  for (const LedgerEntry& entry : last_entries_) {
    const Commit commit = latest_commit(folder_, entry);
    mark.positions += commit.end_position;
    mark.settled_seq = std::max(mark.settled_seq, commit.settled_seq);
  }
  return mark;
}

const LedgerEntry* AttemptTail::locate(const std::vector<LedgerEntry>& entries,
                                       const Cursor& cursor) {
  const auto current = std::find_if(entries.rbegin(), entries.rend(), [&](const auto& entry) {
    return entry.locator.number == cursor.segment && entry.state != SegmentState::expired;
  });
  if (current != entries.rend() && !cursor.finished) return &*current;
  std::size_t place = current != entries.rend() ? static_cast<std::size_t>(entries.rend() - current)
                                                : first_entry_from(entries, cursor.mark.position);
  while (place < entries.size() && entries[place].state == SegmentState::expired) ++place;
  return place < entries.size() ? &entries[place] : nullptr;
}

AttemptTail::Chunk AttemptTail::read_chunk(AttemptView& view, Series series,
                                           const Selection& selection) {
  Cursor& cursor = cursors_.at(slot_of(series));
  Chunk chunk;
  chunk.series = series;
  for (;;) {
    const auto ledger = view.ledger();
    const LedgerEntry* entry = locate(ledger->of(series), cursor);
    chunk.end_row = cursor.mark.row;
    if (entry == nullptr) return chunk;
    AttemptView::Opened opened = view.open(*entry);
    if (opened.fault) {
      cursor.segment = entry->locator.number;
      cursor.mark.position = entry->commit.end_position;
      cursor.finished = true;
      chunk.end_row = cursor.mark.row = 0;
      chunk.items.emplace_back(std::move(*opened.fault));
      chunk.more = true;
      return chunk;
    }
    if (!opened.segment) continue;

    const Commit& commit = opened.segment->commit();
    if (cursor.finished || cursor.segment != entry->locator.number) {
      const auto row = cursor.mark.row_in(*opened.segment);
      const std::uint64_t next_seq = cursor.mark.next_seq;
      cursor = {entry->locator.number,
                {commit.begin_position, row.value_or(0), next_seq},
                false,
                row ? 0 : next_seq};
    }
    if (cursor.mark.row >= commit.used.rows) {
      chunk.end_row = cursor.mark.row;
      if (!commit.has(Commit::sealed)) return chunk;
      cursor.finished = true;
      cursor.mark = {commit.end_position, 0, std::max(cursor.mark.next_seq, commit.last_seq + 1)};
      continue;
    }
    const auto on_row = [&](const Row& row, std::uint64_t number) {
      if (chunk.waiting || row.has(Row::partial) || row.seq < cursor.from_seq ||
          view.is_cut(series, row)) {
        return;
      }
      chunk.items.emplace_back(FoundRow{opened.segment, row, number});
    };
    const auto on_fault = [&](const Fault& fault) {
      if (chunk.waiting) return;
      chunk.waiting = view.is_early(fault);
      if (chunk.waiting) {
        chunk.end_row = fault.row;
      } else {
        chunk.items.emplace_back(fault);
      }
    };
    // A compact segment costs more to open, and is never the one that a live follower waits on.
    const std::uint64_t most = rows_per_chunk * (commit.has(Commit::compact) ? 8 : 1);
    try {
      const std::uint64_t end_row = opened.segment->scan(selection, on_row, on_fault,
                                                         cursor.mark.row, commit.used.rows, most);
      if (!chunk.waiting) chunk.end_row = end_row;
    } catch (const VanishedError&) {
      return {.series = series, .end_row = cursor.mark.row, .more = true};
    }
    chunk.more = !chunk.waiting && (chunk.end_row < commit.used.rows || commit.has(Commit::sealed));
    return chunk;
  }
}

bool AttemptTail::poll(const Selection& selection, std::optional<Kind> kind, bool ended,
                       News& news) {
  // Read before the rows, so that every series is seen at least as far as the mark.
  const Mark mark = read_mark(ended);
  if (mark == drained_) return false;
  AttemptView& view = news.view.emplace(run_, id_);
  Selection wanted = selection;
  wanted.kind = kind;
  std::vector<Chunk> chunks;
  for (const Series series : series_of(kind)) chunks.push_back(read_chunk(view, series, wanted));

  bool moved = false;
  while (std::ranges::none_of(chunks, [](const Chunk& c) { return c.empty() && c.more; })) {
    Chunk* next = nullptr;
    const auto head = [](const Chunk& chunk) { return seq_of(chunk.items[chunk.taken]); };
    for (Chunk& chunk : chunks) {
      if (!chunk.empty() && (next == nullptr || head(chunk) < head(*next))) next = &chunk;
    }
    if (next == nullptr || (!ended && head(*next) >= mark.settled_seq)) break;
    Cursor& cursor = cursors_.at(slot_of(next->series));
    cursor.mark.next_seq = std::max(cursor.mark.next_seq, head(*next) + 1);
    news.items.push_back(std::move(next->items[next->taken++]));
    moved = true;
  }

  bool waiting = false;
  for (Chunk& chunk : chunks) {
    Cursor& cursor = cursors_.at(slot_of(chunk.series));
    if (cursor.finished && !chunk.empty()) {
      // The cursor has already left this unreadable segment, so it is told now or never.
      news.items.push_back(std::move(chunk.items[chunk.taken++]));
    }
    cursor.mark.row = chunk.empty() ? chunk.end_row : row_of(chunk.items[chunk.taken]);
    moved = moved || (chunk.empty() && chunk.more);
    waiting = waiting || chunk.waiting;
  }
  const auto is_done = [](const Chunk& chunk) { return chunk.empty() && !chunk.more; };
  if (!waiting && (!moved || std::ranges::all_of(chunks, is_done))) drained_ = mark;
  drop_hidden(view, news.items);
  return moved;
}

}  // namespace tensortap::detail
