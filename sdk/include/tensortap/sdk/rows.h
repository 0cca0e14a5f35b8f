#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "tensortap/reader.h"

// What reading a run as rows needs beside its table.
namespace tensortap::detail {

/// Fills `out` with the bytes from `offset` on of the tensor that Reader::load gives, for one rank.
/// False if there is none. Throws Error if it is not dense or has too few.
bool read_bytes(const Reader& reader, std::string_view name, std::int64_t step, const Query& query,
                std::uint64_t offset, std::span<std::byte> out);

/// The mode and the rank from which Reader::load would take the name's tensors.
std::pair<std::string, int> default_place(const Reader& reader, std::string_view name,
                                          const Query& query);

}  // namespace tensortap::detail
