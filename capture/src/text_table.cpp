#include "text_table.h"

#include <new>

namespace tensortap::detail {

std::uint32_t TextTable::intern(std::string_view text) noexcept {
  const std::scoped_lock lock(mutex_);
  if (const auto known = ids_.find(text); known != ids_.end()) return known->second;
  try {
    const std::string& kept = texts_.emplace_back(text);
    return ids_[kept] = static_cast<std::uint32_t>(texts_.size());
  } catch (const std::bad_alloc&) {
    return 0;
  }
}

std::string_view TextTable::text(std::uint32_t id) noexcept {
  const std::scoped_lock lock(mutex_);
  return id == 0 ? std::string_view() : texts_[id - 1];
}

}  // namespace tensortap::detail
