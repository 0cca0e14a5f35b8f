#include "pytorch.h"

#include "bindings.h"

namespace tensortap::bindings {
namespace {

// Never freed: hooks can run while the interpreter shuts down.
const PyTorch* loaded = nullptr;

nb::object interned(nb::handle text) {
  return nb::steal(PyUnicode_InternFromString(nb::cast<const char*>(text)));
}

nb::object interned(const char* text) { return nb::steal(PyUnicode_InternFromString(text)); }

const DLPackExchangeAPI* exchange_api(nb::handle capsule) {
  constexpr const char* name = "dlpack_exchange_api";
  if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return nullptr;
  const auto* api = static_cast<DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule.ptr(), name));
  const bool usable = api->header.version.major == DLPACK_MAJOR_VERSION &&
                      api->dltensor_from_py_object_no_sync != nullptr;
  return usable ? api : nullptr;
}

void load_pytorch(const nb::kwargs& given) {
  loaded = new PyTorch{// NOLINT(cppcoreguidelines-owning-memory)
                       .tensor_type = given["tensor_type"],
                       .parameter_type = given["parameter_type"],
                       .exchange = exchange_api(given["exchange"]),
                       .graph_task_id = given["graph_task_id"],
                       .set_eval_frame = given["set_eval_frame"],
                       .carrier = given["carrier"],
                       .names = {.base = interned(given["base"]),
                                 .backward_hooks = interned(given["backward_hooks"]),
                                 .register_hook_dict = interned(given["register_hook_dict"]),
                                 .call_impl = interned(given["call_impl"]),
                                 .compiled_call_impl = interned(given["compiled_call_impl"]),
                                 .grad_fn = interned("grad_fn"),
                                 .output_nr = interned("output_nr"),
                                 .is_neg = interned("is_neg"),
                                 .is_conj = interned("is_conj"),
                                 .storage_offset = interned("storage_offset"),
                                 .untyped_storage = interned("untyped_storage"),
                                 .nbytes = interned("nbytes")},
                       .fallbacks = {.take = given["take"],
                                     .announce = given["announce"],
                                     .watch_gradient = given["watch_gradient"],
                                     .recomputed = given["recomputed"]}};
}

}  // namespace

const PyTorch* pytorch() noexcept { return loaded; }

void bind_pytorch(nb::module_& module) {
  module.def("load_pytorch", &load_pytorch);
  module.def("call_uncompiled", [](nb::handle function, const nb::args& arguments) {
    return call_uncompiled(function, *arguments);
  });
}

}  // namespace tensortap::bindings
