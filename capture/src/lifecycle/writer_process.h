#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "tensortap/rundir/held_folder.h"

namespace tensortap::detail {

/// The writer program, given the host's guess. Throws Error if there is none.
std::filesystem::path find_writer(const std::filesystem::path& guess);

struct WriterCommand {
  std::filesystem::path program;
  std::vector<std::string> arguments;
  // To serve a ring, it inherits these two, and the writer's lock on the attempt.
  int ring_fd = -1;
  const HeldFolder* attempt = nullptr;  ///< must last until `stop_restarting`
};

/// Called on the watching thread, between two writers, until `stop_restarting`.
struct WriterEvents {
  /// Whether the last one had done its work, although it did not exit in good order.
  std::function<bool()> had_finished{};
  /// Rises as records are stored. One that dies after storing some is replaced without a pause.
  std::function<std::uint64_t()> progress{};
  /// With the way the last one ended.
  std::function<void(const std::string&)> keeps_dying{};
};

/// Keeps a writer running until one has done its work. The process that this starts forks the
/// writer and exits, so the writer is no child that the trainer's `wait` would wait for.
class WriterProcess {
 public:
  /// Throws Error if the first cannot be started.
  WriterProcess(WriterCommand command, WriterEvents events);
  WriterProcess(const WriterProcess&) = delete;
  WriterProcess& operator=(const WriterProcess&) = delete;
  ~WriterProcess() { stop_restarting(); }

  /// Whether a writer has finished its work and exited.
  bool wait_until_done(std::chrono::nanoseconds timeout) noexcept;
  /// Whether the trainer has a child of ours at this moment.
  [[nodiscard]] bool is_starting() const;
  /// How the latest writer to fail ended, or empty text.
  [[nodiscard]] std::string last_failure() const;

  /// A writer that is running goes on by itself.
  void stop_restarting() noexcept;

 private:
  struct Watch;
  std::shared_ptr<Watch> watch_;  ///< the thread shares it, and may outlive this object
  std::thread thread_;
};

}  // namespace tensortap::detail
