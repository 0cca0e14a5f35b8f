#include "query/payload_reader.h"

#include <algorithm>
#include <cstring>
#include <future>
#include <new>
#include <utility>

#include "query/huge_pages.h"

namespace tensortap::detail {
namespace {

std::uint64_t end_of_part(const FoundRow& part) noexcept {
  return part.row.slice().start + part.row.slice().length;
}

std::vector<FoundRow> find_parts(AttemptView& view, const FoundRow& last) {
  std::vector<FoundRow> parts;
  if (last.row.slice().start > 0) {
    const auto gather = [&](const SegmentPtr& segment, const Row& row, std::uint64_t number) {
      if (row.seq == last.row.seq && row.has(Row::partial)) parts.push_back({segment, row, number});
    };
    view.scan(last.segment->series(),
              {.name = last.segment->texts().text(last.row.name),
               .call = last.row.call,
               .steps = {last.row.step, last.row.step}},
              {.row = gather});
  }
  parts.push_back(last);
  return parts;
}

}  // namespace

Payload allocate_payload(std::size_t size) {
  // Below this, malloc hands out memory again that it has been given back, which needs no faults.
  const bool always_fresh = size >= std::size_t{32} << 20U;
  const std::align_val_t alignment{always_fresh ? huge_page_size : 64};
  std::shared_ptr<void> owner(::operator new(size, alignment),
                              [alignment](void* bytes) { ::operator delete(bytes, alignment); });
  prefer_huge_pages(owner.get(), size);
  return {{static_cast<std::byte*>(owner.get()), size}, std::move(owner)};
}

std::optional<PayloadReader> PayloadReader::open(AttemptView& view, const FoundRow& last) {
  PayloadReader reader(view);
  reader.parts_ = find_parts(view, last);
  for (const FoundRow& part : reader.parts_) {
    if (part.row.slice().start != reader.size_) {
      if (view.is_cut(last.segment->series(), last.row)) return std::nullopt;
      reader.fail(last, "a part of it is damaged or missing");
      return std::nullopt;
    }
    if (!part.segment->holds_slice(part.row)) {
      reader.fail(part, "its bytes are cut off");
      return std::nullopt;
    }
    reader.size_ += part.row.slice().length;
    reader.lossy_ = reader.lossy_ || is_lossy(part.row.encoding);
  }
  return reader;
}

bool PayloadReader::read(std::uint64_t offset, std::span<std::byte> out) {
  while (!out.empty()) {
    std::size_t done = 0;
    if (offset >= held_start_ && offset - held_start_ < held_length_) {
      done = std::min(out.size(), held_length_ - (offset - held_start_));
      std::memcpy(out.data(), &held_.bytes[offset - held_start_], done);
    } else {
      const auto first = std::ranges::upper_bound(parts_, offset, {}, end_of_part);
      const auto end = std::ranges::upper_bound(parts_, offset + out.size(), {}, end_of_part);
      const Slice slice = first->row.slice();
      if (slice.start == offset && first != end) {
        done = end_of_part(*(end - 1)) - offset;
        if (!read_whole_parts({first, end}, out)) return false;
      } else {
        if (held_.bytes.size() < slice.length) held_ = allocate_payload(slice.length);
        held_length_ = 0;
        if (!read_whole_parts({first, 1}, held_.bytes)) return false;
        held_start_ = slice.start;
        held_length_ = slice.length;
      }
    }
    offset += done;
    out = out.subspan(done);
  }
  return true;
}

bool PayloadReader::read_whole_parts(std::span<const FoundRow> parts, std::span<std::byte> out) {
  const std::uint64_t offset = parts.front().row.slice().start;
  const auto first_damaged = [&](std::span<const FoundRow> some) -> const FoundRow* {
    const auto found = std::ranges::find_if_not(some, [&](const FoundRow& part) {
      const Slice slice = part.row.slice();
      return part.segment->read_slice(part.row, out.subspan(slice.start - offset, slice.length));
    });
    return found == some.end() ? nullptr : &*found;
  };
  // Checking and decoding would make a large read slower than the file system, so two threads
  // share it. Without a thread to be had, the second half simply follows.
  constexpr std::size_t fewest_to_share = 4;
  const std::size_t own = parts.size() < fewest_to_share ? parts.size() : (parts.size() + 1) / 2;
  std::future<const FoundRow*> rest;
  if (own < parts.size()) rest = std::async(first_damaged, parts.subspan(own));
  const FoundRow* damaged = first_damaged(parts.first(own));
  if (damaged == nullptr && rest.valid()) damaged = rest.get();
  return damaged == nullptr || fail(*damaged, "its bytes fail their checksum");
}

bool PayloadReader::fail(const FoundRow& part, const char* what) {
  const Fault fault = part.segment->fault_at(part.row, part.number, what);
  if (!view_->is_early(fault)) fault.raise();
  return false;
}

}  // namespace tensortap::detail
