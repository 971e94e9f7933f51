// Intervals of time on the host's threads. src/rooftune/record/raw/trace/regions.py reads them.
#pragma once

#include <cstdint>
#include <mutex>
#include <vector>

#include "common/windows.h"

namespace rooftune {

enum class RegionKind : uint32_t { api, range, wait, mpi, blas };

// A closed region goes to the stream "regions". An open one has a slot in `opened.bin`, a shared file mapping, so that
// the reader can close it if the process dies first. A slot is free while its start is 0.
struct Region {
  uint64_t start_ns, end_ns;
  uint32_t thread, name;
  RegionKind kind;
  uint32_t detail; // The correlation ID of an API call, the caller's frame of a wait, the number (or 0) of an MPI
                   // collective in its communicator, or the text that gives the shape of a BLAS call.

  // Fills a slot. The start comes last, so that a kill never leaves half a region.
  void open(const Region &region) {
    thread = region.thread, name = region.name, kind = region.kind, detail = region.detail;
    __atomic_store_n(&start_ns, region.start_ns, __ATOMIC_RELEASE);
  }
  void clear() { __atomic_store_n(&start_ns, 0, __ATOMIC_RELEASE); }
};

// Thread-safe; not safe in a signal handler.
class Regions {
public:
  Regions(Spool &spool, const Windows &windows) : spool_(spool), windows_(windows), closed_(spool, "regions", 512 << 10) {}

  // close() ends the latest region that was opened with the same key.
  struct Key {
    uint32_t thread; // 0 where any thread may close it.
    uint64_t scope;
  };

  // Outside a window a region is not kept. skip() says so at once, for a caller that can save the work of naming it.
  // close() returns the region's `holds_window`.
  void open(Key key, RegionKind kind, uint32_t name, uint32_t detail = 0, bool holds_window = false);
  void skip(Key key, bool holds_window = false);
  bool close(Key key, bool keep = true);
  void add(const Region &closed);
  void mark(uint32_t name);
  void drain() { closed_.drain(); } // Safe in a signal handler.

  // A slot that a thread keeps, and fills itself.
  Region *borrow_slot();
  void return_slot(Region *slot);

private:
  struct Open {
    Key key;
    Region *slot; // Null for one that is not kept.
    bool holds_window;
  };

  Region *take_slot();
  void add_slots();

  Spool &spool_;
  const Windows &windows_;
  std::mutex mutex_;
  std::vector<Open> open_;
  std::vector<Region *> free_slots_;
  size_t slot_count_ = 0;
  RingStream closed_;
};

// The kernel's id of the calling thread, without a system call after the first.
uint32_t thread_id();
void forget_thread_id(); // In the child of a fork.

} // namespace rooftune
