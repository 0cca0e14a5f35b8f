// Follows a live run until it has seen every tensor of the reference that train.cpp saved, and
// checks each bit for bit. It needs no LibTorch.

#include <tensortap/reader.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <iterator>
#include <set>
#include <stdexcept>
#include <string>

namespace fs = std::filesystem;

namespace {

bool has_bytes_of(const tensortap::Record& record, const fs::path& file) {
  std::ifstream stream(file, std::ios::binary);
  const std::string expected(std::istreambuf_iterator<char>(stream), {});
  return std::ranges::equal(record.bytes, std::as_bytes(std::span(expected)));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("usage: libtorch_watch RUN REFERENCE");
  const fs::path reference = argv[2];
  std::set<fs::path> unseen;
  for (const auto& entry : fs::recursive_directory_iterator(reference)) {
    if (entry.is_regular_file()) unseen.insert(entry.path());
  }
  const std::size_t total = unseen.size();
  if (total == 0) throw std::runtime_error("the reference is empty");

  const tensortap::Reader reader(argv[1]);
  tensortap::Follower follower = reader.follow("*", {}, /*from_start=*/true);
  while (!unseen.empty()) {
    const auto record = follower.next(std::chrono::minutes(1));
    if (!record) throw std::runtime_error("no record came for " + unseen.begin()->string());
    const fs::path file = reference / std::to_string(record->step) / record->name;
    if (unseen.erase(file) == 0 || !has_bytes_of(*record, file)) {
      throw std::runtime_error("the run differs from " + file.string());
    }
  }
  if (reader.status().state != tensortap::RunState::running) {
    throw std::runtime_error("the run had ended before it was read");
  }
  std::cout << "Read " << total << " tensors from the live run, each equal to its reference.\n";
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
