#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "lifecycle/rank_claim.h"
#include "lifecycle/writer_process.h"
#include "tensortap/capture/host.h"
#include "tensortap/ringbuffer/ring_memory.h"
#include "tensortap/rundir/attempt_files.h"
#include "tensortap/settings/settings_stack.h"
#include "warnings.h"

namespace tensortap::detail {

/// What one attempt holds outside this process: its folder and locks, its ring and its writer.
class Session {
 public:
  /// Throws Error, and then leaves no attempt, ring or writer behind.
  Session(const std::filesystem::path& run, Rank rank, const SettingsStack& settings,
          const Host& host, Warnings& warnings);
  /// The attempt that follows `previous` on its rank. It calls `end_previous` once the new folder
  /// is there and before it makes the ring, so the run never looks ended and never has two rings.
  Session(Session& previous, const SettingsStack& settings, Warnings& warnings,
          const std::function<void()>& end_previous);

  [[nodiscard]] const std::filesystem::path& run() const noexcept { return run_; }
  [[nodiscard]] const std::filesystem::path& folder() const noexcept { return attempt_.folder; }
  [[nodiscard]] int rank() const noexcept { return attempt_.id.rank; }
  [[nodiscard]] int attempt() const noexcept { return attempt_.id.attempt; }
  /// False if `capture.ranks` leaves this rank out. It then has no folder and no writer.
  [[nodiscard]] bool records() const noexcept { return writer_.has_value(); }
  // NOLINTBEGIN(bugprone-unchecked-optional-access): the constructor sets both or throws
  [[nodiscard]] ring::Memory& memory() noexcept { return *memory_; }
  [[nodiscard]] WriterProcess& writer() noexcept { return *writer_; }
  // NOLINTEND(bugprone-unchecked-optional-access)

  /// Lets go of everything. Unless `writer_finished`, it reports the end in the writer's place,
  /// and the ring stays for that writer or for `tensortap recover`.
  void release(bool writer_finished) noexcept;
  /// Safe between fork and exec.
  void close_after_fork() noexcept;

 private:
  void open_attempt(const SettingsStack& settings, Warnings& warnings,
                    const std::function<void()>& before_ring);
  void stand_aside(Rank rank, const Settings& settings, Warnings& warnings);
  void recover_earlier_attempts(const std::filesystem::path& program,
                                std::chrono::nanoseconds patience);
  void start(const std::filesystem::path& program, const std::string& ring_name,
             std::uint64_t ring_size);
  void save_settings(const std::string& yaml, Warnings& warnings) const;
  void publish_without_writer(const std::string& writer_failure) noexcept;

  std::filesystem::path run_;
  std::filesystem::path program_;  ///< the writer
  int world_size_ = 1;
  Fd rank_lock_;
  NewAttempt attempt_;
  std::optional<ring::Memory> memory_;
  std::atomic<bool> ring_ready_ = false;
  std::optional<WriterProcess> writer_;
};

}  // namespace tensortap::detail
