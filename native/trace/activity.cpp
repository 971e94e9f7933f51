#include "trace/activity.h"

#include <cupti_activity.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <iterator>
#include <map>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "common/cupti_library.h"
#include "trace/correlations.h"
#include "trace/interpose.h"

namespace rooftune::activity {
namespace {

constexpr size_t kBufferBytes = 512 << 10, kMostSpareBuffers = 8;
constexpr uint64_t kLastWaitNs = 1'000'000'000, kOverdueNs = 400'000'000;

struct Work {
  uint64_t start_ns, end_ns;
  uint32_t name, device, stream, correlation;
};

struct Kernel { // In the stream "kernels".
  Work work;
  int32_t grid[3], block[3];
  uint32_t registers, shared_bytes, local_bytes, graph;
};

struct Transfer { // In the streams "copies" and "memsets".
  Work work;
  uint64_t bytes;
};

struct HeldBuffer { // A buffer that CUPTI is filling.
  uint64_t since_ns;
  std::set<const CUpti_Activity *> copied;
};

// This is global because CUPTI's buffer callbacks take no context pointer.
struct State {
  Spool &spool;
  std::mutex mutex;
  std::map<uint8_t *, HeldBuffer> held;
  std::vector<uint8_t *> spare;   // Zeroed, so that the launch which needs one meets no page fault.
  std::atomic<bool> serially;
  const bool has_cuptis_clock;
  std::atomic<int64_t> ahead_ns{0}; // Of the records' clock, against ours.
  Correlations correlations{};
} *state;

ROOFTUNE_THREAD_LOCAL int64_t last_graph_launch = -1;

uint64_t on_our_clock(uint64_t time_ns) { return time_ns ? time_ns - state->ahead_ns : 0; }

// From the fastest of a few readings.
int64_t cuptis_lead_ns() {
  std::pair<uint64_t, int64_t> best{UINT64_MAX, 0};
  for (int reading = 0; reading < 5; ++reading) {
    uint64_t theirs = 0, before = now_ns();
    CUPTI_CHECKED(cuptiGetTimestamp, &theirs);
    uint64_t taken = now_ns() - before;
    best = std::min(best, {taken, theirs - before - taken / 2});
  }
  return best.second;
}

const char *copy_name(uint8_t kind) {
  static constexpr const char *names[] = {"Memcpy",      "Memcpy HtoD", "Memcpy DtoH", "Memcpy HtoA",
                                          "Memcpy AtoH", "Memcpy AtoA", "Memcpy AtoD", "Memcpy DtoA",
                                          "Memcpy DtoD", "Memcpy HtoH", "Memcpy PtoP"};
  return names[kind < std::size(names) ? kind : 0];
}

template <class Record> Work work_of(const Record &record, const char *name, bool early) {
  uint32_t graph = early ? 0 : record.graphId; // An early record comes again.
  return {on_our_clock(record.start), on_our_clock(record.end), state->spool.text(name ? name : ""),
          record.deviceId,            record.streamId,          state->correlations.of_work(record.correlationId, graph, record.graphNodeId)};
}

Kernel kernel_of(const CUpti_ActivityKernel10 &kernel, bool early) {
  return {work_of(kernel, kernel.name, early),
          {kernel.gridX, kernel.gridY, kernel.gridZ},
          {kernel.blockX, kernel.blockY, kernel.blockZ},
          kernel.registersPerThread,
          static_cast<uint32_t>(kernel.staticSharedMemory + kernel.dynamicSharedMemory),
          kernel.localMemoryPerThread,
          kernel.graphId};
}

template <class Copy> Transfer copy_of(const CUpti_Activity *record, bool early) {
  auto &copy = *reinterpret_cast<const Copy *>(record);
  return {work_of(copy, copy_name(copy.copyKind), early), copy.bytes};
}

void write(const CUpti_Activity *record, bool early) {
  Spool &spool = state->spool;
  switch (record->kind) {
  case CUPTI_ACTIVITY_KIND_KERNEL:
  case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL: {
    auto &kernel = *reinterpret_cast<const CUpti_ActivityKernel10 *>(record);
    // CUPTI launches this one itself, after each kernel that it counts.
    if (record->kind != CUPTI_ACTIVITY_KIND_KERNEL || !kernel.name || strcmp(kernel.name, "WaitNs") != 0)
      spool.append(early ? "early-kernels" : "kernels", kernel_of(kernel, early));
    return;
  }
  case CUPTI_ACTIVITY_KIND_MEMCPY:
    return spool.append(early ? "early-copies" : "copies", copy_of<CUpti_ActivityMemcpy6>(record, early));
  case CUPTI_ACTIVITY_KIND_MEMCPY2:
    return spool.append(early ? "early-copies" : "copies", copy_of<CUpti_ActivityMemcpyPtoP4>(record, early));
  case CUPTI_ACTIVITY_KIND_MEMSET: {
    auto &memset = *reinterpret_cast<const CUpti_ActivityMemset4 *>(record);
    return spool.append(early ? "early-memsets" : "memsets", Transfer{work_of(memset, "Memset", early), memset.bytes});
  }
  default:
    return;
  }
}

template <class Visit> void for_each_record(uint8_t *buffer, size_t size, Visit visit) {
  for (CUpti_Activity *record = nullptr; CUPTI(cuptiActivityGetNextRecord)(buffer, size, &record) == CUPTI_SUCCESS;)
    visit(record);
}

void on_buffer_requested(uint8_t **buffer, size_t *size, size_t *most_records) {
  std::lock_guard lock(state->mutex);
  if (state->spare.empty())
    state->spare.push_back(static_cast<uint8_t *>(calloc(1, kBufferBytes)));
  *buffer = state->spare.back();
  state->spare.pop_back();
  *size = *buffer ? kBufferBytes : 0;
  *most_records = 0;
  if (*buffer)
    state->held[*buffer] = {now_ns(), {}};
}

void on_buffer_completed(CUcontext, uint32_t, uint8_t *buffer, size_t, size_t filled) {
  {
    std::lock_guard lock(state->mutex);
    state->held.erase(buffer);
  }
  for_each_record(buffer, filled, [](const CUpti_Activity *record) { write(record, false); });
  if (!buffer)
    return;
  memset(buffer, 0, kBufferBytes);
  std::lock_guard lock(state->mutex);
  state->spare.size() < kMostSpareBuffers ? state->spare.push_back(buffer) : free(buffer);
}

// CUPTI keeps a buffer until all work in it has ended: for ever, behind a kernel that hangs. It does fill in each
// record as that ends, so those are copied out. The reader uses the copies only where the process has died.
void copy_overdue() {
  std::lock_guard lock(state->mutex);
  for (auto &[buffer, entry] : state->held)
    if (now_ns() - entry.since_ns >= kOverdueNs)
      for_each_record(buffer, kBufferBytes, [&copied = entry.copied](const CUpti_Activity *record) {
        if (copied.insert(record).second)
          write(record, true);
      });
}

CUpti_ActivityKind kernels(bool serially) {
  return serially ? CUPTI_ACTIVITY_KIND_KERNEL : CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
}

std::array<CUpti_ActivityKind, 4> kinds() {
  return {kernels(state->serially), CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMCPY2, CUPTI_ACTIVITY_KIND_MEMSET};
}

} // namespace

void start(Spool &spool, bool serially, bool is_late) {
  state = new State{spool, {}, {}, {}, serially, is_late};
  uint8_t yes = 1;
  size_t size = sizeof yes;
  CUPTI_CHECKED(cuptiActivitySetAttribute, CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER, &size, &yes);
  // With a clock of the caller's, CUPTI before 13.1 loses the times of the first kernels after a long pause.
  if (!is_late)
    CUPTI_CHECKED(cuptiActivityRegisterTimestampCallback, now_ns);
  CUPTI_CHECKED(cuptiActivityRegisterCallbacks, on_buffer_requested, on_buffer_completed);
  resume();
}

void pause() {
  for (auto kind : kinds())
    CUPTI(cuptiActivityDisable)(kind);
}

void resume() {
  if (!is_pending())
    state->correlations.forget();
  if (state->has_cuptis_clock)
    state->ahead_ns = cuptis_lead_ns();
  for (auto kind : kinds())
    CUPTI_CHECKED(cuptiActivityEnable, kind);
}

bool is_pending() {
  std::lock_guard lock(state->mutex);
  return !state->held.empty();
}

uint32_t correlation_of_call(uint32_t id, bool launches_graph) {
  if (!state || !state->has_cuptis_clock) // A trace without a schedule has one session.
    return id;
  Correlations &all = state->correlations;
  return launches_graph ? all.of_graph_launch(id, std::exchange(last_graph_launch, id)) : all.of_call(id);
}

void time_kernels(bool serially) {
  if (state->serially.exchange(serially) == serially)
    return;
  CUPTI(cuptiActivityDisable)(kernels(!serially));
  CUPTI(cuptiActivityEnable)(kernels(serially));
}

void collect(bool leaving) {
  CUPTI(cuptiActivityFlushAll)(0);
  if (leaving) {
    // Not cuCtxSynchronize: a kernel that never ends must not keep the program from ending.
    for (uint64_t deadline = now_ns() + kLastWaitNs; is_pending() && now_ns() < deadline; usleep(2000))
      CUPTI(cuptiActivityFlushAll)(0);
    CUPTI(cuptiActivityFlushAll)(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  } else {
    copy_overdue();
  }
  size_t dropped = 0;
  if (CUPTI(cuptiActivityGetNumDroppedRecords)(nullptr, 0, &dropped) == CUPTI_SUCCESS && dropped)
    state->spool.note("dropped", {{"what", "gpu"}, {"count", std::to_string(dropped)}});
}

} // namespace rooftune::activity
