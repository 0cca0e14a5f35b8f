#include "flight/flight_recorder.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "tensortap/core/clock.h"
#include "tensortap/core/text.h"
#include "tensortap/error.h"
#include "tensortap/rundir/alert_file.h"
#include "tensortap/rundir/attempt_files.h"

namespace tensortap::writer {
namespace {

using namespace detail;

constexpr std::size_t most_triggers = 256;
constexpr std::uint64_t gib = std::uint64_t{1} << 30U;
constexpr std::string_view crash = "crash";

/// `usual`, or one of `parts` of the rank's share of store.max_size if that is less.
std::uint64_t automatic_size(const std::filesystem::path& attempt, const Settings& settings,
                             std::uint64_t usual, std::uint64_t parts) {
  if (!settings.store_max_size) return usual;
  auto ranks = static_cast<std::uint64_t>(std::max(read_attempt_info(attempt).world_size, 1));
  if (settings.capture_ranks)
    ranks = std::clamp<std::uint64_t>(settings.capture_ranks->size(), 1, ranks);
  return std::min(usual, *settings.store_max_size / ranks / parts);
}

}  // namespace

FlightRecorder::FlightRecorder(std::filesystem::path attempt, const Settings& settings,
                               JournalReader& journal)
    : attempt_(std::move(attempt)),
      journal_(journal),
      window_size_(
          settings.window_max_size.value_or(automatic_size(attempt_, settings, 4 * gib, 8))),
      most_kept_(
          settings.window_max_kept.value_or(automatic_size(attempt_, settings, 16 * gib, 4))),
      most_with_spare_(automatic_size(attempt_, settings, most_kept_, 4)),
      steps_after_(settings.window_steps_after) {}

void FlightRecorder::load() {
  if (loaded_) return;
  earlier_ = EarlierWindows(attempt_);
  // The latest may yet be needed to tell why the job had to start again.
  earlier_.discard_spare(most_with_spare_, 1);
  try {
    file_ = read_trigger_file(attempt_);
  } catch (const DamageError& error) {
    // Nobody knows any more what was to be kept, so all that there is stays.
    TriggerEntry& entry = file_.triggers.emplace_back();
    entry.source = crash;
    entry.reason = error.what();
    entry.kept.emplace();
    unsaved_ = true;
  }
  for (std::size_t index = 0; index < file_.triggers.size(); ++index) {
    const TriggerEntry& entry = file_.triggers[index];
    if (!entry.kept || entry.kept->last != SeqRange::endless) continue;
    waits_.push_back({.trigger = index, .step = entry.step, .steps_left = steps_after_ + 1});
  }
  loaded_ = true;
}

void FlightRecorder::note_window_piece(const Piece& piece) {
  if (!marks_.empty()) {
    const Mark& mark = marks_.back();
    if (piece.seq <= mark.seq || (mark.step == piece.step && mark.mode == piece.mode.text)) return;
  }
  marks_.push_back({piece.seq, piece.window_floor, piece.step, piece.mode.text});
}

FlightRecorder::Event FlightRecorder::event_of(const Alert& alert) const {
  std::uint64_t seq = marks_.empty() ? next_seq_ : marks_.front().seq + 1;
  for (const Mark& mark : marks_) {
    if (mark.mode != alert.mode || mark.step <= alert.step) seq = mark.seq + 1;
    if (mark.mode == alert.mode && mark.step >= alert.step) break;
  }
  return {.source = "alert",
          .reason = alert.message,
          .step = alert.step,
          .seq = seq,
          .claim = alert.type == "nonfinite" ? Claim::failure : Claim::warning};
}

// From the file, which also has those that an earlier writer raised just before it died.
void FlightRecorder::fire_alerts(AttemptWriter& store) {
  std::vector<Alert> alerts;
  try {
    alerts = read_alert_file(attempt_).alerts;
  } catch (const DamageError&) {
    file_.alerts_seen = 0;  // the alerts start afresh
  } catch (const Error&) {
    return;  // storing goes on, and the next commit tries again
  }
  for (const Alert& alert : alerts | std::views::drop(file_.alerts_seen)) {
    if (store.has_window()) fire(store, event_of(alert));
    ++file_.alerts_seen;
  }
  alerts_unread_ = false;
}

void FlightRecorder::tend(AttemptWriter& store, bool caught_up) {
  load();
  for (const TriggerCall& call : journal_.triggers() | std::views::drop(file_.calls_seen)) {
    if (call.seq > next_seq_ && !caught_up) break;
    fire(store, {.source = call.exception ? "exception" : "recorder",
                 .reason = std::string(call.reason),
                 .step = call.step,
                 .seq = call.seq});
    ++file_.calls_seen;
  }
  if (alerts_unread_) fire_alerts(store);
  make_room(store);
  end_waits(store);
  save();
  if (!store.has_window()) return;
  const std::uint64_t floor = marks_.empty() ? 0 : marks_.back().floor;
  store.age_window({.floor = floor, .kept = kept()});
  while (marks_.size() > 1 && marks_.front().seq < floor) marks_.pop_front();
}

Answer FlightRecorder::command(AttemptWriter& store, const Request& request,
                               std::optional<std::int64_t> step) {
  load();
  Answer answer{.request = request};
  if (!store.has_window()) {
    answer.message = "there is no window to keep: no WindowListener has taken a tensor.";
    return answer;
  }
  const auto is_command = [](const Trigger& trigger) { return trigger.source == "command"; };
  if (file_.last_request != request.id || std::ranges::none_of(file_.triggers, is_command)) {
    fire(store, {.source = "command", .reason = request.subject, .step = step, .seq = next_seq_});
    file_.last_request = request.id;
  }
  save();
  const auto latest = file_.triggers | std::views::reverse;
  const TriggerEntry& entry = *std::ranges::find_if(latest, is_command);
  answer.done = entry.kept.has_value();
  answer.step = step;
  answer.message = entry.note;
  if (answer.done) {
    answer.message =
        fmt::format("the window is kept{}, with the next {} steps{}{}.",
                    entry.first_step ? fmt::format(" from step {}", *entry.first_step) : "",
                    steps_after_, entry.note.empty() ? "" : ", but ", entry.note);
  }
  return answer;
}

void FlightRecorder::finish(AttemptWriter& store, const std::optional<std::string>& crash_cause,
                            std::optional<std::int64_t> step) {
  load();
  if (!store.has_window()) return;
  const bool noted = !file_.triggers.empty() && file_.triggers.back().source == crash &&
                     file_.triggers.back().reason == crash_cause;
  if (crash_cause && !noted) {
    fire(store, {.source = crash, .reason = *crash_cause, .step = step, .seq = next_seq_});
  }
  for (const Wait& wait : waits_) {
    measure(store, file_.triggers[wait.trigger]);
    unsaved_ = true;
  }
  save();
  store.age_window({.floor = SeqRange::endless, .kept = kept()});
  make_room(store);
}

void FlightRecorder::admit(AttemptWriter& store, Claim claim, SeqRange range, TriggerEntry& entry) {
  std::vector<SeqRange> ranges = kept();
  const std::uint64_t earlier = earlier_.claimed_bytes();
  const bool is_first = ranges.empty() && earlier == 0;
  const std::uint64_t before = store.window_bytes(ranges);
  ranges.push_back(range);
  const std::uint64_t after = store.window_bytes(ranges);
  const std::uint64_t limit = claim == Claim::warning ? most_kept_ / 2 : most_kept_;
  const bool is_crash = entry.source == crash;
  const bool too_many = file_.triggers.size() >= most_triggers && !is_crash;
  const auto took_the_reserve = [&](const TriggerEntry& other) {
    return other.source == entry.source && other.note.starts_with(beyond_limit_note);
  };
  // A crash whose window is kept already costs nothing, since no step follows it.
  if (!too_many && (is_first || earlier + after <= limit || (is_crash && after == before))) {
    entry.kept = range;
  } else if (claim == Claim::failure && std::ranges::none_of(file_.triggers, took_the_reserve)) {
    earlier_.discard_beyond_limit();
    entry.kept = range;
    entry.note = fmt::format("{} ({}), until a later attempt fails too", beyond_limit_note,
                             format_size(most_kept_));
  } else if (too_many) {
    entry.note = fmt::format("not kept: an attempt keeps at most {} triggers", most_triggers);
  } else {
    entry.note =
        fmt::format("not kept: with earlier windows it would exceed {}window.max_kept ({})",
                    claim == Claim::warning ? "half of " : "", format_size(most_kept_));
  }
}

void FlightRecorder::make_room(AttemptWriter& store) {
  if (waits_.empty() || !earlier_.has_spare()) return;
  const std::uint64_t own = store.window_bytes(kept());
  earlier_.discard_spare(most_with_spare_ - std::min(most_with_spare_, own), 0);
}

void FlightRecorder::fire(AttemptWriter& store, const Event& event) {
  const auto before = marks_ | std::views::reverse;
  const auto mark = std::ranges::find_if(before, [&](const Mark& m) { return m.seq < event.seq; });
  TriggerEntry entry;
  entry.source = event.source;
  entry.reason = event.reason;
  entry.step = event.step;
  entry.ns_since_epoch = now_ns_since_epoch();
  const SeqRange range{.first = mark == before.end() ? 0 : mark->floor};
  admit(store, event.claim.value_or(claim_of(entry)), range, entry);
  const Wait wait{.trigger = file_.triggers.size(),
                  .step = event.step,
                  .next_seq = event.seq,
                  .steps_left = steps_after_};
  unsaved_ = true;

  // A repeat joins the latest of its source, so that the list stays short.
  const auto latest = file_.triggers | std::views::reverse;
  const auto like = std::ranges::find(latest, event.source, &Trigger::source);
  if (like != latest.end() && !entry.kept && !like->kept) {
    ++like->count;
    return;
  }
  if (like != latest.end() && entry.kept && entry.note.empty() && like->reason == entry.reason) {
    const auto place = static_cast<std::size_t>(&*like - file_.triggers.data());
    if (const auto open = std::ranges::find(waits_, place, &Wait::trigger); open != waits_.end()) {
      *open = wait;
      open->trigger = place;
      ++like->count;
      return;
    }
  }
  if (entry.kept) {
    measure(store, entry);
    if (entry.note.empty() && mark != before.end() && store.window_extent(range).cut) {
      entry.note = fmt::format("its oldest steps did not fit in window.max_size ({})",
                               format_size(window_size_));
    }
    waits_.push_back(wait);
  }
  file_.triggers.push_back(std::move(entry));
}

void FlightRecorder::end_waits(AttemptWriter& store) {
  if (waits_.empty()) return;
  const bool full = earlier_.claimed_bytes() + store.window_bytes(kept()) > most_kept_;
  for (auto wait = waits_.begin(); wait != waits_.end();) {
    TriggerEntry& entry = file_.triggers[wait->trigger];
    std::optional<std::uint64_t> end;
    for (const Mark& mark : marks_) {
      if (mark.seq < wait->next_seq || mark.step == wait->step) continue;
      if (wait->steps_left == 0 || full) {
        end = mark.seq;
        break;
      }
      --wait->steps_left;
      wait->next_seq = mark.seq + 1;
    }
    // A step that never ends must not fill the disk either.
    const SeqRange since{.first = wait->next_seq};
    if (!end && full && store.window_bytes({&since, 1}) > window_size_) end = next_seq_;
    if (!end) {
      ++wait;
      continue;
    }
    if (full && wait->steps_left > 0 && !entry.note.starts_with(beyond_limit_note)) {
      entry.note = fmt::format("the steps after it did not fit in window.max_kept ({})",
                               format_size(most_kept_));
    }
    if (entry.kept) entry.kept->last = std::max<std::uint64_t>(*end, 1) - 1;
    unsaved_ = true;
    wait = waits_.erase(wait);
    measure(store, entry);
  }
}

void FlightRecorder::measure(AttemptWriter& store, TriggerEntry& entry) const {
  if (!entry.kept) return;
  const StepRange steps = store.window_extent(*entry.kept).steps;
  if (steps.empty()) return;
  entry.first_step = steps.first;
  entry.last_step = steps.last;
}

std::vector<SeqRange> FlightRecorder::kept() const {
  std::vector<SeqRange> ranges;
  for (const TriggerEntry& entry : file_.triggers) {
    if (entry.kept) ranges.push_back(*entry.kept);
  }
  return ranges;
}

void FlightRecorder::save() {
  if (unsaved_) write_trigger_file(attempt_, file_);
  unsaved_ = false;
}

}  // namespace tensortap::writer
