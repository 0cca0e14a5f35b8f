#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "lifecycle/rank_claim.h"
#include "lifecycle/writer_process.h"
#include "tensortap/capture/host.h"
#include "tensortap/protocol/wire.h"
#include "tensortap/ringbuffer/ring_memory.h"
#include "tensortap/rundir/attempt_files.h"
#include "tensortap/rundir/held_folder.h"
#include "tensortap/settings/settings_stack.h"
#include "warnings.h"

namespace tensortap::detail {

/// What one attempt holds outside this process: its folder and locks, its ring and its writer.
class Session {
 public:
  /// Both throw Error, and then leave no attempt, ring or writer behind.
  Session(const std::filesystem::path& run, Rank rank, const SettingsStack& settings,
          const Host& host, Warnings& warnings);
  /// The attempt that follows `previous` on its rank. It calls `end_previous` once the new folder
  /// is there and before it makes the ring, so the run never looks ended and never has two rings.
  Session(Session& previous, const SettingsStack& settings, Warnings& warnings,
          const std::function<void()>& end_previous);

  // For messages: where these were when the attempt began.
  [[nodiscard]] const std::filesystem::path& run() const noexcept { return run_; }
  [[nodiscard]] const std::filesystem::path& folder() const noexcept { return attempt_.folder; }
  /// Where `folder` is now, if the run has been moved.
  [[nodiscard]] std::filesystem::path location() const { return folder_.location(); }
  [[nodiscard]] std::filesystem::path log_file() const;
  /// Where to list the tensors' names. It follows a move, and is valid until the last `release`.
  [[nodiscard]] std::filesystem::path names_file() const;

  [[nodiscard]] int rank() const noexcept { return rank_.rank; }
  [[nodiscard]] int attempt() const noexcept { return attempt_.id.attempt; }
  /// False if `capture.ranks` leaves this rank out. It then has no folder and no writer.
  [[nodiscard]] bool records() const noexcept { return writer_.has_value(); }
  // NOLINTBEGIN(bugprone-unchecked-optional-access): the constructor sets both or throws
  [[nodiscard]] ring::Memory& memory() noexcept { return *memory_; }
  [[nodiscard]] WriterProcess& writer() noexcept { return *writer_; }
  // NOLINTEND(bugprone-unchecked-optional-access)

  /// The last training step of earlier launches, the same on every rank of this one.
  [[nodiscard]] std::optional<std::int64_t> earlier_last_step() const noexcept {
    return claim_ ? claim_->earlier_last_step : std::nullopt;
  }
  /// So that the next launch knows of this step even if it records nothing.
  void note_train_step(std::int64_t step) noexcept {
    wire::mailbox_of(memory().regions()).train_step_begun.include(step);
  }

  /// Lets go of everything. Unless `writer_finished`, it reports the end in the writer's place,
  /// and the ring stays for that writer or for `tensortap recover`.
  void release(bool writer_finished) noexcept;
  /// Safe between fork and exec.
  void close_after_fork() noexcept;

 private:
  void stand_aside(const Settings& settings, Warnings& warnings);
  void open_attempt(const SettingsStack& settings, Warnings& warnings,
                    const std::function<void()>& before_ring);
  void start(const std::string& ring_name, std::uint64_t ring_size);
  void save_settings(const std::string& yaml, Warnings& warnings) const;
  /// Until it is the `last_word`, another writer may yet store more, so the run stays `running`.
  void publish_without_writer(const std::string& writer_failure, bool last_word) noexcept;

  std::filesystem::path run_;
  Rank rank_;
  std::filesystem::path program_;     ///< the writer
  std::string meta_ = "{}";           ///< only the first attempt of a Recorder stores it
  std::shared_ptr<RankClaim> claim_;  ///< two attempts share it while one takes over
  NewAttempt attempt_;
  HeldFolder folder_;
  std::optional<ring::Memory> memory_;
  std::atomic<bool> ring_ready_ = false;
  std::optional<WriterProcess> writer_;
};

}  // namespace tensortap::detail
