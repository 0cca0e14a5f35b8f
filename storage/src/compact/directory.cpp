#include "compact/directory.h"

#include <cstring>
#include <span>

#include "format/checksum.h"
#include "format/file_io.h"

namespace tensortap::detail {
namespace {

struct DirectoryHead {
  std::uint64_t size = 0;      // of what follows, up to the planes
  std::uint64_t checksum = 0;  // of that
};

/// Gives `field` each number, and `list` each vector, in the order of the file.
template <typename SomeDirectory, typename Field, typename List>
void for_each_part(SomeDirectory& directory, Field field, List list) {
  field(directory.block_rows);
  field(directory.name_width);
  for (auto& table : directory.tables) {
    field(table.element_size);
    field(table.count);
    field(table.per_chunk);
    list(table.chunks);
  }
  list(directory.origins);
  list(directory.chunk_steps);
  list(directory.first_names);
}

bool is_possible(const TableLayout& table, std::uint64_t file_size) {
  constexpr std::uint64_t most = std::uint64_t{1} << 31U;
  constexpr std::uint64_t best_deflate_ratio = 1032;
  if (table.per_chunk == 0 || table.element_size == 0 ||
      std::max({table.per_chunk, table.element_size, table.count}) > most ||
      table.chunks.size() != (table.count + table.per_chunk - 1) / table.per_chunk) {
    return false;
  }
  std::uint64_t total = 0;
  return std::ranges::all_of(table.chunks, [&](const StoredChunk& chunk) {
    total += chunk.size;
    return std::max({chunk.offset, chunk.size, total}) <= file_size &&
           table.per_chunk * table.element_size <= chunk.size * best_deflate_ratio;
  });
}

bool describes(const Directory& directory, const Locator& locator, const Commit& commit) {
  const TableLayout& records = directory.of(Table::records);
  const TableLayout& curves = directory.of(Table::curves);
  return records.count == commit.used.rows && records.element_size == row_size(locator.series) &&
         records.per_chunk == std::min(records.count, records_per_chunk) &&
         directory.block_rows > 0 && directory.block_rows % records_per_chunk == 0 &&
         directory.chunk_steps.size() == records.chunks.size() &&
         directory.name_width <= max_name_bytes &&
         curves.element_size >= sizeof(Stretch) + directory.name_width &&
         directory.first_names.size() == curves.chunks.size() * directory.name_width &&
         directory.of(Table::texts).element_size == sizeof(TextRow);
}

}  // namespace

std::vector<std::byte> Directory::encode() const {
  std::vector<std::byte> out(sizeof(DirectoryHead));
  const auto field = [&](std::uint64_t number) { append_bytes(out, bytes_of(number)); };
  for_each_part(*this, field, [&](const auto& elements) {
    field(elements.size());
    append_bytes(out, std::as_bytes(std::span(elements)));
  });
  const auto body = std::span(out).subspan(sizeof(DirectoryHead));
  const DirectoryHead head{body.size(), checksum(body.data(), body.size())};
  std::ranges::copy(bytes_of(head), out.begin());
  return out;
}

std::optional<Directory> Directory::read(const Fd& fd, const std::filesystem::path& path,
                                         const Locator& locator, const Commit& commit) {
  const std::uint64_t file_size = size_of(fd, path);
  DirectoryHead head;
  read_at(fd, path, locator.offsets.index, writable_bytes_of(head));
  if (head.size > file_size) return std::nullopt;
  std::vector<std::byte> body(head.size);
  read_at(fd, path, locator.offsets.index + sizeof head, body);
  if (checksum(body.data(), body.size()) != head.checksum) return std::nullopt;

  std::span<const std::byte> rest = body;
  const auto take = [&](std::span<std::byte> out) {
    const std::size_t size = std::min(out.size(), rest.size());
    std::ranges::copy(rest.first(size), out.begin());
    rest = rest.subspan(size);
  };
  const auto field = [&](std::uint64_t& number) { take(writable_bytes_of(number)); };
  Directory directory;
  for_each_part(directory, field, [&](auto& elements) {
    std::uint64_t count = 0;
    field(count);
    elements.resize(std::min<std::uint64_t>(count, rest.size() / sizeof(elements[0])));
    take(std::as_writable_bytes(std::span(elements)));
  });
  directory.planes_offset = locator.offsets.index + sizeof head + head.size;
  const auto possible = [&](const TableLayout& table) { return is_possible(table, file_size); };
  if (!std::ranges::all_of(directory.tables, possible) || !describes(directory, locator, commit)) {
    return std::nullopt;
  }
  return directory;
}

}  // namespace tensortap::detail
