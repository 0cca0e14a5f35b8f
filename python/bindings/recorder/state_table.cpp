// A model's parameters, or their gradients, taken in one loop over rows that are built once.

#include <nanobind/stl/string.h>

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <utility>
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

/// Tensors that go to the engine together: all on the host, or all on GPUs.
class StateBatch {
 public:
  StateBatch(std::size_t capacity, bool provisional) : provisional_(provisional) {
    held_.reserve(capacity);
  }

  /// False for a tensor that needs Python, to be read or for a custom listener.
  bool add(const StateRow& row, const nb::object& tensor) {
    if (row.site.handle() == nullptr || (row.site.due_outputs() & detail::want_custom) != 0) {
      return false;
    }
    detail::DeviceTensor plain;
    const Found found = find_plain_tensor(tensor, plain);
    if (found == Found::nowhere) return false;
    if (found == Found::on_host ? !on_gpus_.empty() : !on_host_.empty()) send();
    row.site.set_place(row.place);
    if (found == Found::on_host) {
      on_host_.push_back({row.site.handle(), plain.view});
    } else {
      on_gpus_.push_back({row.site.handle(), std::move(plain)});
    }
    held_.push_back({&row, tensor});
    return true;
  }

  void send() {
    if (held_.empty()) return;
    detail::Taker& taker = held_.front().row->site.engine().taker();
    taker.take(on_host_, {.provisional = provisional_});
    for (std::size_t done = 0; done < on_gpus_.size();) {
      const std::size_t taken =
          taker.take_on_device(std::span(on_gpus_).subspan(done), {.provisional = provisional_});
      const auto& [row, tensor] = held_[done];
      if (taken == 0) row->site.take_at(row->place, tensor, 0, provisional_);
      done += std::max<std::size_t>(taken, 1);
    }
    on_host_.clear();
    on_gpus_.clear();
    held_.clear();
  }

 private:
  struct HeldTensor {
    const StateRow* row;
    nb::object tensor;  ///< it owns what the view points to
  };

  bool provisional_;
  std::vector<detail::BatchItem> on_host_;
  std::vector<detail::DeviceItem> on_gpus_;
  std::vector<HeldTensor> held_;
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
