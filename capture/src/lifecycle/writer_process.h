#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

namespace tensortap::detail {

/// The writer program, given the host's guess. Throws Error if there is none.
std::filesystem::path find_writer(const std::filesystem::path& guess);

struct WriterCommand {
  std::filesystem::path program;
  std::vector<std::string> arguments;
  std::filesystem::path log;        ///< takes its output
  int ring_fd = -1;                 ///< for it to inherit, if any
  std::filesystem::path attempt{};  ///< with `ring_fd`: it inherits the writer's lock on this too
};

/// Called on the watching thread, between two writers, until `stop_restarting`.
struct WriterEvents {
  /// Whether the last one had done its work. Its exit status is lost if the trainer ignores
  /// SIGCHLD.
  std::function<bool()> had_finished{};
  /// With the way the last one ended.
  std::function<void(const std::string&)> keeps_dying{};
};

/// Keeps a writer running, in a session of its own, until one has done its work.
class WriterProcess {
 public:
  /// Throws Error if the first cannot be started.
  WriterProcess(WriterCommand command, WriterEvents events);
  WriterProcess(const WriterProcess&) = delete;
  WriterProcess& operator=(const WriterProcess&) = delete;
  ~WriterProcess() { stop_restarting(); }

  /// Whether a writer has finished its work and exited.
  bool wait_until_done(std::chrono::nanoseconds timeout) noexcept;
  /// How the latest writer to fail ended, or empty text.
  [[nodiscard]] std::string last_failure() const;

  /// A writer that is running goes on by itself.
  void stop_restarting() noexcept;
  /// For a set-up that failed.
  void kill() noexcept;

 private:
  struct Watch;
  std::shared_ptr<Watch> watch_;  ///< the thread shares it, and may outlive this object
  std::thread thread_;
};

}  // namespace tensortap::detail
