// Edits the files of a small run as the input says, and then asks the Reader everything. It may
// mend the checksums afterwards, so that the checks behind them are reached too.
#include <xxhash.h>

#include <cstring>
#include <fstream>

#include "../support/stored_attempt.h"
#include "../support/temp_folder.h"
#include "tensortap/core/bin_counts.h"
#include "tensortap/reader.h"
#include "tensortap/sdk/scan.h"
#include "tensortap/sdk/survey.h"
#include "tensortap/storage/ledger.h"

namespace tensortap::testing {
namespace {
namespace fs = std::filesystem;

struct File {
  fs::path path;
  std::string bytes;
  std::optional<detail::LedgerEntry> segment;
};

struct Edit {
  std::uint8_t file;
  std::uint8_t region;
  std::array<std::uint8_t, 2> offset;
  std::uint8_t action;
  char value;
};

std::vector<File> make_run(const fs::path& run) {
  StoredAttempt attempt(run);
  for (int step = 0; step < 1030; ++step) attempt.stats("x", step, ramp(2, step % 7));
  const detail::Piece whole =
      attempt.tensor_piece("x", 0, ramp(1100, 0), {.encoding = detail::Encoding::zstd});
  attempt.append(StoredAttempt::fragment(whole, 0, 4096));
  attempt.append(StoredAttempt::fragment(whole, 4096, 304));
  attempt.tensor("x", 1, ramp(64, 0), {.replaces = true, .encoding = detail::Encoding::mx8_e4m3});
  const std::array<std::int64_t, 4> sparse{1, 1, 2, 0};
  detail::Piece piece = attempt.piece("x", 2, std::as_bytes(std::span(sparse)), {3, 2});
  piece.layout = detail::Layout::sparse_coo;
  attempt.append(piece);
  detail::BinCounts bins;
  bins.add_zeros(3);
  std::vector<std::byte> payload;
  bins.encode(payload);
  piece = attempt.piece("x", 0, payload, {3});
  piece.kind = Kind::histogram;
  piece.series = detail::Series::histograms;
  attempt.append(piece);
  attempt.writer().seal();
  attempt.stats("x", 3, ramp(2, 0));
  attempt.tensor("x", 3, {1}, {.mode = "validate"});
  attempt.commit();

  std::vector<File> files;
  for (const auto& entry : fs::directory_iterator(attempt.folder())) {
    const fs::path& path = entry.path();
    if (path.extension() == ".json" || path.filename() == "lock") continue;
    files.push_back({path, detail::read_file(path).value(), detail::describe_segment(path)});
  }
  std::ranges::sort(files, {}, &File::path);
  return files;
}

std::uint64_t start_of(const File& file, unsigned region) {
  if (!file.segment) return 0;
  const detail::Offsets& at = file.segment->locator.offsets;
  const std::array<std::uint64_t, 8> starts{0,        at.commits, at.texts, at.text_bytes,
                                            at.zones, at.index,   at.heap,  at.index};
  return starts.at(region % starts.size());
}

/// Applies `change` to the `size` bytes at `offset`, seen as a `Stored`.
template <typename Stored, typename Change>
void mend(std::string& bytes, std::uint64_t offset, std::size_t size, Change change) {
  if (offset + size > bytes.size()) return;
  Stored stored{};
  std::memcpy(static_cast<void*>(&stored), &bytes[offset], size);
  change(stored);
  std::memcpy(&bytes[offset], &stored, size);
}

void mend_checksums(const detail::LedgerEntry& segment, std::string& bytes) {
  const detail::Offsets& at = segment.locator.offsets;
  const auto hash = [&](std::uint64_t base, std::uint64_t offset, std::uint64_t size,
                        std::uint64_t seed) {
    const auto part = std::string_view(bytes).substr(std::min(base + offset, bytes.size()), size);
    return XXH3_64bits_withSeed(part.data(), part.size(), seed);
  };
  const auto sign = [](auto& stored) { stored.checksum = XXH3_64bits(&stored, sizeof stored - 8); };
  mend<detail::Locator>(bytes, 0, sizeof(detail::Locator), sign);
  mend<detail::Commit>(bytes, at.commits, sizeof(detail::Commit), sign);
  if (segment.commit.has(detail::Commit::compact)) {
    using Head = std::array<std::uint64_t, 2>;
    mend<Head>(bytes, at.index, sizeof(Head),
               [&](Head& head) { head[1] = hash(at.index, sizeof head, head[0], 0); });
    return;
  }
  for (std::uint64_t i = 0; i < segment.commit.used.texts; ++i) {
    constexpr std::size_t size = sizeof(detail::TextRow);
    mend<detail::TextRow>(bytes, at.texts + (i * size), size, [&](detail::TextRow& text) {
      text.checksum =
          static_cast<std::uint32_t>(hash(at.text_bytes, text.offset, text.size, text.id));
    });
  }
  const std::size_t size = row_size(segment.locator.series);
  for (std::uint64_t i = 0; i < segment.commit.used.rows; ++i) {
    mend<detail::Row>(bytes, at.index + (i * size), size, [&](detail::Row& row) {
      if (at.heap != 0) row.body[4] = hash(at.heap, row.slice().offset, row.slice().size, 0);
      row.parity = row.expected_parity();
      row.checksum = static_cast<std::uint32_t>(
          XXH3_64bits_withSeed(reinterpret_cast<const char*>(&row) + 4, size - 4, i));
    });
  }
}

template <typename Question>
void ask(Question question) {
  try {
    (void)question();
  } catch (const Error&) {
    // The right answer to damage. Any other exception is a finding.
  }
}

void ask_everything(const Reader& reader) {
  ask([&] { return reader.names(); });
  ask([&] { return reader.steps("x"); });
  ask([&] { return reader.series("x", "rms"); });
  ask([&] { return reader.series("x"); });
  ask([&] { return reader.status(); });
  ask([&] { return reader.gaps(); });
  ask([&] { return detail::summarise(reader, "*", {}); });
  ask([&] { return detail::verify(reader); });
  ask([&] { detail::scan(reader, "*", {.stop = 4}, [](const auto& r) { (void)r.load(); }); });
  for (int step = 0; step < 4; ++step) {
    ask([&] { return reader.load_all("x", step); });
    ask([&] { return reader.histogram("x", step); });
  }
  Follower follower = reader.follow("*", {}, true);
  while (!follower.ended()) ask([&] { return follower.next(); });
}

void try_input(std::span<const std::uint8_t> input) {
  static const TempFolder run;
  static const std::vector<File> originals = make_run(run.path());
  if (input.empty()) return;
  const unsigned options = input[0];
  std::vector<File> files = originals;
  for (input = input.subspan(1); input.size() >= sizeof(Edit);
       input = input.subspan(sizeof(Edit))) {
    Edit edit{};
    std::memcpy(&edit, input.data(), sizeof edit);
    File& file = files[edit.file % files.size()];
    const std::uint64_t far = edit.region >= 128 ? edit.offset[1] * 256U : 0;
    const std::uint64_t offset = start_of(file, edit.region) + edit.offset[0] + far;
    if (offset >= file.bytes.size()) continue;
    if (edit.action == 255) {
      file.bytes.resize(offset);
    } else {
      const auto size = std::min<std::size_t>(1 + (edit.action / 32), file.bytes.size() - offset);
      file.bytes.replace(offset, size, size, edit.value);
    }
  }
  for (File& file : files) {
    if (file.segment && (options & 1U) != 0) mend_checksums(*file.segment, file.bytes);
    fs::remove(file.path);
    if (file.bytes.empty() || (file.path.filename() == "ledger" && (options & 2U) != 0)) continue;
    std::ofstream(file.path, std::ios::binary) << file.bytes;
  }
  ask_everything(Reader(run.path()));
}

}  // namespace
}  // namespace tensortap::testing

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  tensortap::testing::try_input({data, size});
  return 0;
}
