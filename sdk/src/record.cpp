#include "tensortap/record.h"

#include <fmt/format.h>

#include "tensortap/core/text.h"

namespace tensortap {

TensorView Record::view() const {
  if (kind != Kind::tensor) throw_not_a_tensor_of(dtype);
  if (sparse) {
    throw Error(fmt::format("{} at step {} is sparse. Read its `sparse` indices and its values.",
                            detail::printable(name), step));
  }
  return {.data = bytes.data(), .dtype = dtype, .shape = shape};
}

void Record::throw_not_a_tensor_of(DType wanted) const {
  if (kind != Kind::tensor) {
    throw Error(fmt::format("{} at step {} is a {} record, not a tensor. Read its `{}`.",
                            detail::printable(name), step, to_string(kind),
                            is_summary(kind) ? "summary" : to_string(kind)));
  }
  throw Error(fmt::format("{} at step {} holds {}, not {}.", detail::printable(name), step,
                          to_string(dtype), to_string(wanted)));
}

}  // namespace tensortap
