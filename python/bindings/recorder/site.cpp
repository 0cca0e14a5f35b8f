#include "site.h"

#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "bindings.h"
#include "pytorch.h"
#include "tensortap/core/reducer.h"
#include "tensortap/error.h"
#include "value_view.h"

namespace tensortap::bindings {
namespace {

using Shape = std::vector<std::int64_t>;

thread_local PyObject* offered = nullptr;
// Until some tensor has had attributes, a take has none to clear. Guarded by the GIL.
bool attributes_in_use = false;

/// The place of every tensor that has none of its own. Guarded by the GIL.
std::string& default_place() {
  static std::string place;
  return place;
}

template <typename View>
void offer(const Site& site, nb::handle tensor, const View& view, detail::Take take) {
  PyObject* const outer = std::exchange(offered, tensor.ptr());
  site.engine().taker().take(*site.handle(), view, take);
  offered = outer;
}

bool take_memory(const Site& site, nb::handle tensor, nb::handle memory, std::uint32_t call,
                 bool provisional, std::uint8_t only) {
  const ValueView view(memory);
  if (view && site.handle() != nullptr) {
    offer(site, tensor, *view, {.call = call, .only = only, .provisional = provisional});
  }
  return static_cast<bool>(view);
}

bool take_sparse(const Site& site, nb::handle tensor, const Shape& shape, nb::handle index_memory,
                 nb::handle value_memory, std::uint32_t call, bool provisional) {
  const ValueView indices(index_memory);
  const ValueView values(value_memory);
  if (!indices || !values) return false;
  if (site.handle() != nullptr) {
    offer(site, tensor, detail::SparseView{.shape = shape, .indices = *indices, .values = *values},
          {.call = call, .provisional = provisional});
  }
  return true;
}

using Cell = std::vector<double>;
using Cells = std::variant<Cell, std::vector<Cell>>;

/// A ready-made result: one cell, or a cell for each index of a vector.
SummaryArray summary_of(std::string_view reducer_name, const Cells& given) {
  const auto* reducer =
      detail::find_reducer(detail::parse_kind(reducer_name).value_or(Kind::tensor));
  if (reducer == nullptr || reducer->make_accumulator != nullptr) {
    throw BadValueError(std::string(reducer_name) + " is no reducer that takes ready-made results");
  }
  const Cell* lone = std::get_if<Cell>(&given);
  const std::vector<Cell> cells =
      lone != nullptr ? std::vector<Cell>(1, *lone) : std::get<1>(given);
  SummaryArray summary = lone != nullptr
                             ? detail::empty_summary(*reducer)
                             : detail::empty_summary(*reducer, Shape{0}, Shape{std::ssize(cells)});
  for (std::size_t i = 0; i < cells.size(); ++i) {
    if (cells[i].size() != summary.width) {
      throw BadValueError("a cell of " + std::string(reducer_name) + " has " +
                          std::to_string(summary.width) + " numbers");
    }
    std::ranges::copy(cells[i], summary.cell(i).begin());
  }
  return summary;
}

template <auto Store>
void store_summary(const Site& site, std::string_view reducer, const Cells& cells,
                   std::uint32_t call) {
  if (site.handle() != nullptr)
    (site.engine().taker().*Store)(*site.handle(), summary_of(reducer, cells), call);
}

}  // namespace

nb::handle offered_tensor() noexcept { return offered; }

void Site::set_place(std::string_view place) const noexcept {
  attributes_in_use = attributes_in_use || !place.empty();
  if (attributes_in_use && handle_ != nullptr) engine_->taker().set_attributes(*handle_, place);
}

void Site::take(nb::handle tensor, std::uint32_t call, bool provisional) const {
  take_at(default_place(), tensor, call, provisional);
}

void Site::take_at(std::string_view place, nb::handle tensor, std::uint32_t call,
                   bool provisional) const {
  const std::uint8_t due = due_outputs();
  if (due == 0) return;
  if (handle_ == nullptr) return engine_->taker().skip_past_limit(*refused_name_);
  set_place(place);
  const detail::Take take{.call = call, .provisional = provisional};
  detail::DeviceItem item{.site = handle_, .tensor = {}};
  const Found found = find_plain_tensor(tensor, item.tensor);
  if (found == Found::on_host) {
    offer(*this, tensor, item.tensor.view, take);
  } else if (found == Found::nowhere || (due & detail::want_custom) != 0 ||
             engine_->taker().take_on_device({&item, 1}, take) == 0) {
    engine_->taker().prepare_and_take(*handle_, take, [&] {
      call_uncompiled(pytorch()->fallbacks.take, Site(*this), tensor, call, provisional);
    });
  }
}

void bind_site(nb::module_& module) {
  module.attr("WANT_ALL") = int{detail::want_all};
  module.attr("WANT_REDUCED") = int{detail::want_reduced};
  module.attr("WANT_MASK") = int{detail::want_mask};
  module.attr("WANT_WEIGHTS") = int{detail::want_weights};
  module.def("set_default_place", [](std::string_view place) { default_place() = place; });
  nb::class_<Site>(module, "Site")
      .def("due_outputs", &Site::due_outputs)
      .def("selected",
           [](const Site& self) {
             return self.handle() != nullptr && self.engine().router().selected(*self.handle());
           })
      .def("next_call", &Site::next_call)
      .def("take", &Site::take)
      .def("take_at", &Site::take_at)
      .def("shares_session_with",
           [](const Site& self, const Site& other) { return &self.engine() == &other.engine(); })
      .def("take_memory", &take_memory)
      .def("take_sparse", &take_sparse)
      .def("take_summary", &store_summary<&detail::Taker::take_summary>)
      .def("log_summary", &store_summary<&detail::Taker::log_summary>)
      .def("begin_call",
           [](const Site& self) {
             if (self.handle() != nullptr) self.engine().router().begin_call(*self.handle());
           })
      .def("set_attributes", &Site::set_place)
      .def("give_weights",
           [](const Site& self, nb::handle memory) {
             const ValueView view(memory);
             if (view && self.handle() != nullptr)
               self.engine().taker().give_weights(*self.handle(), *view);
           })
      .def("step_token", [](const Site& self) { return self.engine().router().step_token(); })
      .def("skip",
           [](const Site& self, std::string_view why, std::uint32_t call, bool provisional) {
             if (self.handle() == nullptr) return;
             self.engine().taker().skip(*self.handle(), why,
                                        {.call = call, .provisional = provisional});
           })
      .def("announce", [](const Site& self, std::string_view dtype, const Shape& shape) {
        if (self.handle() != nullptr) self.engine().router().announce(*self.handle(), dtype, shape);
      });
}

}  // namespace tensortap::bindings
