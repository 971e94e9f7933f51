// Records each launch of a process and its counters, from CUPTI's callbacks.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <set>

#include "common/launches.h"
#include "common/selection.h"
#include "counters/gpu.h"
#include "counters/graph_copies.h"
#include "counters/launch_gate.h"

namespace rooftune::counters {

// Thread-safe. Its methods throw nothing: a failure becomes a note. Allocate it with `new` and never delete it.
class Recorder {
public:
  // The passes of a GPU are multiplexed over its repeated launches. A pass that the hardware cannot count at once replays kernels.
  // `on_launch` is told, before each launch that -k and -d select, whether it will be counted. With `bounds`, it is also
  // told so of the first launch outside a window or past the limit, since these need no timing either.
  Recorder(Spool &spool, std::function<Passes(CUdevice)> passes_of, std::function<void(bool counted)> on_launch = {},
           Bounds bounds = {});

  // Turns on the callbacks that on_callback needs. It ignores any others.
  static void enable_callbacks(CUpti_SubscriberHandle subscriber);
  void on_callback(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data);

  // Writes what has been counted. Call it a few times a second from another thread, and with `leaving` at exit.
  void collect(bool leaving);

  // Writes what has been counted, from a thread of the program that is between launches.
  void drain();

  // Calls `flush` while no thread is inside a launch, which every flush of CUPTI's activity records needs.
  // Where a launch does not end in time, the call is left out.
  void between_launches(const std::function<void()> &flush);

  // An autotuner's trials are left out: counting would spoil its choice. Calls nest, and hold for the calling thread.
  static void count_trials(int begun);

private:
  struct Call;
  static Call &call_of_thread();

  void on_driver_call(CUpti_CallbackId id, const CUpti_CallbackData &data);
  void profiler_started();
  bool has_room();
  bool is_trial();
  void before(Launch launch, const CUpti_CallbackData &data);
  void after(const CUpti_CallbackData &data);
  int32_t prepare_graph(Gpu &gpu, const Launch &launch);
  int32_t prepare(Gpu &gpu, const LaunchedKernel &kernel, uint64_t id, CUcontext context);
  void announce(Gpu &gpu, int32_t pass);
  void run_nodes(Gpu &gpu, GraphCopy &graph, const CUpti_CallbackData &data);
  void record(Gpu &gpu, const LaunchedKernel &kernel, uint64_t id, int32_t pass, const CUpti_CallbackData &data);
  bool is_selected(const LaunchedKernel &kernel, uint64_t id);
  void follow_captures(CUpti_CallbackId id, const CUpti_CallbackData &data);
  Gpu &gpu(CUdevice device);
  std::vector<Gpu *> gpus();

  Spool &spool_;
  std::function<Passes(CUdevice)> passes_of_;
  std::function<void(bool)> on_launch_;
  Bounds bounds_;
  Selection selection_;
  Launches launches_;
  GraphCopies graphs_;
  LaunchGate gate_;
  std::mutex mutex_;
  std::map<CUdevice, Gpu> gpus_;
  std::set<std::pair<CUstream, pid_t>> captured_;
  std::atomic<uint64_t> recorded_{0}, dropped_{0}; // The reader drops those before cudaProfilerStart.
  std::atomic<bool> can_stand_in_{true}, capturing_{false}, has_launched_{false}, has_conditions_{false}, left_{false};
  std::atomic<bool> is_full_{false}, is_timing_{false}, has_trials_{false};
};

} // namespace rooftune::counters
