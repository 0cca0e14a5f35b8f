#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "outermost_calls.h"
#include "site_pair.h"

namespace tensortap::bindings {

/// What one Recorder does around the calls of one module.
class ModuleSites {
 public:
  /// Python's `on_inputs(args, kwargs)` takes the inputs, and `on_parts(output)` any output that is
  /// no plain tensor. Neither may refer to this object, since the collector cannot see through it.
  ModuleSites(std::string name, Site input, nanobind::object output, nanobind::object on_inputs,
              nanobind::object on_parts);

  /// Before it takes the inputs, it runs `on_call(call, args, kwargs)` if `site` is wanted.
  void keep_calls(Site site, nanobind::object on_call);

  /// While `input_grad/*` of the module is due, it runs `before(args, kwargs)` and `after(output)`.
  void keep_input_gradients(nanobind::object before, nanobind::object after);

  /// Whether a call of the module now would be the outermost of a watched model.
  [[nodiscard]] bool is_entry() const noexcept { return watched && !watched->under_way(); }
  /// Whether this step needs anything of the module.
  bool active() noexcept;
  /// This and `take_output` need `active()` to be true.
  [[nodiscard]] bool wants_inputs() const noexcept {
    return inputs_ || input_gradients_ || engine().router().is_discovery_step();
  }
  void take_inputs(nanobind::handle args, nanobind::handle kwargs) const noexcept;
  void take_output(nanobind::handle output) noexcept;

  /// Null unless the model's calls begin its steps.
  std::shared_ptr<OutermostCalls> watched;
  /// Calls under way in the interceptor. Forward hooks that appear during one must leave it alone.
  int intercepted = 0;
  /// Whether the module has returned during a step that needed it.
  bool called = false;

 private:
  [[nodiscard]] detail::Engine& engine() const noexcept { return input_.engine(); }

  std::string name_;
  Site input_;
  nanobind::object output_object_;
  const SitePair* output_;
  nanobind::object on_inputs_;
  nanobind::object on_parts_;
  std::optional<Site> call_;
  nanobind::object on_call_;
  nanobind::object before_input_gradients_;
  nanobind::object after_input_gradients_;

  std::optional<std::uint64_t> selection_;  ///< for which the next four were worked out
  bool calls_ = false;
  bool inputs_ = false;
  bool input_gradients_ = false;
  bool outputs_ = false;
};

}  // namespace tensortap::bindings
