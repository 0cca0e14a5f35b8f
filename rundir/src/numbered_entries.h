#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

namespace tensortap::detail {

/// The numbers n, sorted, of the entries of `folder` that are named exactly `<prefix><n><suffix>`.
/// A folder that has vanished has none.
std::vector<int> list_numbered(const std::filesystem::path& folder, std::string_view prefix,
                               std::string_view suffix = "");

}  // namespace tensortap::detail
