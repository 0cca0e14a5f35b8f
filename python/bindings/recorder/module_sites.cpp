#include "module_sites.h"

#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>

#include <utility>

#include "bindings.h"
#include "pytorch.h"
#include "shield.h"

namespace tensortap::bindings {

ModuleSites::ModuleSites(std::string name, Site input, nb::object output, nb::object on_inputs,
                         nb::object on_parts)
    : name_(std::move(name)),
      input_(std::move(input)),
      output_object_(std::move(output)),
      output_(nb::cast<const SitePair*>(output_object_)),
      on_inputs_(std::move(on_inputs)),
      on_parts_(std::move(on_parts)) {}

void ModuleSites::keep_calls(Site site, nb::object on_call) {
  call_ = std::move(site);
  on_call_ = std::move(on_call);
  selection_.reset();
}

void ModuleSites::keep_input_gradients(nb::object before, nb::object after) {
  before_input_gradients_ = std::move(before);
  after_input_gradients_ = std::move(after);
  selection_.reset();
}

bool ModuleSites::active() noexcept {
  if (const OutermostCalls* calls = watched.get(); calls != nullptr && calls->changing_step) {
    std::shared_ptr(watched)->await_step();
  }
  if (!engine().router().any_due()) return false;
  if (const std::uint64_t selection = engine().router().selection_token();
      selection != selection_) {
    selection_ = selection;
    shield(engine(), [this] {
      const auto parts = [this](const char* kind) {
        return engine().router().prefix_is_due(kind + name_ + ":");
      };
      calls_ = call_ && call_->due_outputs() != 0;
      inputs_ = input_.due_outputs() != 0 || parts("input/");
      input_gradients_ =
          before_input_gradients_ && engine().router().prefix_is_due("input_grad/" + name_);
      outputs_ = output_->value().due_outputs() != 0 || output_->gradient().due_outputs() != 0 ||
                 parts("act/") || parts("act_grad/");
    });
  }
  return inputs_ || input_gradients_ || outputs_ || engine().router().is_discovery_step();
}

void ModuleSites::take_inputs(nb::handle args, nb::handle kwargs) const noexcept {
  if (calls_) {
    shield(engine(), [&] {
      if (!call_ || pytorch()->in_backward()) return;  // or else it is recomputed
      const std::uint32_t call = call_->next_call();
      engine().taker().prepare_and_take(*call_->handle(), {.call = call},
                                        [&] { call_uncompiled(on_call_, call, args, kwargs); });
    });
  }
  if (inputs_ || engine().router().is_discovery_step()) {
    shield(engine(), [&] { call_uncompiled(on_inputs_, args, kwargs); });
  }
  if (input_gradients_) {
    shield(engine(), [&] { call_uncompiled(before_input_gradients_, args, kwargs); });
  }
}

void ModuleSites::take_output(nb::handle output) noexcept {
  called = true;
  if (input_gradients_) shield(engine(), [&] { call_uncompiled(after_input_gradients_, output); });
  shield(engine(), [&] {
    if (pytorch()->is_plain(output)) {
      output_->observe(output_object_, output);
    } else if (outputs_ || engine().router().is_discovery_step()) {
      call_uncompiled(on_parts_, output);
    }
  });
}

void bind_module_sites(nb::module_& module) {
  nb::class_<ModuleSites>(module, "ModuleSites")
      .def("__init__",
           [](ModuleSites* self, const nb::bytes& name, const Site& input, nb::object output,
              nb::object on_inputs, nb::object on_parts) {
             new (self) ModuleSites({name.c_str(), name.size()}, input, std::move(output),
                                    std::move(on_inputs), std::move(on_parts));
           })
      .def("keep_calls", &ModuleSites::keep_calls)
      .def("keep_input_gradients", &ModuleSites::keep_input_gradients)
      .def_rw("watched", &ModuleSites::watched, nb::for_setter(nb::arg().none()))
      .def("tell_watcher",
           [](ModuleSites& self, bool entering, nb::handle target) {
             const std::shared_ptr<OutermostCalls> calls = self.watched;
             if (calls && self.intercepted == 0) calls->tell(entering, target);
           })
      .def_rw("called", &ModuleSites::called)
      .def("listening", [](ModuleSites& self) { return self.intercepted == 0 && self.active(); })
      .def("before",
           [](ModuleSites& self, nb::handle args, nb::handle kwargs) {
             if (self.intercepted == 0 && self.active() && self.wants_inputs()) {
               self.take_inputs(args, kwargs);
             }
           })
      .def(
          "after",
          [](ModuleSites& self, nb::handle output) {
            if (self.intercepted == 0 && self.active()) self.take_output(output);
          },
          nb::arg().none());
}

}  // namespace tensortap::bindings
