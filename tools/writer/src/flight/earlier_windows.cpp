#include "flight/earlier_windows.h"

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <string>
#include <utility>

#include "tensortap/error.h"
#include "tensortap/rundir/attempt_files.h"
#include "tensortap/rundir/run_folder.h"
#include "tensortap/storage/window.h"

namespace tensortap::writer {
namespace {

using namespace detail;

bool is_beyond_limit(const TriggerEntry& entry) {
  return entry.kept && entry.note.starts_with(beyond_limit_note);
}

bool is_spare(const TriggerEntry& entry) {
  return entry.source != "alert" && claim_of(entry) == Claim::stop;
}

std::vector<SeqRange> claimed_ranges(const TriggerFile& file) {
  std::vector<SeqRange> ranges;
  for (const TriggerEntry& entry : file.triggers) {
    if (entry.kept && !is_spare(entry)) ranges.push_back(*entry.kept);
  }
  return ranges;
}

/// Nothing if it is damaged. Nobody knows then what was to be kept, so all of it stays.
std::optional<TriggerFile> triggers_of(const std::filesystem::path& folder) {
  try {
    return read_trigger_file(folder);
  } catch (const DamageError&) {
    return std::nullopt;
  }
}

}  // namespace

Claim claim_of(const Trigger& trigger) {
  if (trigger.source != "crash" && trigger.source != "exception") return Claim::request;
  const auto mentions = [&](std::initializer_list<const char*> words) {
    return std::ranges::any_of(
        words, [&](const char* word) { return trigger.reason.find(word) != std::string::npos; });
  };
  if (mentions({"SIGSEGV", "SIGABRT", "SIGBUS", "SIGFPE", "SIGILL"})) return Claim::failure;
  // The last three are what handlers of a preemption's signal raise.
  const bool stopped = mentions(
      {"died without closing", "KeyboardInterrupt", "SystemExit", "SIGTERM", "SignalException"});
  return stopped ? Claim::stop : Claim::failure;
}

EarlierWindows::EarlierWindows(const std::filesystem::path& attempt) {
  for (const std::filesystem::path& folder : attempts_before(attempt)) {
    windows_.push_back(measure(folder));
  }
}

EarlierWindows::Window EarlierWindows::measure(const std::filesystem::path& folder) {
  const SeqRange everything;
  const std::uint64_t bytes = window_bytes(folder, {&everything, 1});
  const auto file = bytes > 0 ? triggers_of(folder) : std::nullopt;
  if (!file) return {.folder = folder, .claimed_bytes = bytes};
  const std::uint64_t claimed = std::min(bytes, window_bytes(folder, claimed_ranges(*file)));
  return {folder, claimed, bytes - claimed, std::ranges::any_of(file->triggers, is_beyond_limit)};
}

void EarlierWindows::discard(Window& window, bool beyond_limit_too) {
  // After a rollback, the attempt before may still be closing.
  auto file = is_locked(window.folder, Role::writer) ? std::nullopt : triggers_of(window.folder);
  if (!file) return;
  bool changed = false;
  for (TriggerEntry& entry : file->triggers) {
    if (!entry.kept || !(is_spare(entry) || (beyond_limit_too && is_beyond_limit(entry)))) continue;
    entry.kept.reset();
    entry.first_step = entry.last_step = std::nullopt;
    entry.note = "discarded to make room for a later window in window.max_kept";
    changed = true;
  }
  if (changed) write_trigger_file(window.folder, *file);
  reduce_window(window.folder, claimed_ranges(*file));
  window = measure(window.folder);
  window.claimed_bytes += std::exchange(window.spare_bytes, 0);  // it could not be parted from them
}

std::uint64_t EarlierWindows::claimed_bytes() const noexcept {
  std::uint64_t bytes = 0;
  for (const Window& window : windows_) bytes += window.claimed_bytes;
  return bytes;
}

bool EarlierWindows::has_spare() const noexcept {
  return std::ranges::any_of(windows_, [](const Window& window) { return window.spare_bytes > 0; });
}

void EarlierWindows::discard_spare(std::uint64_t room, std::size_t latest) {
  std::uint64_t bytes = claimed_bytes();
  std::vector<Window*> spare;
  for (Window& window : windows_) {
    bytes += window.spare_bytes;
    if (window.spare_bytes > 0) spare.push_back(&window);
  }
  for (std::size_t i = 0; i + latest < spare.size() && bytes > room; ++i) {
    bytes -= spare[i]->spare_bytes;
    discard(*spare[i], false);
  }
}

void EarlierWindows::discard_beyond_limit() {
  for (Window& window : windows_) {
    if (window.beyond_limit) discard(window, true);
  }
}

}  // namespace tensortap::writer
