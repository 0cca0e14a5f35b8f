#include "device_value.h"

#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include "bindings.h"
#include "pytorch.h"
#include "shield.h"
#include "site.h"

namespace tensortap::bindings {
namespace {

/// An object that the Recorder keeps, and may let go of without the GIL.
class KeptObject {
 public:
  explicit KeptObject(nb::object object) : object_(object.release()) {}
  KeptObject(const KeptObject&) = delete;
  KeptObject& operator=(const KeptObject&) = delete;
  ~KeptObject() {
    if (!nb::is_alive()) return;
    const nb::gil_scoped_acquire gil;
    object_.dec_ref();
  }

  nb::handle operator*() const noexcept { return object_; }

 private:
  nb::handle object_;
};

/// Runs `work` with the GIL, and turns its failure into a C++ exception. A signal's handler can
/// raise in any Python code, which says nothing about the GPU, so `work` gets a second try.
template <typename Work>
auto in_python(const Work& work) {
  if (!nb::is_alive()) throw std::runtime_error("Python has exited");
  const nb::gil_scoped_acquire gil;
  try {
    return work();
  } catch (const nb::python_error&) {
    std::optional<decltype(work())> result;
    std::string failure;
    try {
      result.emplace(work());
    } catch (const nb::python_error&) {
      failure = describe_failure();
    }
    describe_failure();  // passes Ctrl-C on, now that it cannot hit the second try
    if (!result) throw std::runtime_error(failure);
    return std::move(*result);
  }
}

nb::object as_memoryview(std::span<std::byte> memory) {
  constexpr int writable = 0x200;  // PyBUF_WRITE
  PyObject* view = PyMemoryView_FromMemory(reinterpret_cast<char*>(memory.data()),
                                           static_cast<Py_ssize_t>(memory.size()), writable);
  if (view == nullptr) throw nb::python_error();
  return nb::steal(view);
}

struct PythonSummaries final : detail::DeviceSummaries {
  explicit PythonSummaries(const nb::object& tensor)
      : DeviceSummaries(nb::cast<std::size_t>(tensor.attr("shape")[0])), rows(tensor) {}

  KeptObject rows;
};

/// From the pair (tensor on the host, event).
class PythonTransfer final : public detail::Transfer {
 public:
  explicit PythonTransfer(const nb::object& pair)
      : bytes_(static_cast<std::byte*>(PyLong_AsVoidPtr(pair[0].attr("data_ptr")().ptr())),
               nb::cast<std::size_t>(pair[0].attr("nbytes"))),
        pair_(pair) {}

  std::optional<std::span<const std::byte>> arrived() override {
    const bool passed =
        in_python([&] { return nb::cast<bool>(call_uncompiled((*pair_)[1].attr("query"))); });
    return passed ? std::optional(bytes_) : std::nullopt;
  }

 private:
  std::span<const std::byte> bytes_;
  KeptObject pair_;
};

class PythonEngine final : public detail::CopyEngine {
 public:
  explicit PythonEngine(nb::object engine) : engine_(std::move(engine)) {}

  [[nodiscard]] std::uint64_t stream() const noexcept override {
    return reinterpret_cast<std::uintptr_t>((*engine_).ptr());
  }
  bool capturing() override {
    return in_python([&] { return nb::cast<bool>(call_uncompiled((*engine_).attr("capturing"))); });
  }
  std::unique_ptr<detail::Transfer> fetch(
      std::span<const detail::DeviceSummaries* const> summaries) override {
    return in_python([&] {
      nb::list rows;
      for (const auto* each : summaries) {
        rows.append(*dynamic_cast<const PythonSummaries&>(*each).rows);
      }
      return std::make_unique<PythonTransfer>(call_uncompiled((*engine_).attr("fetch"), rows));
    });
  }
  bool pin(std::span<std::byte> memory) override { return ask("pin", memory); }
  bool unpin(std::span<std::byte> memory) override { return ask("unpin", memory); }

 private:
  bool ask(const char* method, std::span<std::byte> memory) {
    return in_python([&] {
      return nb::cast<bool>(call_uncompiled((*engine_).attr(method), as_memoryview(memory)));
    });
  }

  KeptObject engine_;
};

}  // namespace

DeviceValue::DeviceValue(nb::object python_engine, nb::object tensor, std::string_view dtype_name,
                         std::vector<std::int64_t> extents)
    : engine_(std::move(python_engine)), tensor_(std::move(tensor)), shape_(std::move(extents)) {
  const std::optional<DType> known = detail::parse_dtype(dtype_name);
  engine = std::make_shared<PythonEngine>(engine_);
  dense = known.has_value();
  dtype = known.value_or(dtype);
  shape = shape_;
}

std::unique_ptr<detail::DeviceSummaries> DeviceValue::summarise(bool fused) {
  return in_python(
      [&] { return std::make_unique<PythonSummaries>(engine_.attr("summarise")(tensor_, fused)); });
}

std::unique_ptr<detail::Transfer> DeviceValue::copy(std::uint64_t offset, std::size_t size,
                                                    std::byte* pinned) {
  return in_python([&] {
    if (!bytes_) bytes_ = engine_.attr("row_major_bytes")(tensor_);
    const nb::object target = pinned != nullptr ? as_memoryview({pinned, size}) : nb::none();
    return std::make_unique<PythonTransfer>(engine_.attr("copy")(bytes_, offset, size, target));
  });
}

void bind_device_value(nb::module_& module) {
  module.attr("WANT_CUSTOM") = int{detail::want_custom};
  nb::class_<DeviceValue>(module, "DeviceValue")
      .def(nb::init<nb::object, nb::object, std::string_view, std::vector<std::int64_t>>())
      .def("take", [](DeviceValue& self, const Site& site, std::uint32_t call, bool provisional,
                      std::uint8_t only) {
        return site.handle() == nullptr ||
               site.engine().taker().take_on_device(
                   *site.handle(), self, {.call = call, .only = only, .provisional = provisional});
      });
}

}  // namespace tensortap::bindings
