// What the CUDA driver calls when it starts: records runtime and driver calls, and starts the other GPU recorders.
#include <cupti_callbacks.h>
#include <cupti_driver_cbid.h>
#include <cupti_runtime_cbid.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <vector>

#include "common/cupti_library.h"
#include "trace/activity.h"
#include "trace/call_switch.h"
#include "trace/counting.h"
#include "trace/interpose.h"
#include "trace/process.h"

namespace rooftune {
namespace {

constexpr uint32_t kMostCallbacks = 2048; // Per domain. A newer CUPTI has more than our headers list.
constexpr uint64_t kApiScope = 1;         // No NVTX domain has this address.
constexpr uint64_t kLongestQueueNs = 5'000'000'000; // How long after a window its work is waited for.

constexpr CUpti_CallbackDomain kDomains[] = {CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_CB_DOMAIN_RUNTIME_API};

// Queries that do no work. Frameworks make ten of them for each launch.
constexpr std::string_view kUnrecorded[] = {
    "__cudaGetKernel",        "__cudaPopCallConfiguration", "__cudaPushCallConfiguration",
    "cudaDeviceGetAttribute", "cudaGetDevice",              "cudaGetErrorString",
    "cudaGetLastError",       "cudaPeekAtLastError",        "cudaStreamGetCaptureInfo",
    "cudaStreamIsCapturing",  "cuCtxGetCurrent",            "cuCtxGetDevice",
    "cuCtxGetLimit",          "cuDeviceGet",                "cuDeviceGetAttribute",
    "cuDriverGetVersion",     "cuDevicePrimaryCtxGetState", "cuFuncGetAttribute",
    "cuGetErrorString",       "cuGetProcAddress",           "cuKernelGetAttribute",
    "cuKernelGetName",        "cuStreamGetCaptureInfo",     "cuStreamIsCapturing",
    "cuPointerGetAttribute",  "cuPointerGetAttributes",     "cudaPointerGetAttributes",
    "cudaFuncGetAttributes",  "cuTensorMapEncodeTiled",     "cuTensorMapReplaceAddress",
    "cudaDriverGetVersion",   "cudaGetDriverEntryPoint",    "cudaGetDriverEntryPointByVersion",
    "cudaGetDeviceCount",     "cudaGetFuncBySymbol",
};

void stop_at_exit() {
  Process *process = Process::started();
  if (process && process->gpu_worker)
    process->gpu_worker.load()->stop();
}

struct Tracer {
  Process &process;
  Counting counting{process.spool, stop_at_exit};
  const bool obeys_profiler_calls = !process.windows.schedule && setting("ROOFTUNE_TRACE_WHOLE").empty();
  std::atomic<uint32_t> names[2 * kMostCallbacks] = {};
  std::atomic<bool> launches_graph[2 * kMostCallbacks] = {};

  // With a schedule, CUPTI is on only around windows. It is never shut down: after cuptiFinalize, CUPTI 13.0 made a
  // program with graphs fail, and refused every later subscriber.
  std::mutex switching{};
  CUpti_SubscriberHandle subscriber = nullptr;
  std::vector<uint32_t> recorded_calls{};
  CallSwitch calls{2 * kMostCallbacks, [this](uint32_t call, bool is_enabled) {
                     CUPTI(cuptiEnableCallback)(is_enabled, subscriber, kDomains[call / kMostCallbacks], call % kMostCallbacks);
                   }};
  std::atomic<bool> is_on{false}, has_started{false};
  std::atomic<uint32_t> switches{0};
  std::atomic<uint64_t> settle_by_ns{0}; // Not 0 from when it is switched off until the last work has arrived.
} *the_tracer;

ROOFTUNE_THREAD_LOCAL int call_depth;
ROOFTUNE_THREAD_LOCAL uint32_t known_switches;
ROOFTUNE_THREAD_LOCAL bool is_worker; // Our own calls are not the program's.

uint32_t number_of(CUpti_CallbackDomain domain, CUpti_CallbackId id) { return (domain == kDomains[1]) * kMostCallbacks + id; }

bool is_unrecorded(std::string_view name) {
  name = name.substr(0, name.find('_', 2)); // cudaGetDevice_v3020
  return name.find("Occupancy") != name.npos ||
         std::find(std::begin(kUnrecorded), std::end(kUnrecorded), name) != std::end(kUnrecorded);
}

bool starts_profiler(CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  return domain == CUPTI_CB_DOMAIN_DRIVER_API ? id == CUPTI_DRIVER_TRACE_CBID_cuProfilerStart
                                              : id == CUPTI_RUNTIME_TRACE_CBID_cudaProfilerStart_v4000;
}

bool stops_profiler(CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  return domain == CUPTI_CB_DOMAIN_DRIVER_API ? id == CUPTI_DRIVER_TRACE_CBID_cuProfilerStop
                                              : id == CUPTI_RUNTIME_TRACE_CBID_cudaProfilerStop_v4000;
}

// Only the program's own call is kept. The driver calls that the runtime makes for it share its correlation.
void on_entry(Tracer &tracer, CUpti_CallbackDomain domain, CUpti_CallbackId id, const CUpti_CallbackData &call) {
  // The return of a call is not recorded if CUPTI was switched off meanwhile.
  if (uint32_t switches = tracer.switches; std::exchange(known_switches, switches) != switches && std::exchange(call_depth, 0))
    tracer.process.regions.close({thread_id(), kApiScope}, false);
  if (call_depth++)
    return;
  const uint32_t number = number_of(domain, id);
  auto &name = tracer.names[number];
  if (!name)
    name = tracer.process.spool.text(call.functionName);
  uint32_t correlation = activity::correlation_of_call(call.correlationId, tracer.launches_graph[number]);
  tracer.process.regions.open({thread_id(), kApiScope}, RegionKind::api, name, correlation);
}

void on_return(Tracer &tracer) {
  if (call_depth > 0 && --call_depth == 0) // We start inside cuInit, whose entry we do not see.
    tracer.process.regions.close({thread_id(), kApiScope});
}

void on_callback(void *context, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data) {
  auto &tracer = *static_cast<Tracer *>(context);
  if (&tracer.process != Process::started()) // In a forked child, where CUDA only fails.
    return;
  auto *call = domain == CUPTI_CB_DOMAIN_RESOURCE || is_worker ? nullptr : static_cast<const CUpti_CallbackData *>(data);
  if (call && tracer.process.windows.schedule &&
      !tracer.calls.on_callback(number_of(domain, id), thread_id(), call->callbackSite == CUPTI_API_EXIT))
    return;
  if (call && call->callbackSite == CUPTI_API_ENTER) {
    if (tracer.obeys_profiler_calls && stops_profiler(domain, id))
      tracer.process.windows.profiler_stopped();
    on_entry(tracer, domain, id, *call);
  }
  tracer.counting.on_callback(domain, id, data);
  if (call && call->callbackSite == CUPTI_API_EXIT) {
    on_return(tracer);
    if (tracer.obeys_profiler_calls && starts_profiler(domain, id))
      tracer.process.windows.profiler_started();
  }
}

void list_calls(Tracer &tracer) {
  for (auto domain : kDomains)
    for (uint32_t id = 1; id < kMostCallbacks; ++id)
      if (const char *name; CUPTI(cuptiGetCallbackName)(domain, id, &name) == CUPTI_SUCCESS && !is_unrecorded(name)) {
        tracer.launches_graph[number_of(domain, id)] = std::strstr(name, "GraphLaunch") != nullptr;
        tracer.recorded_calls.push_back(number_of(domain, id));
      }
}

void start_cupti(Tracer &tracer) {
  CUPTI_CHECKED(cuptiSubscribe, &tracer.subscriber, on_callback, &tracer);
  list_calls(tracer);
  tracer.calls.switch_on(tracer.recorded_calls);
  tracer.counting.enable_callbacks(tracer.subscriber);
  activity::start(tracer.process.spool, tracer.counting.counts_kernels(), tracer.process.windows.schedule);
  tracer.has_started = true;
}

void switch_on() {
  Tracer &tracer = *the_tracer;
  std::lock_guard lock(tracer.switching);
  if (tracer.is_on)
    return;
  KeepErrno keep;
  ++tracer.switches;
  try {
    if (tracer.has_started)
      tracer.calls.switch_on(tracer.recorded_calls), activity::resume();
    else
      start_cupti(tracer);
  } catch (const std::exception &error) {
    tracer.process.spool.note("failed", {{"what", "gpu"}, {"message", error.what()}});
  }
  tracer.is_on = true;
  tracer.process.windows.log(Windows::kSeeing);
}

// Returns whether there may be records to collect.
bool follow_windows(Tracer &tracer) {
  Windows &windows = tracer.process.windows;
  if (!windows.schedule) // Between the program's own profiler calls CUPTI stays on, and the reader drops its records.
    return true;
  if (windows.is_ready())
    return switch_on(), true;
  std::lock_guard lock(tracer.switching);
  if (tracer.is_on && !windows.is_ready()) {
    windows.log(Windows::kBlind);
    if (tracer.has_started)
      activity::pause(), tracer.calls.switch_off();
    tracer.settle_by_ns = now_ns() + kLongestQueueNs;
    tracer.is_on = false;
  }
  if (!tracer.is_on && windows.has_seen_the_last())
    tracer.calls.switch_off_for_good();
  return tracer.is_on || tracer.settle_by_ns;
}

void settle(Tracer &tracer) {
  std::lock_guard lock(tracer.switching);
  if (tracer.is_on || !tracer.settle_by_ns)
    return;
  if (tracer.has_started && activity::is_pending()) {
    if (now_ns() < tracer.settle_by_ns)
      return;
    activity::collect(true);
    tracer.process.spool.flush();
  }
  tracer.settle_by_ns = 0;
  tracer.process.windows.log(Windows::kSettled);
}

// A child may see other GPUs under the same ordinals, so each is named by its UUID.
// Returns false while cuInit, which can take seconds, has not returned yet: the caller then asks again.
bool describe_devices(Spool &spool, bool leaving) try {
  int count = 0;
  if (DRIVER(cuDeviceGetCount)(&count) == CUDA_ERROR_NOT_INITIALIZED && !leaving)
    return false;
  DRIVER_CHECKED(cuDeviceGetCount, &count);
  for (int ordinal = 0; ordinal < count; ++ordinal)
    spool.note("device", {{"ordinal", std::to_string(ordinal)}, {"uuid", device_uuid(ordinal)}});
  return true;
} catch (const std::exception &error) {
  spool.note("failed", {{"what", "devices"}, {"message", error.what()}});
  return true;
}

void collect(Tracer &tracer, bool leaving) {
  tracer.process.drain(); // Launching threads then seldom find a ring full and have to wait for the disk.
  tracer.process.spool.append("alive", now_ns());
  tracer.process.spool.flush(); // Also before collecting, which may wait behind a counted kernel that hangs.
  if (tracer.has_started)
    tracer.counting.collect(leaving);
  tracer.process.spool.flush();
}

void start(Process &process) {
  if (!process.windows.is_ready()) // First, so that rooftune never takes a process that uses CUDA for one that sees it.
    process.windows.log(Windows::kBlind), process.windows.log(Windows::kSettled);
  process.spool.note("cuda");
  auto &tracer = *(the_tracer = new Tracer{process});
  if (!process.windows.schedule)
    start_cupti(tracer), tracer.is_on = true;
  else if (process.windows.is_ready())
    switch_on();
  if (process.windows.schedule)
    process.windows.before_opening(switch_on);
  process.gpu_worker = new Worker("rooftune-gpu", [&tracer, described = false](bool leaving) mutable {
    is_worker = true;
    tracer.process.join_recording();
    if (leaving ? !tracer.is_on && !tracer.settle_by_ns : !follow_windows(tracer))
      return;
    described = described || describe_devices(tracer.process.spool, leaving);
    collect(tracer, leaving);
    settle(tracer);
  });
  atexit(stop_at_exit);
}

} // namespace
} // namespace rooftune

ROOFTUNE_EXPORT int InitializeInjection() {
  rooftune::Process *process = rooftune::Process::current();
  try {
    if (process && !process->gpu_worker && (process->windows.is_live() || process->windows.stands_by()))
      rooftune::start(*process);
  } catch (const std::exception &error) {
    process->spool.note("failed", {{"what", "gpu"}, {"message", error.what()}});
  }
  return 1;
}
