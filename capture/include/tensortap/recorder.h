#pragma once

#include <cstdint>
#include <exception>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "tensortap/capture/host.h"
#include "tensortap/config.h"
#include "tensortap/error.h"
#include "tensortap/listener.h"
#include "tensortap/outcome.h"
#include "tensortap/tensor_view.h"

namespace tensortap {

class Recorder;

namespace detail {
class Engine;
std::shared_ptr<Engine> engine_of(const Recorder& recorder) noexcept;
}  // namespace detail

/// A step, or overridden settings, that ends when this is destroyed. May outlive its Recorder.
class [[nodiscard]] Scope {
 public:
  Scope(Scope&& other) noexcept
      : step_of_(std::move(other.step_of_)),
        restore_(std::exchange(other.restore_, nullptr)),
        exceptions_at_start_(other.exceptions_at_start_) {}
  Scope& operator=(Scope&&) = delete;
  ~Scope();

 private:
  friend class Recorder;
  Scope(std::shared_ptr<detail::Engine> step_of, std::function<void()> restore) noexcept
      : step_of_(std::move(step_of)), restore_(std::move(restore)) {}

  std::shared_ptr<detail::Engine> step_of_;
  std::function<void()> restore_;
  int exceptions_at_start_ = std::uncaught_exceptions();
};

/// Records one rank's part of a run. The constructor and the settings throw Error; recording
/// never throws. One thread at a time begins and ends steps, and any thread may call the rest.
/// In a forked child it does nothing.
class Recorder {
 public:
  /// Opens the run at `path` and starts its writer. With no listeners here or in `config`, it
  /// takes statistics of `act/*`, `act_grad/*`, `param/*` and `grad/*`. To store
  /// hyperparameters with the run, end the arguments with `{.meta = R"({"lr": 0.001})"}`.
  explicit Recorder(const std::filesystem::path& path, const Listeners& listeners = {},
                    const Config& config = {}, const detail::Host& host = {});
  Recorder(Recorder&& other) noexcept;
  Recorder& operator=(Recorder&&) = delete;
  /// Closes. If an exception is unwinding the stack, the run's state becomes `crashed`.
  ~Recorder();

  /// Begins a step. With no number it is the next training step or, in another mode, the latest.
  /// Steps may nest, as when validation runs inside a training step. An exception that leaves one
  /// is a trigger. To go back to an earlier training step is a rollback, and begins a new attempt.
  Scope step(std::optional<std::int64_t> step = std::nullopt,
             std::string_view mode = "train") noexcept;
  /// Where steps with no number begin: by default 0, or after the last step of earlier launches.
  void first_step(std::int64_t step) noexcept;

  /// Offers a tensor to the listeners that are due and match `name`.
  Outcome record(std::string_view name, const TensorView& tensor) noexcept;

  /// Stores `value` whole, whatever the listeners. `step` defaults to the current one.
  Outcome log(std::string_view name, const TensorView& value,
              std::optional<std::int64_t> step = std::nullopt) noexcept;
  template <Element T>
  Outcome log(std::string_view name, T value,
              std::optional<std::int64_t> step = std::nullopt) noexcept {
    return log(name, TensorView{.data = &value, .dtype = dtype_of<T>()}, step);
  }

  /// Keeps the flight recorder's window for good, and the next few steps.
  Outcome trigger(std::string_view reason) noexcept;

  /// Returns true once readers can see everything recorded so far, or false if the writer cannot
  /// store or makes no progress for `ring.block_timeout`, or for two seconds if that is less.
  bool flush() noexcept;

  /// Settings by dotted key. A change holds from the next step on or, inside one, at once.
  [[nodiscard]] Value get(std::string_view key) const;
  void set(std::string_view key, const Value& value);
  Scope scoped(const Value& overrides);

  /// Flushes and ends the run. Also happens at `exit`.
  void close() noexcept;

 private:
  friend std::shared_ptr<detail::Engine> detail::engine_of(const Recorder& recorder) noexcept;
  std::shared_ptr<detail::Engine> engine_;
  int exceptions_at_start_;
  bool owns_ = true;
};

}  // namespace tensortap
