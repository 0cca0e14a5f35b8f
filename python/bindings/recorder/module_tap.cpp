#include "module_tap.h"

#include <nanobind/stl/string.h>

#include <utility>

#include "bindings.h"
#include "pytorch.h"
#include "shield.h"

namespace tensortap::bindings {

ModuleTap::ModuleTap(std::string name, Channel input, nb::object point, nb::object on_inputs,
                     nb::object on_parts)
    : name_(std::move(name)),
      input_(std::move(input)),
      point_object_(std::move(point)),
      point_(nb::cast<const Point*>(point_object_)),
      on_inputs_(std::move(on_inputs)),
      on_parts_(std::move(on_parts)) {}

void ModuleTap::keep_calls(Channel channel, nb::object on_call) {
  call_ = std::move(channel);
  on_call_ = std::move(on_call);
  selection_.reset();
}

bool ModuleTap::active() noexcept {
  if (!hooks().any_due()) return false;
  if (const std::uint64_t selection = hooks().selection_token(); selection != selection_) {
    selection_ = selection;
    shield(hooks(), [this] {
      const auto parts = [this](const char* kind) { return hooks().may_want(kind + name_ + ":"); };
      calls_ = call_ && call_->wanted() != 0;
      inputs_ = input_.wanted() != 0 || parts("input/");
      outputs_ = point_->act().wanted() != 0 || point_->grad().wanted() != 0 || parts("act/") ||
                 parts("act_grad/");
    });
  }
  return inputs_ || outputs_ || hooks().surveying();
}

void ModuleTap::take_inputs(nb::handle args, nb::handle kwargs) const noexcept {
  if (calls_) {
    shield(hooks(), [&] {
      if (!call_ || pytorch()->in_backward()) return;  // or else it is recomputed
      const std::uint32_t call = call_->next_call();
      hooks().prepare_and_take(*call_->site(), {.call = call},
                               [&] { call_uncompiled(on_call_, call, args, kwargs); });
    });
  }
  shield(hooks(), [&] { call_uncompiled(on_inputs_, args, kwargs); });
}

void ModuleTap::take_output(nb::handle output) noexcept {
  called = true;
  shield(hooks(), [&] {
    if (pytorch()->is_plain(output)) {
      point_->observe(point_object_, output);
    } else if (outputs_ || hooks().surveying()) {
      call_uncompiled(on_parts_, output);
    }
  });
}

void bind_module_tap(nb::module_& module) {
  nb::class_<ModuleTap>(module, "ModuleTap")
      .def("__init__",
           [](ModuleTap* self, const nb::bytes& name, const Channel& input, nb::object point,
              nb::object on_inputs, nb::object on_parts) {
             new (self) ModuleTap({name.c_str(), name.size()}, input, std::move(point),
                                  std::move(on_inputs), std::move(on_parts));
           })
      .def("keep_calls", &ModuleTap::keep_calls)
      .def_rw("called", &ModuleTap::called)
      .def("listening", [](ModuleTap& self) { return self.intercepted == 0 && self.active(); })
      .def("before",
           [](ModuleTap& self, nb::handle args, nb::handle kwargs) {
             if (self.intercepted == 0 && self.active() && self.wants_inputs()) {
               self.take_inputs(args, kwargs);
             }
           })
      .def(
          "after",
          [](ModuleTap& self, nb::handle output) {
            if (self.intercepted == 0 && self.active()) self.take_output(output);
          },
          nb::arg().none());
}

}  // namespace tensortap::bindings
