#pragma once

#include "any_values.cuh"
#include "dense_floats.cuh"

// The two kernels. Blocks leave partial results in device memory, and the last to finish merges
// them in a fixed order, so the digits do not depend on which one that is. No block ever waits for
// another.
namespace tensortap::detail::gpu {

struct BlockMemory {
  Row row;
  Sums sums[block_threads];
  double sketch[block_threads];
  U32 near_bins[near_bin_count];
};

/// Whether this block is the last of `blocks` to get here. If so, it sees what the others fenced.
TENSORTAP_DEVICE bool is_last(U32* ticket, U32 blocks) {
  return blocks == 1 || first_thread_finds([&] {
           fence_for_device();
           const bool last = draw_ticket(ticket, blocks - 1) == blocks - 1;
           fence_for_device();
           return last;
         });
}

TENSORTAP_DEVICE void sign_receipt(Receipt* receipt) {
  publish(&receipt->ended, nanoseconds());
  fence_for_host();
  publish_flag(&receipt->arrived);
}

TENSORTAP_DEVICE void read_values(BlockMemory& block, U32 tile, U32 split, U32 thread) {
  const Row& row = block.row;
  const U32 depth = block_threads / row.width;
  const U32 reader = (split * depth) + (thread / row.width);
  const U32 readers = row.splits * depth;
  const U64 cell = (U64{tile} * row.width) + (thread % row.width);
  Sums& sums = block.sums[thread];
  sums = no_sums();
  if (cell >= row.kept.size) return;

  const unsigned char* data = row.data + offset_of(row.kept, cell);
  const U64 count = row.reduced.size;
  const I64 stride = row.extras == 0 && row.reduced.count == 1 && depth >= warp_threads
                         ? row.reduced.strides[0]
                         : 0;
  if (row.format == Format::bfloat16 && stride == 2) {
    add_dense_floats<Format::bfloat16>(data, count, reader, readers, sums);
  } else if (row.format == Format::float16 && stride == 2) {
    add_dense_floats<Format::float16>(data, count, reader, readers, sums);
  } else if (row.format == Format::float32 && stride == 4) {
    add_dense_floats<Format::float32>(data, count, reader, readers, sums);
  } else {
    add_any_values(row, data, reader, readers, sums, block.near_bins, block.sketch[thread]);
  }
}

/// Leaves each cell's Sums, and each sum of the sketch, with the first thread that has a share.
TENSORTAP_DEVICE void merge_threads(BlockMemory& block) {
  const bool fingerprint = (block.row.extras & with_fingerprint) != 0;
  for (U32 half = block_threads / 2; half >= block.row.width; half /= 2) {
    each_thread([&](U32 thread) {
      if (thread >= half) return;
      merge(block.sums[thread], block.sums[thread + half]);
      if (fingerprint && half >= sketch_sums) block.sketch[thread] += block.sketch[thread + half];
    });
  }
}

TENSORTAP_DEVICE void leave_partials(BlockMemory& block, U32 index, U32 thread) {
  const Row& row = block.row;
  if (row.splits > 1 && thread < row.width) {
    row.partial_cells[(index * row.width) + thread] = block.sums[thread];
  }
  if (row.splits > 1 && (row.extras & with_fingerprint) != 0 && thread < sketch_sums) {
    row.partial_sketches[(index * sketch_sums) + thread] = block.sketch[thread];
  }
  if ((row.extras & with_histogram) != 0) {
    for (U32 bin = thread; bin < near_bin_count; bin += block_threads) {
      const U32 count = block.near_bins[bin];
      if (count != 0) add_atomically(row.bin_totals + first_near_bin + bin, count);
    }
  }
  fence_for_device();
}

TENSORTAP_DEVICE void gather_partials(BlockMemory& block, U32 tile, U32 thread) {
  const Row& row = block.row;
  const U32 count = row.splits * row.width;
  Sums& sums = block.sums[thread];
  sums = no_sums();
  TENSORTAP_DO_NOT_UNROLL
  for (U32 i = thread; i < count; i += block_threads) {
    merge(sums, fresh_sums(row.partial_cells[(tile * count) + i]));
  }
  if ((row.extras & with_fingerprint) == 0) return;
  double sum = 0;
  for (U32 i = thread; i < row.splits * sketch_sums; i += block_threads) {
    sum += load_fresh(row.partial_sketches + i);
  }
  block.sketch[thread] = sum;
}

TENSORTAP_DEVICE void publish_tile(BlockMemory& block, U32 tile, U32 thread) {
  const Row& row = block.row;
  const U64 cell = (U64{tile} * row.width) + thread;
  if (thread >= row.width && row.extras == 0) return;
  if (thread < row.width && cell < row.kept.size) publish(row.cells + cell, block.sums[thread]);
  if ((row.extras & with_fingerprint) != 0 && thread < sketch_sums) {
    publish(row.sketch + thread, block.sketch[thread]);
  }
  if ((row.extras & with_histogram) != 0) {
    for (U32 bin = thread; bin < bin_count; bin += block_threads) {
      publish(row.bins + bin, load_fresh(row.bin_totals + bin));
      row.bin_totals[bin] = 0;
    }
  }
  fence_for_host();
}

TENSORTAP_KERNEL(tensortap_reduce, ReduceArguments) {
  TENSORTAP_SHARED BlockMemory block;
  const Row* rows = arguments.table != nullptr ? arguments.table : arguments.rows;
  U64 found = 0;
  for (U64 end = arguments.row_count; end - found > 1;) {
    const U64 middle = (found + end) / 2;
    (rows[middle].first_block <= block_index() ? found : end) = middle;
  }
  each_thread([&](U32 thread) {
    if (thread < sizeof(Row) / sizeof(U64)) {
      memcpy(reinterpret_cast<U64*>(&block.row) + thread,
             reinterpret_cast<const U64*>(rows + found) + thread, sizeof(U64));
    }
    for (U32 bin = thread; bin < near_bin_count; bin += block_threads) block.near_bins[bin] = 0;
  });
  const Row& row = block.row;
  if (row.receipt == nullptr) return;

  const U32 index = block_index() - row.first_block;
  const U32 tile = index / row.splits;
  each_thread([&](U32 thread) {
    if (index == 0 && thread == 0) publish(&row.receipt->began, nanoseconds());
    read_values(block, tile, index % row.splits, thread);
  });
  merge_threads(block);
  each_thread([&](U32 thread) { leave_partials(block, index, thread); });
  if (row.splits > 1) {
    if (!is_last(row.tickets + 1 + tile, row.splits)) return;
    each_thread([&](U32 thread) { gather_partials(block, tile, thread); });
    merge_threads(block);
  }
  each_thread([&](U32 thread) { publish_tile(block, tile, thread); });
  if (!is_last(row.tickets, row.tiles)) return;
  each_thread([&](U32 thread) {
    if (thread != 0) return;
    // So a graph that is replayed without the host's knowledge writes nothing.
    if (arguments.table != nullptr) arguments.table[found].receipt = nullptr;
    sign_receipt(row.receipt);
  });
}

template <typename Word>
TENSORTAP_DEVICE void copy_words(const CopyArguments& copy, U32 thread) {
  const U64 threads = U64{block_count()} * block_threads;
  for (U64 i = (U64{block_index()} * block_threads) + thread; i < copy.count; i += threads) {
    publish(reinterpret_cast<Word*>(copy.target) + i,
            load<Word>(copy.data + offset_of(copy.words, copy.first + i)));
  }
}

TENSORTAP_KERNEL(tensortap_copy, CopyArguments) {
  each_thread([&](U32 thread) {
    if (block_index() == 0 && thread == 0) publish(&arguments.receipt->began, nanoseconds());
    if (arguments.word_size == 16) copy_words<Vector>(arguments, thread);
    if (arguments.word_size == 8) copy_words<U64>(arguments, thread);
    if (arguments.word_size == 4) copy_words<U32>(arguments, thread);
    if (arguments.word_size == 2) copy_words<unsigned short>(arguments, thread);
    if (arguments.word_size == 1) copy_words<unsigned char>(arguments, thread);
    fence_for_host();
  });
  if (!is_last(arguments.ticket, block_count())) return;
  each_thread([&](U32 thread) {
    if (thread == 0) sign_receipt(arguments.receipt);
  });
}

}  // namespace tensortap::detail::gpu
