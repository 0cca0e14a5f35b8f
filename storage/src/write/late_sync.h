#pragma once

#include <chrono>
#include <cstddef>
#include <deque>
#include <filesystem>
#include <future>
#include <string>
#include <utility>

#include "format/file_io.h"
#include "tensortap/error.h"
#include "tensortap/storage/attempt_writer.h"

namespace tensortap::detail {

/// Syncs sealed segments without making the writer wait for the disk. Their records have left the
/// ring, so a failure can only be reported.
class LateSync {
 public:
  LateSync(std::launch policy, Heartbeat heartbeat)
      : policy_(policy), heartbeat_(std::move(heartbeat)) {}

  void add(std::filesystem::path segment) {
    constexpr std::size_t most_at_once = 8;
    if (pending_.size() == most_at_once) take_oldest();
    pending_.push_back(std::async(policy_, [this, path = std::move(segment)] {
      if (const Fd fd = open_if_exists(path)) sync_in_parts(fd, path, heartbeat_);
    }));
  }
  void tend() {
    while (!pending_.empty() &&
           pending_.front().wait_for(std::chrono::seconds(0)) != std::future_status::timeout) {
      take_oldest();
    }
  }
  void wait() {
    while (!pending_.empty()) take_oldest();
  }

  /// Of the first that failed, or empty.
  [[nodiscard]] const std::string& error() const noexcept { return error_; }

 private:
  void take_oldest() {
    std::future<void> oldest = std::move(pending_.front());
    pending_.pop_front();
    try {
      oldest.get();
    } catch (const Error& failure) {
      if (!error_.empty()) return;
      error_ = std::string(failure.what()) +
               ". Its tensors may not have reached the disk: `tensortap verify` tells.";
    }
  }

  std::launch policy_;
  Heartbeat heartbeat_;
  std::deque<std::future<void>> pending_;
  std::string error_;
};

}  // namespace tensortap::detail
