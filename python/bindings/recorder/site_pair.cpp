#include "site_pair.h"

#include <memory>
#include <tuple>

#include "bindings.h"
#include "pytorch.h"
#include "shield.h"

namespace tensortap::bindings {
namespace {

// During a pass that may not be the loss's, this gets the gradients in place of their sites.
// Guarded by the GIL.
PyObject* gradient_receiver = nullptr;

void divert_gradients(nb::handle receiver) {
  PyObject* const next = receiver.is_none() ? nullptr : receiver.inc_ref().ptr();
  nb::handle(std::exchange(gradient_receiver, next)).dec_ref();
}

/// A gradient that is expected in the step, and for the call, of its forward.
struct ExpectedGradient {
  Site site;
  std::uint32_t call;
  std::uint64_t step_token;

  void take(nb::handle gradient) const noexcept {
    detail::Engine& engine = site.engine();
    if (gradient.is_none()) return;
    if (engine.router().step_token() == step_token) {
      shield(engine, [&] {
        if (gradient_receiver == nullptr) return site.take(gradient, call, false);
        call_uncompiled(nb::borrow(gradient_receiver), Site(site), gradient, call);
      });
    } else if (site.handle() != nullptr) {
      engine.taker().skip_late(*site.handle(), step_token, {.call = call});
    } else {
      site.take(gradient, call, false);
    }
  }
};

PyObject* take_gradient(PyObject* capsule, PyObject* gradient) {
  static_cast<ExpectedGradient*>(PyCapsule_GetPointer(capsule, nullptr))->take(gradient);
  return nb::none().release().ptr();
}

void free_gradient(PyObject* capsule) {
  const std::unique_ptr<ExpectedGradient> owned(
      static_cast<ExpectedGradient*>(PyCapsule_GetPointer(capsule, nullptr)));
}

nb::object checked(PyObject* created) {
  if (created == nullptr) throw nb::python_error();
  return nb::steal(created);
}

nb::object gradient_hook(const Site& site, std::uint32_t call) {
  static PyMethodDef method{"tensortap_gradient_hook", take_gradient, METH_O, nullptr};
  auto expected = std::make_unique<ExpectedGradient>(
      ExpectedGradient{site, call, site.engine().router().step_token()});
  const nb::object capsule = checked(PyCapsule_New(expected.get(), nullptr, free_gradient));
  std::ignore = expected.release();
  return checked(PyCFunction_NewEx(&method, capsule.ptr(), nullptr));
}

}  // namespace

void SitePair::observe(nb::handle self, nb::handle tensor) const {
  const PyTorch& torch = *pytorch();
  const bool discovering = value_.engine().router().is_discovery_step();
  const bool gradient_wanted = gradient_.due_outputs() != 0;
  if (!gradient_wanted && !discovering && value_.due_outputs() == 0) return;
  if (torch.in_backward()) {  // activation checkpointing runs this forward for a second time
    if (gradient_wanted) call_uncompiled(torch.fallbacks.recomputed, self, tensor);
    return;
  }
  if (discovering) call_uncompiled(torch.fallbacks.announce, self, tensor);
  const std::uint32_t call = value_.next_call();
  value_.take(tensor, call, false);
  if (gradient_wanted && !hook_plain_gradient(tensor, call)) {
    call_uncompiled(torch.fallbacks.watch_gradient, self, tensor, call);
  }
}

// Tensor.register_hook is slow, and ties all later hooks of that tensor, the user's too, to the
// node that it has now, even after an in-place op. So the hook goes to the node alone. A node takes
// hooks only from a tensor, but any tensor with the same output number will do.
bool SitePair::hook_plain_gradient(nb::handle tensor, std::uint32_t call) const {
  const PyTorch& torch = *pytorch();
  const PyTorch::Names& names = torch.names;
  static bool carrying = false;  // a TorchFunctionMode could let another thread in
  if (torch.carrier.is_none() || !torch.is_plain(tensor)) return false;
  if (!nb::getattr(tensor, names.base).is_none()) return false;
  const nb::object node = nb::getattr(tensor, names.grad_fn);
  if (node.is_none() || nb::cast<int>(nb::getattr(tensor, names.output_nr)) != 0) return false;

  const nb::dict hooks;
  hooks[nb::int_(0)] = gradient_hook(gradient_, call);
  if (std::exchange(carrying, true)) return false;
  try {
    nb::setattr(torch.carrier, names.backward_hooks, hooks);
    node.attr(names.register_hook_dict)(torch.carrier);
  } catch (...) {
    carrying = false;
    throw;
  }
  carrying = false;
  return true;
}

void bind_site_pair(nb::module_& module) {
  module.def("divert_gradients", &divert_gradients, nb::arg().none());
  nb::class_<SitePair>(module, "SitePair")
      .def(nb::init<Site, Site, nb::object>())
      .def_prop_ro("value", &SitePair::value)
      .def_prop_ro("gradient", &SitePair::gradient)
      .def_prop_ro("state", &SitePair::state)
      .def("observe", [](nb::pointer_and_handle<SitePair> self,
                         nb::handle tensor) { self.p->observe(self.h, tensor); })
      .def(
          "take_gradient",
          [](const SitePair& self, std::uint32_t call, std::uint64_t step_token,
             nb::handle gradient) {
            ExpectedGradient{self.gradient(), call, step_token}.take(gradient);
          },
          nb::arg(), nb::arg(), nb::arg().none());
}

}  // namespace tensortap::bindings
