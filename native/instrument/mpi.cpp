// Records MPI calls as regions, with any implementation, from C and from Fortran.
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "instrument/communicators.h"
#include "instrument/large_counts.h"
#include "instrument/mpi_library.h"
#include "instrument/site.h"
#include "trace/interpose.h"
#include "trace/process.h"

namespace rooftune::mpi {
namespace {

constexpr int kPolls = -2, kOther = -1;
constexpr uint64_t kMostPolls = 100'000, kRegionScope = 0x6d7069;
constexpr uint64_t kLongestPauseNs = 5'000, kShortestPollingNs = 50'000, kLongestPollingNs = 100'000'000;

struct Function {
  calls::Site site;
  char name[40];
  int role; // kPolls, kOther or, in a blocking collective, the position of its communicator.
};

// The C or Fortran binding of an MPI function.
struct Binding {
  const char *symbol;
  bool is_fortran;
  const char *counts = nullptr; // In the form for large counts, as call_with_ints() takes it.
  std::atomic<Call> real{};
  std::atomic<bool> needs_ints{};
};

ROOFTUNE_THREAD_LOCAL bool is_in_call;

constexpr uint64_t hashed(const char *text) { // FNV-1a
  return *text ? (hashed(text + 1) ^ *text) * 0x100000001b3 : 0xcbf29ce484222325;
}

void find_real(const Function &function, Binding &binding) {
  if (binding.real)
    return;
  Call real = reinterpret_cast<Call>(find(binding.symbol));
  if (!real && binding.counts) {
    real = reinterpret_cast<Call>(find(function.name));
    binding.needs_ints = true;
  }
  if (!real) {
    fprintf(stderr, "rooftune: the program calls %s, but has loaded no MPI library that holds it.\n", binding.symbol);
    abort();
  }
  binding.real = real;
}

int call(const Function &function, Binding &binding, ROOFTUNE_WORDS(Word)) {
  Call real = binding.real;
  return binding.needs_ints ? call_with_ints(real, binding.counts, function.role, ROOFTUNE_WORDS()) : real(ROOFTUNE_WORDS());
}

// A loop that polls makes millions of calls a second.
bool is_worth_a_region(Process &process, const Function &function) {
  static std::atomic<uint64_t> polls;
  uint64_t count = function.role == kPolls ? polls++ : 0;
  if (count == kMostPolls)
    process.spool.note("dropped", {{"what", "polls"}, {"count", std::to_string(kMostPolls)}});
  return count < kMostPolls;
}

// Polls that get no region of their own still show that a rank waits, so consecutive ones are merged into one region.
struct Polling {
  uint64_t start_ns, end_ns;

  void finish(Process &process) {
    if (end_ns - start_ns >= kShortestPollingNs)
      process.regions.add({start_ns, end_ns, thread_id(), process.spool.text("MPI polling"), RegionKind::mpi, 0});
    start_ns = end_ns = 0;
  }

  void before_poll(Process &process) {
    if (uint64_t now = now_ns(); now - end_ns > kLongestPauseNs || now - start_ns > kLongestPollingNs) {
      finish(process);
      start_ns = end_ns = now;
    }
  }
};

ROOFTUNE_THREAD_LOCAL Polling polling;

// A tab and the communicator's description follow the name of a collective. Its destructors must stay out of timed().
[[gnu::noinline]] uint32_t region_name(Process &process, const Function &function, const Communicator *communicator) {
  return process.spool.text(communicator ? function.name + ('\t' + communicator->args) : function.name);
}

// Nothing here has a destructor: an error handler may unwind this frame with the program's C++ runtime, not ours.
int timed(const Function &function, Binding &binding, ROOFTUNE_WORDS(Word)) {
  find_real(function, binding);
  if (is_in_call) // One binding may be written in terms of another.
    return call(function, binding, ROOFTUNE_WORDS());
  is_in_call = true;
  // Collectives are counted outside windows too, since those open at another call on each rank.
  const Word words[] = {a, b, c, d, e, f, g, h, i};
  Communicator *communicator = function.role >= 0 ? communicator_of(words[function.role], binding.is_fortran) : nullptr;
  uint32_t number = communicator && communicator->has_name ? ++communicator->collectives : 0;
  Process *process = Process::current();
  if (!process || !process->windows.is_open()) {
    int result = call(function, binding, ROOFTUNE_WORDS());
    is_in_call = false;
    return result;
  }
  bool has_region = is_worth_a_region(*process, function);
  has_region ? polling.finish(*process) : polling.before_poll(*process);
  Regions::Key key{thread_id(), kRegionScope};
  calls::record(calls::Event::enter, &function.site, Word(words));
  if (has_region)
    process->regions.open(key, RegionKind::mpi, region_name(*process, function, communicator), number);
  int result = call(function, binding, ROOFTUNE_WORDS());
  if (has_region)
    process->regions.close(key);
  calls::record(calls::Event::leave, &function.site, Word(words));
  if (!has_region)
    polling.end_ns = now_ns();
  is_in_call = false;
  return result;
}

} // namespace
} // namespace rooftune::mpi

using namespace rooftune;
using namespace rooftune::mpi;

#define ROOFTUNE_BINDING(symbol, function, ...)                                                                        \
  ROOFTUNE_EXPORT int symbol(ROOFTUNE_WORDS(Word)) {                                                                   \
    static Binding binding{#symbol, __VA_ARGS__};                                                                      \
    return timed(function, binding, ROOFTUNE_WORDS());                                                                 \
  }

#define ROOFTUNE_MPI(name, lower_case, role)                                                                           \
  static constexpr Function k##name{{hashed(#name), 0, calls::Kind::mpi}, "MPI_" #name, role};                         \
  ROOFTUNE_BINDING(MPI_##name, k##name, false)                                                                         \
  ROOFTUNE_BINDING(mpi_##lower_case##_, k##name, true)                                                                 \
  ROOFTUNE_BINDING(mpi_##lower_case##_f08_, k##name, true)

#define ROOFTUNE_MPI_WITH_BUFFERS(name, lower_case, role)                                                              \
  ROOFTUNE_MPI(name, lower_case, role)                                                                                 \
  ROOFTUNE_BINDING(mpi_##lower_case##_f08ts_, k##name, true)

#define ROOFTUNE_MPI_WITH_COUNTS(name, lower_case, role, counts)                                                       \
  ROOFTUNE_MPI_WITH_BUFFERS(name, lower_case, role)                                                                    \
  ROOFTUNE_BINDING(MPI_##name##_c, k##name, false, counts)

ROOFTUNE_MPI(Init, init, kOther)
ROOFTUNE_MPI(Init_thread, init_thread, kOther)
ROOFTUNE_MPI(Finalize, finalize, kOther)
ROOFTUNE_MPI(Abort, abort, kOther)
ROOFTUNE_MPI(Comm_dup, comm_dup, kOther)
ROOFTUNE_MPI(Comm_split, comm_split, kOther)
ROOFTUNE_MPI(Comm_split_type, comm_split_type, kOther)
ROOFTUNE_MPI(Comm_create, comm_create, kOther)
ROOFTUNE_MPI(Comm_free, comm_free, kOther)
ROOFTUNE_MPI(Cart_create, cart_create, kOther)
ROOFTUNE_MPI(Barrier, barrier, 0)
ROOFTUNE_MPI(Ibarrier, ibarrier, kOther)
ROOFTUNE_MPI(Wait, wait, kOther)
ROOFTUNE_MPI(Waitall, waitall, kOther)
ROOFTUNE_MPI(Waitany, waitany, kOther)
ROOFTUNE_MPI(Waitsome, waitsome, kOther)
ROOFTUNE_MPI(Probe, probe, kOther)
ROOFTUNE_MPI(Mprobe, mprobe, kOther)
ROOFTUNE_MPI(Start, start, kOther)
ROOFTUNE_MPI(Startall, startall, kOther)
ROOFTUNE_MPI(Test, test, kPolls)
ROOFTUNE_MPI(Testall, testall, kPolls)
ROOFTUNE_MPI(Testany, testany, kPolls)
ROOFTUNE_MPI(Testsome, testsome, kPolls)
ROOFTUNE_MPI(Iprobe, iprobe, kPolls)
ROOFTUNE_MPI(Improbe, improbe, kPolls)
ROOFTUNE_MPI(Win_free, win_free, kOther)
ROOFTUNE_MPI(Win_fence, win_fence, kOther)
ROOFTUNE_MPI(Win_lock, win_lock, kOther)
ROOFTUNE_MPI(Win_unlock, win_unlock, kOther)
ROOFTUNE_MPI(Win_lock_all, win_lock_all, kOther)
ROOFTUNE_MPI(Win_unlock_all, win_unlock_all, kOther)
ROOFTUNE_MPI(Win_flush, win_flush, kOther)
ROOFTUNE_MPI(Win_flush_all, win_flush_all, kOther)
ROOFTUNE_MPI(Win_post, win_post, kOther)
ROOFTUNE_MPI(Win_start, win_start, kOther)
ROOFTUNE_MPI(Win_complete, win_complete, kOther)
ROOFTUNE_MPI(Win_wait, win_wait, kOther)
ROOFTUNE_MPI(File_open, file_open, kOther)
ROOFTUNE_MPI(File_close, file_close, kOther)
ROOFTUNE_MPI(File_sync, file_sync, kOther)
ROOFTUNE_MPI_WITH_COUNTS(Send, send, kOther, ".n")
ROOFTUNE_MPI_WITH_COUNTS(Bsend, bsend, kOther, ".n")
ROOFTUNE_MPI_WITH_COUNTS(Ssend, ssend, kOther, ".n")
ROOFTUNE_MPI_WITH_COUNTS(Rsend, rsend, kOther, ".n")
ROOFTUNE_MPI_WITH_COUNTS(Recv, recv, kOther, ".n")
ROOFTUNE_MPI_WITH_COUNTS(Mrecv, mrecv, kOther, ".n")
ROOFTUNE_MPI_WITH_COUNTS(Sendrecv, sendrecv, kOther, ".n....n")
ROOFTUNE_MPI_WITH_COUNTS(Sendrecv_replace, sendrecv_replace, kOther, ".n")
ROOFTUNE_MPI_WITH_COUNTS(Isend, isend, kOther, ".n")
ROOFTUNE_MPI_WITH_COUNTS(Issend, issend, kOther, ".n")
ROOFTUNE_MPI_WITH_COUNTS(Irecv, irecv, kOther, ".n")
ROOFTUNE_MPI_WITH_COUNTS(Bcast, bcast, 4, ".n")
ROOFTUNE_MPI_WITH_COUNTS(Reduce, reduce, 6, "..n")
ROOFTUNE_MPI_WITH_COUNTS(Allreduce, allreduce, 5, "..n")
ROOFTUNE_MPI_WITH_COUNTS(Reduce_scatter, reduce_scatter, 5, "..L")
ROOFTUNE_MPI_WITH_COUNTS(Reduce_scatter_block, reduce_scatter_block, 5, "..n")
ROOFTUNE_MPI_WITH_COUNTS(Scan, scan, kOther, "..n")
ROOFTUNE_MPI_WITH_COUNTS(Exscan, exscan, kOther, "..n")
ROOFTUNE_MPI_WITH_COUNTS(Gather, gather, 7, ".n..n")
ROOFTUNE_MPI_WITH_COUNTS(Gatherv, gatherv, 8, ".n..RR.r")
ROOFTUNE_MPI_WITH_COUNTS(Scatter, scatter, 7, ".n..n")
ROOFTUNE_MPI_WITH_COUNTS(Scatterv, scatterv, 8, ".RR..n.r")
ROOFTUNE_MPI_WITH_COUNTS(Allgather, allgather, 6, ".n..n")
ROOFTUNE_MPI_WITH_COUNTS(Allgatherv, allgatherv, 7, ".n..NN")
ROOFTUNE_MPI_WITH_COUNTS(Alltoall, alltoall, 6, ".n..n")
ROOFTUNE_MPI_WITH_COUNTS(Alltoallv, alltoallv, 8, ".NN..NN")
ROOFTUNE_MPI_WITH_COUNTS(Alltoallw, alltoallw, 8, ".NN..NN")
ROOFTUNE_MPI_WITH_COUNTS(Ibcast, ibcast, kOther, ".n")
ROOFTUNE_MPI_WITH_COUNTS(Ireduce, ireduce, kOther, "..n")
ROOFTUNE_MPI_WITH_COUNTS(Iallreduce, iallreduce, kOther, "..n")
ROOFTUNE_MPI_WITH_COUNTS(Igather, igather, kOther, ".n..n")
ROOFTUNE_MPI_WITH_COUNTS(Iscatter, iscatter, kOther, ".n..n")
ROOFTUNE_MPI_WITH_COUNTS(Iallgather, iallgather, kOther, ".n..n")
ROOFTUNE_MPI_WITH_COUNTS(Ialltoall, ialltoall, kOther, ".n..n")
ROOFTUNE_MPI_WITH_COUNTS(Neighbor_allgather, neighbor_allgather, kOther, ".n..n")
ROOFTUNE_MPI_WITH_COUNTS(Neighbor_alltoall, neighbor_alltoall, kOther, ".n..n")
ROOFTUNE_MPI_WITH_COUNTS(Win_create, win_create, kOther, "..n")
ROOFTUNE_MPI_WITH_COUNTS(Win_allocate, win_allocate, kOther, ".n")
ROOFTUNE_MPI_WITH_COUNTS(Put, put, kOther, ".n...n")
ROOFTUNE_MPI_WITH_COUNTS(Get, get, kOther, ".n...n")
ROOFTUNE_MPI_WITH_COUNTS(Accumulate, accumulate, kOther, ".n...n")
ROOFTUNE_MPI_WITH_COUNTS(File_read, file_read, kOther, "..n")
ROOFTUNE_MPI_WITH_COUNTS(File_read_all, file_read_all, kOther, "..n")
ROOFTUNE_MPI_WITH_COUNTS(File_read_at, file_read_at, kOther, "...n")
ROOFTUNE_MPI_WITH_COUNTS(File_read_at_all, file_read_at_all, kOther, "...n")
ROOFTUNE_MPI_WITH_COUNTS(File_write, file_write, kOther, "..n")
ROOFTUNE_MPI_WITH_COUNTS(File_write_all, file_write_all, kOther, "..n")
ROOFTUNE_MPI_WITH_COUNTS(File_write_at, file_write_at, kOther, "...n")
ROOFTUNE_MPI_WITH_COUNTS(File_write_at_all, file_write_at_all, kOther, "...n")
// The forms of these for large counts are left alone, since call_with_ints() cannot convert their arrays.
ROOFTUNE_MPI_WITH_BUFFERS(Ireduce_scatter, ireduce_scatter, kOther)
ROOFTUNE_MPI_WITH_BUFFERS(Iallgatherv, iallgatherv, kOther)
ROOFTUNE_MPI_WITH_BUFFERS(Ialltoallv, ialltoallv, kOther)
ROOFTUNE_MPI_WITH_BUFFERS(Neighbor_alltoallv, neighbor_alltoallv, kOther)
