#pragma once

#include <chrono>
#include <memory>
#include <optional>

#include "tensortap/record.h"

namespace tensortap {

/// New records of a run, from `Reader::follow`. One thread at a time.
///
///     auto follower = reader.follow("act/*");
///     while (auto record = follower.next()) use(*record);
class Follower {
 public:
  Follower(Follower&&) noexcept;
  Follower& operator=(Follower&&) noexcept;
  ~Follower();

  /// Waits for the next record. Gives nothing once the run has ended and all were given, or
  /// after `timeout` without one. After a DamageError, it goes on with the record that follows.
  std::optional<Record> next(std::optional<std::chrono::nanoseconds> timeout = std::nullopt);

  /// Tells the run's end from a timeout.
  [[nodiscard]] bool ended() const noexcept;

 private:
  friend class Reader;
  struct State;
  explicit Follower(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

}  // namespace tensortap
