#include "counters/recorder.h"
#include "counters/shapes.h"

#include <cupti_activity.h>
#include <unistd.h>

#include <cerrno>
#include <shared_mutex>
#include <string_view>
#include <utility>

namespace rooftune::counters {
namespace {

constexpr CUpti_CallbackId kCaptureBegins[] = {
    CALL(cuStreamBeginCapture),         CALL(cuStreamBeginCapture_ptsz),   CALL(cuStreamBeginCapture_v2),
    CALL(cuStreamBeginCapture_v2_ptsz), CALL(cuStreamBeginCaptureToGraph), CALL(cuStreamBeginCaptureToGraph_ptsz)};
constexpr CUpti_CallbackId kCaptureEnds[] = {CALL(cuStreamEndCapture), CALL(cuStreamEndCapture_ptsz)};
constexpr uint64_t kLastWaitNs = 5'000'000'000;

template <class List> bool holds(const List &list, CUpti_CallbackId id) {
  return std::find(std::begin(list), std::end(list), id) != std::end(list);
}

// Collectives wait for kernels on other GPUs. Counting would stall those, and a replay would wait for ever.
bool is_collective(const LaunchedKernel &kernel) {
  for (std::string_view mark : {"ncclDevKernel", "ncclKernel", "ncclSymDevKernel", "nvshmemi_"})
    if (kernel.name.find(mark) != std::string::npos)
      return true;
  return false;
}

uint64_t kind_of(const LaunchedKernel &kernel) {
  uint64_t hash = std::hash<std::string>()(kernel.name);
  for (size_t axis = 0; axis < 3; ++axis)
    hash = (hash * 1'000'003 + kernel.grid[axis]) * 1'000'003 + kernel.block[axis];
  return hash;
}

uint32_t stream_id(CUcontext context, CUstream stream) {
  uint32_t id = 0;
  CUPTI(cuptiGetStreamIdEx)(context, stream, stream == CU_STREAM_PER_THREAD, &id);
  return id;
}

} // namespace

// The launch that a thread is in the middle of.
struct Recorder::Call {
  bool is_ours = false; // Set while the recorder runs, since it and CUPTI call the driver too.
  uint64_t site = 0; // Stands for the thread's last four kernels and their grids, 16 bits for each.
  uint64_t shape = 0;
  int open_trials = 0;
  Gpu *gpu = nullptr; // Where it is not null, the thread holds its mutex and the launch gate.
  CUdevice device;
  Launch launch;
  bool is_in_window; // As it was when the launch began.
  int32_t pass;
  std::shared_ptr<GraphCopy> graph; // Set while an empty graph is launched in its place.
  std::shared_ptr<const std::vector<uint64_t>> shapes; // Of a graph that is timed as a whole.
};

Recorder::Call &Recorder::call_of_thread() {
  static thread_local Call *call = new Call; // Not destroyed: exit handlers launch kernels too.
  return *call;
}

Recorder::Recorder(Spool &spool, std::function<Passes(CUdevice)> passes_of, std::function<void(bool)> on_launch,
                   Bounds bounds)
    : spool_(spool), passes_of_(std::move(passes_of)), on_launch_(std::move(on_launch)), bounds_(bounds) {}

void Recorder::enable_callbacks(CUpti_SubscriberHandle subscriber) {
  std::vector<CUpti_CallbackId> ids = Launches::callbacks();
  for (CUpti_CallbackId id : GraphCopies::callbacks())
    ids.push_back(id);
  ids.insert(ids.end(), std::begin(kCaptureBegins), std::end(kCaptureBegins));
  ids.insert(ids.end(), std::begin(kCaptureEnds), std::end(kCaptureEnds));
  ids.insert(ids.end(), {CALL(cuProfilerStart), CALL(cuProfilerStop)});
  for (CUpti_CallbackId id : ids)
    CUPTI_CHECKED(cuptiEnableCallback, 1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id);
  CUPTI_CHECKED(cuptiEnableCallback, 1, subscriber, CUPTI_CB_DOMAIN_RESOURCE,
                CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING);
}

void Recorder::on_callback(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data) {
  Call &call = call_of_thread();
  if (call.is_ours || !spool_.in_owner_process())
    return;
  call.is_ours = true;
  int programs_errno = errno;
  try {
    if (domain == CUPTI_CB_DOMAIN_DRIVER_API)
      on_driver_call(id, *static_cast<const CUpti_CallbackData *>(data));
    else if (domain == CUPTI_CB_DOMAIN_RESOURCE && id == CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING && !call.gpu)
      for (Gpu *gpu : gpus()) {
        std::lock_guard lock(gpu->mutex);
        gpu->release_if_in(static_cast<const CUpti_ResourceData *>(data)->context);
      }
  } catch (const std::exception &error) {
    spool_.note("failed", {{"what", "launches"}, {"message", error.what()}});
  }
  errno = programs_errno;
  call.is_ours = false;
}

void Recorder::on_driver_call(CUpti_CallbackId id, const CUpti_CallbackData &data) {
  static const std::vector<CUpti_CallbackId> &of_launches = *new auto(Launches::callbacks());
  if (holds(kCaptureBegins, id) || holds(kCaptureEnds, id))
    return follow_captures(id, data);
  if (selection_.follow_profiler(id, data))
    profiler_started();
  if (data.callbackSite == CUPTI_API_EXIT && !call_of_thread().gpu)
    graphs_.on_exit(id, data);
  if (!holds(of_launches, id))
    return;
  if (call_of_thread().gpu) {
    if (data.callbackSite == CUPTI_API_EXIT)
      after(data);
  } else if (std::optional<Launch> launch = launches_.on_call(id, data)) {
    before(std::move(*launch), data);
  }
}

void Recorder::profiler_started() {
  spool_.note("profiler", {{"count", std::to_string(dropped_ = recorded_.load())}});
  is_full_ = false;
  graphs_.forget_launches();
  for (Gpu *gpu : gpus()) {
    std::lock_guard lock(gpu->mutex);
    gpu->forget_launches();
  }
}

bool Recorder::has_room() {
  if (!bounds_ || recorded_ - dropped_ < bounds_.most_launches)
    return true;
  if (!is_full_.exchange(true))
    spool_.note("full");
  return false;
}

void Recorder::count_trials(int begun) { call_of_thread().open_trials += begun; }

bool Recorder::is_trial() {
  if (!call_of_thread().open_trials || selection_.has_numbers())
    return false;
  if (!has_trials_.exchange(true))
    spool_.note("trials");
  return true;
}

void Recorder::before(Launch launch, const CUpti_CallbackData &data) {
  Call &call = call_of_thread();
  if (!data.context || DRIVER(cuCtxGetDevice)(&call.device) != CUDA_SUCCESS)
    return; // The launch fails too.
  Gpu &own = gpu(call.device);
  std::shared_lock launching(gate_);
  std::unique_lock lock(own.mutex);
  call.is_in_window = selection_.is_in_window() && !is_trial() && has_room();
  call.pass = launch.is_graph ? prepare_graph(own, launch) : prepare(own, launch.kernels[0], launch.first_id, data.context);
  call.graph = call.pass == kWholeGraph && can_stand_in_ ? graphs_.find(data) : nullptr;
  call.shapes = call.graph ? call.graph->satisfied_shapes() : nullptr;
  if (call.shapes && call.shapes->size() == launch.kernels.size())
    call.graph = nullptr, call.pass = own.time_only();
  else
    call.shapes = nullptr;
  announce(own, call.graph ? kUnselected : call.pass);
  if (bounds_ && !call.is_in_window && is_timing_.exchange(false))
    on_launch_(true);
  if (call.graph)
    call.graph->stand_in(data);
  call.launch = std::move(launch);
  call.gpu = &own;
  lock.release();
  launching.release();
}

// CUPTI cannot count a whole graph, so this gives the reason that it is skipped. Its nodes may then run one by one.
int32_t Recorder::prepare_graph(Gpu &gpu, const Launch &launch) {
  bool selected = false;
  for (size_t index = 0; index < launch.kernels.size(); ++index)
    selected |= is_selected(launch.kernels[index], launch.first_id + index);
  if (launch.has_conditions && !has_conditions_.exchange(true))
    spool_.note("conditional");
  if (!selected)
    return kUnselected;
  if (std::any_of(launch.kernels.begin(), launch.kernels.end(), is_collective))
    return kCollective;
  return capturing_ ? kCapturing : gpu.obstacle().value_or(kWholeGraph);
}

int32_t Recorder::prepare(Gpu &gpu, const LaunchedKernel &kernel, uint64_t id, CUcontext context) {
  if (!is_selected(kernel, id))
    return kUnselected;
  if (is_collective(kernel))
    return kCollective;
  if (capturing_) // Counting waits for the whole context, which would ruin the capture.
    return kCapturing;
  Call &call = call_of_thread();
  call.shape = gpu.shares_counters() ? shape_of(kernel, kind_of(kernel)) : 0;
  return gpu.prepare(context, {std::hash<std::string>()(kernel.name), kind_of(kernel), call.shape, call.site});
}

void Recorder::announce(Gpu &gpu, int32_t pass) {
  if (pass < 0)
    gpu.drain();
  if (!on_launch_ || pass == kUnselected)
    return;
  is_timing_ = pass < 0;
  on_launch_(pass >= 0);
}

void Recorder::after(const CUpti_CallbackData &data) {
  Call &call = call_of_thread();
  Gpu &own = *std::exchange(call.gpu, nullptr);
  std::shared_lock launching(gate_, std::adopt_lock);
  std::lock_guard lock(own.mutex, std::adopt_lock);
  std::shared_ptr<GraphCopy> graph = std::move(call.graph);
  if (*static_cast<const CUresult *>(data.functionReturnValue) != CUDA_SUCCESS)
    return;
  if (!has_launched_.exchange(true))
    spool_.note("launched");
  if (graph && (can_stand_in_ = graph->has_stood_in(call.launch.stream)))
    run_nodes(own, *graph, data);
  else
    for (size_t index = 0; index < call.launch.kernels.size(); ++index) {
      call.shape = call.shapes ? (*call.shapes)[index] : call.shape;
      record(own, call.launch.kernels[index], call.launch.first_id + index, call.pass, data);
    }
  if (left_)
    own.drain();
  if (call.pass >= 0 || graph || left_)
    spool_.flush();
}

// If anything fails here, the program's launch call returns an error, since its graph has not run to the end.
void Recorder::run_nodes(Gpu &gpu, GraphCopy &graph, const CUpti_CallbackData &data) {
  const Launch &launch = call_of_thread().launch;
  CUresult &result = *static_cast<CUresult *>(data.functionReturnValue);
  result = CUDA_ERROR_UNKNOWN;
  uint64_t id = launch.first_id;
  auto shapes = std::make_shared<std::vector<uint64_t>>();
  bool is_satisfied = true;
  for (const GraphCopy::Step &step : graph.steps()) {
    std::optional kernel = step.kernel_node ? std::optional(GraphCopy::kernel_of(step)) : std::nullopt;
    int32_t pass = kernel ? prepare(gpu, *kernel, id, data.context) : kUnselected;
    announce(gpu, pass);
    check(GraphCopy::run(step, launch.stream), "launching a graph's node");
    if (!kernel)
      continue;
    is_satisfied &= pass == kUnselected || gpu.was_satisfied();
    shapes->push_back(call_of_thread().shape);
    record(gpu, *kernel, id++, pass, data);
  }
  if (bounds_ && is_satisfied)
    graph.set_satisfied(std::move(shapes));
  result = CUDA_SUCCESS;
}

void Recorder::record(Gpu &gpu, const LaunchedKernel &kernel, uint64_t id, int32_t pass, const CUpti_CallbackData &data) {
  Call &call = call_of_thread();
  uint64_t site = std::exchange(call.site, call.site << 16 | kind_of(kernel) % 65521);
  if (pass >= 0)
    gpu.launched(id);
  // Launches outside -d are still written, since passes are joined by order.
  if (!call.is_in_window || !selection_.has_kernel(kernel.name))
    return;
  ++recorded_;
  auto [registers, shared_bytes, local_bytes] = resources_of(kernel);
  spool_.append("launches", LaunchRecord{id, site, pass >= 0 || pass == kTimed ? call.shape : 0,
                                         spool_.text(kernel.name), static_cast<uint32_t>(call.device),
                                         stream_id(data.context, call.launch.stream), data.correlationId, kernel.grid,
                                         kernel.block, registers, shared_bytes, local_bytes,
                                         selection_.has_dispatch(id) ? pass : kUnselected});
  spool_.append("calls", CallRecord{now_ns(), static_cast<uint32_t>(gettid()), data.correlationId});
}

bool Recorder::is_selected(const LaunchedKernel &kernel, uint64_t id) {
  return call_of_thread().is_in_window && selection_.has_dispatch(id) && selection_.has_kernel(kernel.name);
}

void Recorder::follow_captures(CUpti_CallbackId id, const CUpti_CallbackData &data) {
  CUstream stream = *static_cast<const CUstream *>(data.functionParams);
  std::pair key(stream, stream && stream != CU_STREAM_PER_THREAD ? 0 : gettid());
  bool begins = holds(kCaptureBegins, id), entering = data.callbackSite == CUPTI_API_ENTER;
  {
    std::lock_guard lock(mutex_);
    if (begins && entering)
      *data.correlationData = captured_.insert(key).second;
    else if (!entering && (!begins || (*data.correlationData && *static_cast<CUresult *>(data.functionReturnValue))))
      captured_.erase(key);
    capturing_ = !captured_.empty();
  }
  if (begins && entering)
    for (Gpu *gpu : gpus()) {
      std::lock_guard lock(gpu->mutex);
      gpu->drain();
    }
}

void Recorder::collect(bool leaving) {
  if (!spool_.in_owner_process())
    return;
  if (leaving)
    left_ = true;
  bool was_ours = std::exchange(call_of_thread().is_ours, true);
  for (Gpu *gpu : gpus()) {
    // The wait is bounded, because a signal handler may have called exit() in the thread that holds the lock.
    uint64_t deadline = leaving ? now_ns() + kLastWaitNs : 0;
    std::unique_lock lock(gpu->mutex, std::defer_lock);
    while (!lock.try_lock() && now_ns() < deadline)
      usleep(1000);
    if (lock && !capturing_)
      gpu->tidy();
  }
  spool_.flush();
  call_of_thread().is_ours = was_ours;
}

void Recorder::drain() {
  Call &call = call_of_thread();
  if (call.is_ours || call.gpu || !spool_.in_owner_process())
    return;
  call.is_ours = true;
  for (Gpu *gpu : gpus())
    if (std::lock_guard lock(gpu->mutex); !capturing_)
      gpu->drain();
  spool_.flush();
  call.is_ours = false;
}

void Recorder::between_launches(const std::function<void()> &flush) {
  if (Call &call = call_of_thread(); call.is_ours || call.gpu) // This very thread is inside a launch.
    return;
  if (std::unique_lock alone(gate_, std::try_to_lock); alone)
    flush();
}

Gpu &Recorder::gpu(CUdevice device) {
  std::lock_guard lock(mutex_);
  auto found = gpus_.find(device);
  return (found != gpus_.end() ? found : gpus_.try_emplace(device, spool_, device, passes_of_(device), bounds_).first)->second;
}

std::vector<Gpu *> Recorder::gpus() {
  std::lock_guard lock(mutex_);
  std::vector<Gpu *> all;
  for (auto &[device, gpu] : gpus_)
    all.push_back(&gpu);
  return all;
}

} // namespace rooftune::counters
