#pragma once

#include <dlpack/dlpack.h>
#include <nanobind/nanobind.h>

#include <utility>

namespace tensortap::bindings {

namespace nb = nanobind;

/// PyTorch as the hooks reach it. Python hands all of this over, so that the extension links no
/// Torch library and spells none of its private names.
struct PyTorch {
  nb::object tensor_type;
  nb::object parameter_type;
  const DLPackExchangeAPI* exchange = nullptr;  ///< null where PyTorch has none
  nb::object graph_task_id;                     ///< -1 outside a backward pass
  nb::object set_eval_frame;
  /// A tensor that carries hooks over to other tensors' autograd nodes, or None.
  nb::object carrier;

  struct Names {
    nb::object base, backward_hooks, register_hook_dict, call_impl, compiled_call_impl;
    nb::object grad_fn, output_nr, is_neg, is_conj, storage_offset, untyped_storage, nbytes;
  } names;

  /// What Python does for all but the plain cases.
  struct Fallbacks {
    nb::object take;            ///< (site, tensor, call, provisional)
    nb::object announce;        ///< (pair, tensor)
    nb::object watch_gradient;  ///< (pair, tensor, call)
    nb::object recomputed;      ///< (pair, tensor)
  } fallbacks;

  [[nodiscard]] bool is_plain(nb::handle object) const noexcept {
    return object.type().is(tensor_type) || object.type().is(parameter_type);
  }
  [[nodiscard]] bool in_backward() const { return nb::cast<long>(graph_task_id()) != -1; }
};

/// Null until the Python side has loaded PyTorch.
const PyTorch* pytorch() noexcept;

/// Calls Python code of ours, which torch.compile must not take for a part of the model.
template <typename... Arguments>
nb::object call_uncompiled(nb::handle function, Arguments&&... arguments) {
  const PyTorch* torch = pytorch();
  const nb::object compiler = torch != nullptr ? torch->set_eval_frame(nb::none()) : nb::none();
  if (compiler.is_none()) return function(std::forward<Arguments>(arguments)...);
  try {
    nb::object result = function(std::forward<Arguments>(arguments)...);
    torch->set_eval_frame(compiler);
    return result;
  } catch (...) {
    torch->set_eval_frame(compiler);
    throw;
  }
}

}  // namespace tensortap::bindings
