// A model's parameters, or their gradients, taken in one loop over rows that are built once.

#include <nanobind/stl/string.h>

#include <cstddef>
#include <string>
#include <vector>

#include "bindings.h"
#include "pytorch.h"
#include "site.h"
#include "value_view.h"

namespace tensortap::bindings {
namespace {

struct StateRow {
  Site site;
  nb::object read;  ///< gives the tensor as it is now, or None
  std::string place;
};

/// Tensors that go to the engine together.
class StateBatch {
 public:
  StateBatch(std::size_t capacity, bool provisional) : provisional_(provisional) {
    items_.reserve(capacity);
    tensors_.reserve(capacity);
  }

  /// False for a tensor that needs Python, to be read or for a custom listener.
  bool add(const StateRow& row, const nb::object& tensor) {
    TensorView view;
    if ((row.site.due_outputs() & detail::want_custom) != 0) return false;
    if (row.site.handle() == nullptr || !view_plain_tensor(tensor, view)) return false;
    row.site.set_place(row.place);
    engine_ = &row.site.engine();
    items_.push_back({.site = row.site.handle(), .tensor = view});
    tensors_.push_back(tensor);
    return true;
  }

  void send() noexcept {
    if (items_.empty()) return;
    engine_->taker().take(items_, {.provisional = provisional_});
    items_.clear();
    tensors_.clear();
  }

 private:
  bool provisional_;
  detail::Engine* engine_ = nullptr;
  std::vector<detail::BatchItem> items_;
  std::vector<nb::object> tensors_;  ///< they own what the views point to
};

/// The rows are of one session. Returns the positions of those that have no tensor now.
nb::list take_rows(const nb::list& rows, bool provisional) {
  nb::list absent;
  StateBatch batch(rows.size(), provisional);
  std::size_t position = 0;
  for (const nb::handle each : rows) {
    const auto& row = nb::cast<const StateRow&>(each);
    const nb::object tensor = row.read();
    if (tensor.is_none()) {
      absent.append(position);
    } else if (!batch.add(row, tensor)) {
      batch.send();  // records keep the rows' order
      row.site.take_at(row.place, tensor, 0, provisional);
    }
    ++position;
  }
  batch.send();
  return absent;
}

}  // namespace

void bind_state_table(nb::module_& module) {
  nb::class_<StateRow>(module, "StateRow").def(nb::init<Site, nb::object, std::string>());
  module.def("take_rows", &take_rows);
}

}  // namespace tensortap::bindings
