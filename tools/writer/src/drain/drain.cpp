#include "drain/drain.h"

#include <unistd.h>

#include <algorithm>
#include <optional>
#include <thread>
#include <utility>

#include "alerts/alerter.h"
#include "drain/piece_decoder.h"
#include "drain/publisher.h"
#include "flight/flight_recorder.h"
#include "requests/request_desk.h"
#include "tensortap/error.h"
#include "tensortap/protocol/wire.h"
#include "tensortap/rundir/attempt_files.h"
#include "tensortap/rundir/file_names.h"
#include "tensortap/settings/settings_stack.h"
#include "tensortap/storage/attempt_writer.h"

namespace tensortap::writer {
namespace {

namespace fs = std::filesystem;
using namespace detail;
using namespace std::chrono_literals;

// Room goes back to the producers only at a commit, so a batch is a small part of the ring.
constexpr std::uint64_t largest_batch = std::uint64_t{8} << 20U;
constexpr std::uint32_t most_entries_in_batch = 16384;
constexpr auto retry_interval = 250ms;
constexpr auto longest_sleep = 100ms;  // bounds how long a dead trainer goes unnoticed
// Waking the writer costs the trainer a system call, so only a record after a pause does it.
constexpr auto pause_before_rest = 100ms;
constexpr auto rest_interval = 50ms;

class Drain {
 public:
  Drain(const HeldFolder& attempt, const Settings& settings, ring::Memory& memory,
        const TrainerEnd& trainer)
      : attempt_(attempt),
        settings_(settings),
        memory_(memory),
        mailbox_(wire::mailbox_of(memory.regions())),
        consumer_(memory.regions()),
        journal_(memory),
        decoder_(journal_),
        publisher_(attempt, settings, memory, journal_, consumer_, trainer),
        alerter_(attempt.path(), settings),
        flight_(attempt.path(), settings, journal_),
        requests_(attempt.path(), mailbox_, journal_, consumer_,
                  [this](const Request& request) {
                    return flight_.command(open_store(), request, progress_.step);
                  }),
        batch_bytes_(std::min(largest_batch,
                              std::uint64_t{memory.regions().arena_units} * ring::unit / 8)) {}

  Drained run() {
    mailbox_.writer_pid = ::getpid();
    store_ready_entries(0, false);
    publisher_.publish(progress_);
    mailbox_.writer_ready = 1;
    while (mailbox_.ending == RunState::running && memory_.producer_alive()) serve_one_round();

    finish_storing();
    settle_alerts(Alerter::Moment::end);
    requests_.close();
    if (!publisher_.publish_end(progress_) && progress_.problem.empty()) {
      set_problem("cannot write the run's status in " + attempt_.location().string());
    }
    return {.records = progress_.stored - stored_at_start_.value_or(0),
            .problem = progress_.problem};
  }

 private:
  void serve_one_round() {
    const auto began = Clock::now();
    const std::uint32_t doorbell = consumer_.doorbell();
    // In this order, so that `claimed` covers all that was recorded before the request.
    const std::uint64_t flush = mailbox_.flush_requested;
    const std::uint64_t claimed = consumer_.claimed();
    const bool flushing = flush != mailbox_.flush_answered;
    const std::uint64_t before = consumer_.position();

    if (progress_.problem.empty() || flushing || began >= next_retry_) {
      store_ready_entries(claimed, false);
    }
    requests_.serve();
    const bool healthy = progress_.problem.empty();
    const bool caught_up = consumer_.position() >= claimed;
    if (flushing && (caught_up || !healthy)) {
      if (settle_alerts(Alerter::Moment::flush)) store_ready_entries(claimed, false);
      publisher_.publish(progress_);
      mailbox_.flush_answered = flush;
      consumer_.report_progress();
    } else {
      if (healthy) settle_alerts(Alerter::Moment::commit);
      publisher_.publish_now_and_then(progress_);
    }

    const bool urgent =
        (flushing && !caught_up) || consumer_.producer_waits() || consumer_.fill() > 0.25;
    if (consumer_.claimed() > before) last_busy_ = began;
    const bool resting =
        began - last_busy_ > pause_before_rest && settings_.writer_commit_interval < rest_interval;
    if (!healthy) {
      consumer_.sleep(doorbell, longest_sleep);
    } else if (resting) {
      consumer_.sleep_while_empty(doorbell, rest_interval);
    } else if (!urgent) {
      sleep_until(doorbell,
                  began + std::max<Clock::duration>(settings_.writer_commit_interval, 100us));
    } else if (consumer_.position() == before) {
      // A producer is still filling the next entry, and committing wakes nobody.
      consumer_.sleep(doorbell, 100us);
    }
  }

  void sleep_until(std::uint32_t doorbell, Clock::time_point deadline) {
    while (true) {
      const auto left = deadline - Clock::now();
      consumer_.sleep(doorbell, std::min<Clock::duration>(left, longest_sleep));
      if (left <= longest_sleep || consumer_.doorbell() != doorbell || !memory_.producer_alive() ||
          requests_.has_work()) {
        return;
      }
      publisher_.publish_now_and_then(progress_);
    }
  }

  void finish_storing() {
    // Threads that were in the middle of a record when another closed get a moment to finish.
    const std::uint64_t claimed = consumer_.claimed();
    store_ready_entries(claimed, false);
    const auto deadline = Clock::now() + 1s;
    while (progress_.problem.empty() && consumer_.position() < claimed &&
           memory_.producer_alive() && Clock::now() < deadline) {
      std::this_thread::sleep_for(200us);
      store_ready_entries(claimed, false);
    }
    for (int tries = 0; tries < 3; ++tries) {
      if (tries > 0) std::this_thread::sleep_for(retry_interval);
      store_ready_entries(claimed, true);
      if (progress_.problem.empty()) return;
    }
  }

  /// Stores the entries before `end` that are finished. The `last` time, it passes over the
  /// others and seals. A failure leaves them all in the ring and sets the problem.
  void store_ready_entries(std::uint64_t end, bool last) {
    try {
      // The open segments would go on taking records that nobody can read.
      if (attempt_.is_deleted()) throw Error(attempt_.path().string() + " has been deleted");
      AttemptWriter& store = open_store();
      const std::uint64_t before = consumer_.position();
      while (consumer_.position() < end && store_batch(store, end, last)) {
        publisher_.publish_now_and_then(progress_);
      }
      store.tend();
      show_alerts_what_was_dropped();
      if (last) settle_alerts(Alerter::Moment::end);
      flight_.tend(store, last || consumer_.position() == consumer_.claimed());
      if (last) {
        store.seal();
        flight_.finish(store, publisher_.crash_cause(), progress_.step);
      }
      note_progress(store);
      if (last || consumer_.position() > before || consumer_.position() == consumer_.claimed()) {
        set_problem("");
      }
    } catch (const std::exception& error) {
      store_.reset();
      show_alerts_what_is_unstored(end);
      consumer_.rewind();
      next_retry_ = Clock::now() + retry_interval;
      set_problem(attempt_.explain(error.what()));
    }
  }

  /// After a failure, and before the consumer is rewound.
  void show_alerts_what_is_unstored(std::uint64_t end) {
    // From the start of the batch, since the piece that failed has not been seen.
    for (consumer_.rewind(); consumer_.position() < end;) {
      const auto entry = consumer_.next();
      if (!entry) break;
      const Piece* piece =
          entry->state == ring::State::committed ? decoder_.decode(*entry) : nullptr;
      if (piece != nullptr) alerter_.see(entry->position, *piece);
    }
    show_alerts_what_was_dropped();
    settle_alerts(Alerter::Moment::commit);
  }

  void show_alerts_what_was_dropped() {
    while (dropped_shown_ < journal_.dropped_nonfinite().size()) {
      const ring::Entry entry = journal_.dropped_nonfinite()[dropped_shown_++];
      if (const Piece* piece = decoder_.decode(entry)) alerter_.see_dropped(*piece);
    }
  }

  AttemptWriter& open_store() {
    if (store_) return *store_;
    AttemptWriter& store =
        store_.emplace(attempt_.path(),
                       StoreOptions{.fsync = settings_.writer_fsync,
                                    .memory_limit = settings_.writer_memory_limit,
                                    .max_size = settings_.store_max_size,
                                    .min_free = settings_.store_min_free,
                                    .window_size = flight_.window_size(),
                                    .background = true},
                       [this] { consumer_.report_progress(); });
    note_progress(store);
    if (!stored_at_start_) stored_at_start_ = progress_.stored;
    return store;
  }

  void note_progress(const AttemptWriter& store) {
    progress_.stored = store.stored();
    progress_.refused = store.refused();
    progress_.warning.clear();
    const StoreWarnings warnings = store.warnings();
    for (const auto& [notice, text] : {std::pair(wire::Notice::size_limit, &warnings.size_limit),
                                       std::pair(wire::Notice::low_disk, &warnings.low_disk),
                                       std::pair(wire::Notice::late_error, &warnings.late_error)}) {
      if (text->empty()) continue;
      progress_.warning = attempt_.explain(*text);
      mailbox_.notify(notice, progress_.warning);
    }
  }

  /// False if no entry was ready.
  bool store_batch(AttemptWriter& store, std::uint64_t end, bool last) {
    std::uint64_t bytes = 0;
    std::uint32_t entries = 0;
    for (; consumer_.position() < end && bytes < batch_bytes_ && entries < most_entries_in_batch;
         ++entries) {
      const auto entry = last ? consumer_.next_even_if_unfinished() : consumer_.next();
      if (!entry) break;
      if (entry->state == ring::State::reserved) publisher_.note_unfinished(*entry);
      const Piece* piece =
          entry->state == ring::State::committed ? decoder_.decode(*entry) : nullptr;
      if (piece == nullptr) continue;  // never stored, so counted as abandoned at the end
      store.append(entry->position, *piece);
      alerter_.see(entry->position, *piece);
      flight_.note(*piece);
      progress_.step = piece->step;
      if (piece->mode.text == "train") mailbox_.train_step_stored.include(piece->step);
      bytes += piece->bytes.size();
    }
    if (entries == 0) return false;
    store.tend();
    note_progress(store);
    settle_alerts(Alerter::Moment::commit);
    consumer_.release();
    flight_.tend(store, false);
    set_problem("");
    return true;
  }

  /// Every new alert passes through here, once. Returns whether there was one.
  bool settle_alerts(Alerter::Moment moment) {
    const bool raised = !alerter_.settle(moment).empty();
    if (raised) flight_.note_alerts();
    return raised;
  }

  void set_problem(const std::string& problem) {
    if (problem == progress_.problem && problem.empty() == (mailbox_.cannot_store == 0)) return;
    progress_.problem = problem;
    if (!problem.empty()) mailbox_.problem.set(problem);
    mailbox_.cannot_store = problem.empty() ? 0 : 1;
    consumer_.report_progress();
  }

  const HeldFolder& attempt_;
  const Settings& settings_;
  ring::Memory& memory_;
  wire::Mailbox& mailbox_;
  ring::Consumer consumer_;
  JournalReader journal_;
  PieceDecoder decoder_;
  Publisher publisher_;
  Alerter alerter_;
  FlightRecorder flight_;
  RequestDesk requests_;
  std::uint64_t batch_bytes_;

  std::optional<AttemptWriter> store_;
  std::optional<std::uint64_t> stored_at_start_;
  Progress progress_;
  std::size_t dropped_shown_ = 0;
  Clock::time_point next_retry_;
  Clock::time_point last_busy_;
};

}  // namespace

Drained drain(const HeldFolder& attempt, ring::Memory& memory, const std::string& ring_name,
              const TrainerEnd& trainer) {
  Drained drained;
  if (memory.regions().header != nullptr || memory.attach()) {
    const Settings settings =
        parse_settings(Value::parse(read_attempt_info(attempt.path()).settings));
    drained = Drain(attempt, settings, memory, trainer).run();
  } else if (!attempt.is_deleted()) {
    RankStatus status;
    status.state = RunState::crashed;
    status.cause = "the trainer died while opening its Recorder";
    write_status(attempt.path(), status);
  }
  // What could not be stored waits for `recover`, unless there is no run to recover it into.
  if (drained.problem.empty() || attempt.is_deleted()) ring::Memory::remove(ring_name);
  std::error_code ignored;
  const fs::path log = attempt.path() / files::writer_log;
  if (fs::is_empty(log, ignored)) fs::remove(log, ignored);
  if (memory.regions().header != nullptr) wire::mailbox_of(memory.regions()).writer_done = 1;
  return drained;
}

}  // namespace tensortap::writer
