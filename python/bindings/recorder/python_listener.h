#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "tensortap/listener.h"

namespace tensortap::bindings {

/// Any listener made in Python. A custom one calls the three hooks of its `target`.
class PythonListener final : public Listener {
 public:
  PythonListener(detail::ListenerType type, Patterns patterns, ListenerOptions options,
                 std::int64_t window_steps, std::optional<std::int64_t> queries)
      : Listener(type, std::move(patterns), std::move(options), window_steps) {
    set_queries(queries);
  }

  void on_step_begin(std::int64_t step) override;
  void on_tensor(std::string_view name, const TensorView& tensor) override;
  void on_update(std::int64_t step) override;
  void on_step_end(std::int64_t step) override;

  /// None while no Recorder is using this listener.
  nanobind::object target = nanobind::none();
};

}  // namespace tensortap::bindings
