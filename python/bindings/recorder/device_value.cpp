#include "device_value.h"

#include <memory>
#include <stdexcept>
#include <utility>
#include <vector>

#include "bindings.h"
#include "pytorch.h"
#include "shield.h"
#include "site.h"

namespace tensortap::bindings {
namespace {

void* stream_at(std::uintptr_t handle) noexcept {
  return reinterpret_cast<void*>(handle);  // NOLINT(performance-no-int-to-ptr)
}

/// One Recorder's part in a CUDA graph, from the beginning of its capture on.
class GraphTaps {
 public:
  GraphTaps(Site any_site, int device)
      : site_(std::move(any_site)), graph_(site_.engine().taker().begin_graph(device)) {}
  GraphTaps(const GraphTaps&) = delete;
  GraphTaps& operator=(const GraphTaps&) = delete;
  ~GraphTaps() { end_capture(); }

  void end_capture() noexcept {
    if (std::exchange(capturing_, false)) site_.engine().taker().end_graph();
  }

  void replay(std::uintptr_t stream, nb::handle launch) const {
    if (graph_ == nullptr) {
      launch();
    } else {
      site_.engine().taker().replay_graph(*graph_, stream_at(stream), [&] { launch(); });
    }
  }

  [[nodiscard]] bool saw_a_call() const noexcept {
    return graph_ != nullptr && detail::Taker::has_taps(*graph_);
  }

 private:
  Site site_;
  std::shared_ptr<detail::CapturedGraph> graph_;
  bool capturing_ = true;
};

}  // namespace

DeviceValue::DeviceValue(nb::handle memory, int ordinal, std::uintptr_t stream_handle,
                         bool in_capture, nb::object start_torch_ops)
    : memory_(memory) {
  dense = static_cast<bool>(memory_);
  if (dense) view = *memory_;
  device = ordinal;
  stream = stream_at(stream_handle);
  capturing = in_capture;
  torch_ops = [start = std::move(start_torch_ops)] {
    try {
      std::vector<detail::TorchOpsRow*> rows;
      for (const nb::handle address : start()) {
        rows.push_back(static_cast<detail::TorchOpsRow*>(PyLong_AsVoidPtr(address.ptr())));
      }
      return rows;
    } catch (const nb::python_error&) {
      throw std::runtime_error(describe_failure());
    }
  };
}

void bind_device_value(nb::module_& module) {
  module.attr("WANT_CUSTOM") = int{detail::want_custom};
  nb::class_<DeviceValue>(module, "DeviceValue")
      .def(nb::init<nb::handle, int, std::uintptr_t, bool, nb::object>(), nb::arg().none(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg())
      .def("take", [](const DeviceValue& self, const Site& site, std::uint32_t call,
                      bool provisional, std::uint8_t only) {
        const detail::DeviceItem item{site.handle(),
                                      static_cast<const detail::DeviceTensor&>(self)};
        return site.handle() == nullptr ||
               site.engine().taker().take_on_device(
                   {&item, 1}, {.call = call, .only = only, .provisional = provisional}) != 0;
      });
  nb::class_<GraphTaps>(module, "GraphTaps")
      .def(nb::init<Site, int>())
      .def("end_capture", &GraphTaps::end_capture)
      .def("saw_a_call", &GraphTaps::saw_a_call)
      .def("replay", &GraphTaps::replay);
}

}  // namespace tensortap::bindings
