#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <type_traits>
#include <vector>

namespace tensortap::detail {

/// Bytes are shuffled within chunks of this size, so that a tensor of any size needs little memory.
inline constexpr std::size_t zstd_chunk_bytes = std::size_t{256} << 10U;

/// A context and scratch space. Making them costs more than a small tensor does, so each thread
/// keeps its own.
template <auto Create, auto Free>
struct ZstdWorkspace {
  using Context = std::remove_pointer_t<decltype(Create())>;

  std::unique_ptr<Context, decltype(Free)> context{Create(), Free};
  std::vector<std::byte> planes = std::vector<std::byte>(zstd_chunk_bytes);

  ZstdWorkspace() {
    if (!context) throw std::bad_alloc();
  }
};

}  // namespace tensortap::detail
