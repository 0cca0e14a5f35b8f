// Scribbles the input over a real ring's cursors, descriptors, arena and journal, and reads it as
// the writer does.

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <span>

#include "tensortap/protocol/journal_reader.h"
#include "tensortap/ringbuffer/ring_consumer.h"
#include "tools/writer/src/drain/piece_decoder.h"

namespace {

namespace ring = tensortap::detail::ring;

ring::Memory make_ring() {
  const std::string name = "tensortap-fuzz-" + std::to_string(::getpid());
  ring::Memory memory = ring::Memory::create(name);
  ring::Memory::remove(name);
  memory.initialise(64 << 10);
  return memory;
}

void scribble(void* target, std::size_t size, std::span<const std::uint8_t>& input) {
  const std::size_t count = std::min(size, input.size());
  std::memset(target, 0, size);
  if (count > 0) std::memcpy(target, input.data(), count);
  input = input.subspan(count);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const ring::Memory memory = make_ring();
  const ring::Regions& regions = memory.regions();
  std::span input(data, size);
  scribble(&regions.header->head, 8, input);
  scribble(&regions.header->tail, 16, input);
  scribble(&regions.header->annex_size, 4, input);
  scribble(regions.annex, 96, input);
  scribble(regions.slots, 2 * sizeof(ring::Descriptor), input);
  scribble(regions.arena, 1024, input);

  ring::Consumer consumer(regions);
  tensortap::detail::JournalReader journal(memory);
  tensortap::writer::PieceDecoder decoder(journal);
  while (const auto entry = consumer.next_even_if_unfinished()) {
    if (entry->state != ring::State::committed) continue;
    // The sanitizers know nothing of the bounds inside a mapping.
    const auto payload = entry->payload;
    if (payload.data() < regions.arena || payload.data() + payload.size() > regions.annex)
      std::abort();
    const auto* piece = decoder.decode(*entry);
    if (piece != nullptr && (piece->bytes.size() > payload.size() ||
                             piece->offset + piece->bytes.size() > piece->total_size)) {
      std::abort();
    }
  }
  consumer.release();
  journal.gaps();
  journal.status(0);
  return 0;
}
