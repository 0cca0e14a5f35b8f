#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensortap/outcome.h"
#include "tensortap/settings/settings.h"
#include "tensortap/tensor_view.h"

namespace tensortap {

class Listener;

namespace detail {
struct DeviceTensor;
class Engine;
/// Taker::log_on_device, under the listener's name.
std::optional<Outcome> log_on_device(Listener& listener, std::string_view name,
                                     DeviceTensor& value);
}  // namespace detail

/// One `fnmatch` pattern or several.
struct Patterns {
  Patterns() = default;
  // NOLINTBEGIN(google-explicit-constructor): callers write "act/*" or {"act/*", "grad/*"}
  Patterns(const char* pattern) : list{pattern} {}
  Patterns(std::string pattern) : list{std::move(pattern)} {}
  Patterns(std::vector<std::string> patterns) : list(std::move(patterns)) {}
  Patterns(std::initializer_list<std::string> patterns) : list(patterns) {}
  // NOLINTEND(google-explicit-constructor)

  std::vector<std::string> list;
};

/// One dimension or several. Negative ones count from the end.
struct Dimensions {
  Dimensions() = default;
  // NOLINTBEGIN(google-explicit-constructor): callers write -1 or {0, 1}
  Dimensions(std::int64_t dimension) : list{dimension} {}
  Dimensions(std::vector<std::int64_t> dimensions) : list(std::move(dimensions)) {}
  Dimensions(std::initializer_list<std::int64_t> dimensions) : list(dimensions) {}
  // NOLINTEND(google-explicit-constructor)

  std::vector<std::int64_t> list;
};

/// Fill it by name: `{.name = "early", .every = 100}`.
struct ListenerOptions {
  std::string name{};  ///< results are stored as `<name>/<tensor name>`
  Patterns exclude{};
  std::int64_t every = 1;  ///< a step is due when (step - start) % every == 0
  std::int64_t start = 0;
  std::optional<std::int64_t> stop{};  ///< the first step that is left out
  std::vector<std::string> modes{};    ///< empty for all
  // For a StatsListener:
  Dimensions per{};  ///< statistics for each index of these; the name then defaults to `per`
  Patterns extra{};  ///< any of "absmean", "absmin" and "kurtosis"
  // For any built-in listener:
  std::string index{};  ///< only this basic slice, written as for NumPy: ":, -1"
  std::string mask{};   ///< then only where this input is not zero; record it before the others
};

/// Selects tensors and steps. Derive from it to compute something of your own, and `log` that.
/// The hooks run on due steps only, `on_tensor` on whichever thread made the tensor. One that
/// throws disables its listener, with one warning. A listener serves one Recorder at a time.
class Listener {
 public:
  /// Throws BadValueError for options that make no sense.
  explicit Listener(Patterns patterns, ListenerOptions options = {});
  Listener(const Listener&) = default;
  Listener(Listener&&) = default;
  Listener& operator=(const Listener&) = default;
  Listener& operator=(Listener&&) = default;
  virtual ~Listener() = default;

  virtual void on_step_begin(std::int64_t /*step*/) {}
  /// `tensor` is valid during the call only.
  virtual void on_tensor(std::string_view /*name*/, const TensorView& /*tensor*/) {}
  /// After each update, under the Python Recorder only: LibTorch's optimizers have no hook.
  virtual void on_update(std::int64_t /*step*/) {}
  virtual void on_step_end(std::int64_t /*step*/) {}

  /// Inside `on_tensor`: the tensor's call, which what is logged there gets too. Otherwise nothing.
  [[nodiscard]] static std::optional<std::uint32_t> call() noexcept;

  /// Stores `value` at the current step, under this listener's name if it has one.
  Outcome log(std::string_view name, const TensorView& value) noexcept;
  template <Element T>
  Outcome log(std::string_view name, T value) noexcept {
    return log(name, TensorView{.data = &value, .dtype = dtype_of<T>()});
  }

 protected:
  Listener(detail::ListenerType type, Patterns patterns, ListenerOptions options,
           std::int64_t window_steps = detail::ListenerSpec().window_steps);
  /// For Python's AttentionListener.
  void set_queries(std::optional<std::int64_t> queries) {
    spec_.queries = queries;
    detail::validate(spec_);
  }

 private:
  friend class detail::Engine;
  friend std::optional<Outcome> detail::log_on_device(Listener& listener, std::string_view name,
                                                      detail::DeviceTensor& value);
  detail::ListenerSpec spec_;
  detail::Engine* engine_ = nullptr;
};

namespace detail {

template <ListenerType Type>
class BuiltInListener final : public Listener {
 public:
  explicit BuiltInListener(Patterns patterns, ListenerOptions options = {})
      : Listener(Type, std::move(patterns), std::move(options)) {}
};

}  // namespace detail

/// Stores whole tensors.
using TensorListener = detail::BuiltInListener<detail::ListenerType::tensor>;
/// Stores each tensor's Stats.
using StatsListener = detail::BuiltInListener<detail::ListenerType::stats>;
/// Stores each tensor's Histogram.
using HistogramListener = detail::BuiltInListener<detail::ListenerType::histogram>;
/// Stores each tensor's Fingerprint.
using FingerprintListener = detail::BuiltInListener<detail::ListenerType::fingerprint>;
/// Stores each L2 norm and `<name>/__all__`, the root of the step's summed squares. The name
/// defaults to `norm`.
using NormListener = detail::BuiltInListener<detail::ListenerType::norm>;

/// The flight recorder: holds whole tensors of its latest `steps` due steps, and keeps them only
/// after a trigger.
class WindowListener final : public Listener {
 public:
  explicit WindowListener(Patterns patterns, ListenerOptions options = {},
                          std::int64_t steps = detail::ListenerSpec().window_steps)
      : Listener(detail::ListenerType::window, std::move(patterns), std::move(options), steps) {}
};

/// A listener given by value, or by shared pointer if the caller wants to keep it.
struct AnyListener {
  // NOLINTBEGIN(google-explicit-constructor): callers write a braced list of listeners
  template <std::derived_from<Listener> L>
  AnyListener(L value) : listener(std::make_shared<L>(std::move(value))) {}
  template <std::derived_from<Listener> L>
  AnyListener(std::shared_ptr<L> shared) : listener(std::move(shared)) {}
  // NOLINTEND(google-explicit-constructor)

  std::shared_ptr<Listener> listener;
};

using Listeners = std::vector<AnyListener>;

}  // namespace tensortap
