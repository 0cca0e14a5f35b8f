#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <memory>
#include <vector>

namespace tensortap::detail {

inline constexpr std::size_t huge_page_size = std::size_t{2} << 20U;

/// For fresh memory that is about to be filled: faulting it in by small pages takes longer than
/// reading the file does.
inline void prefer_huge_pages(void* memory, std::size_t size) noexcept {
  if (std::align(huge_page_size, huge_page_size, memory, size) == nullptr) return;
  ::madvise(memory, size - (size % huge_page_size), MADV_HUGEPAGE);
}

template <typename T>
void reserve_huge(std::vector<T>& elements, std::size_t count) {
  elements.reserve(count);
  prefer_huge_pages(elements.data(), count * sizeof(T));
}

}  // namespace tensortap::detail
