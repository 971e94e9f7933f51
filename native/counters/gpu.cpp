#include "counters/gpu.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace rooftune::counters {
namespace {

constexpr uint64_t kIdleLaunches = 10'000; // After so many timed ones in a row, the counters are released.

size_t timed_among(const Passes &passes, size_t first) {
  return std::count_if(passes.begin(), passes.begin() + first, [](auto &pass) { return pass[0] == "gpu__time_duration.sum"; });
}

uint64_t unix_ms() { return std::chrono::system_clock::now().time_since_epoch() / std::chrono::milliseconds(1); }

struct MadeCurrent {
  explicit MadeCurrent(CUcontext context) : pushed(DRIVER(cuCtxPushCurrent)(context) == CUDA_SUCCESS) {}
  ~MadeCurrent() {
    if (CUcontext ours; pushed)
      DRIVER(cuCtxPopCurrent)(&ours);
  }
  bool pushed;
};

} // namespace

Gpu::Gpu(Spool &spool, CUdevice device, Passes passes, Bounds bounds)
    : spool_(spool), device_(device), passes_(std::move(passes)), uuid_(device_uuid(device)),
      counter_lock_(setting("ROOFTUNE_LEASES", "/nonexistent") + '/' + uuid_),
      bounds_(bounds), passes_in_use_(bounds ? std::min<size_t>(bounds.first_passes, passes_.size()) : passes_.size()),
      multiplexer_(passes_in_use_, timed_among(passes_, passes_in_use_)),
      quota_(passes_.size(), timed_among(passes_, passes_.size())) {
  spool_.note("device", {{"ordinal", std::to_string(device)}, {"uuid", uuid_}});
}

std::optional<Skipped> Gpu::obstacle() const {
  if (passes_.empty())
    return kUnselected;
  return refused_ ? std::optional(kRefused) : std::nullopt;
}

int32_t Gpu::prepare(CUcontext context, Identity launch) {
  if (context != context_ || counter_lock_.is_due())
    release();
  if (auto skipped = obstacle())
    return *skipped;
  spare_if_due();
  is_shape_heeded_ = repeated_shapes_.filter(launch.kind, launch.shape) == launch.shape;
  launch.shape = is_shape_heeded_ ? launch.shape : 0;
  std::optional<size_t> chosen = is_sparing_ ? quota_.choose(launch) : std::nullopt;
  if (is_sparing_ && !chosen)
    return time_only();
  if (!counter_lock_.is_held() && !counter_lock_.take()) {
    if (chosen)
      quota_.take_back(*chosen);
    return kBusy;
  }
  size_t pass = chosen ? *chosen : multiplexer_.next(launch.kind, launch.shape, launch.site);
  if (bounds_ && !chosen)
    quota_.observe(launch, pass);
  ++counted_, timed_in_a_row_ = 0;
  if (counting_ != pass || waiting_.size() == room_)
    drain();
  try {
    if (!counting_ && !refused_)
      begin(context, pass);
  } catch (const VendorError &error) {
    refuse("refused", error);
  }
  return refused_ ? kRefused : static_cast<int32_t>(pass);
}

void Gpu::spare_if_due() {
  if (!bounds_ || is_sparing_)
    return;
  bool is_slow = bounds_.slow_unix_ms && unix_ms() >= bounds_.slow_unix_ms;
  if (!(is_sparing_ = is_slow || counted_ >= bounds_.small_launches) || passes_in_use_ == passes_.size())
    return;
  release(); // A session's data is laid out for the passes that it began with.
  passes_in_use_ = passes_.size();
  spool_.note("multiplexing", {{"cause", is_slow ? "time" : "launches"}});
}

// Kernels may stay patched for as long as the session that patched them lasts, and would then take longer.
int32_t Gpu::time_only() {
  if (profiler_ && (patching_ || ++timed_in_a_row_ >= kIdleLaunches))
    release();
  return kTimed;
}

void Gpu::forget_launches() {
  quota_ = Quota(passes_.size(), timed_among(passes_, passes_.size()));
  counted_ = 0;
  is_sparing_ &= passes_.size() > 1;
}

void Gpu::begin(CUcontext context, size_t pass) {
  while (configs_.size() < passes_in_use_)
    configs_.push_back(std::make_unique<Config>(chip_of(device_), passes_[configs_.size()]));
  context_ = context;
  if (std::exchange(patching_, configs_[pass]->patches()) != configs_[pass]->patches())
    profiler_.reset();
  if (!profiler_)
    profiler_.emplace(context, configs_);
  room_ = profiler_->begin(*configs_[pass]);
  counting_ = pass;
}

void Gpu::drain() {
  if (!counting_)
    return;
  size_t pass = *std::exchange(counting_, std::nullopt);
  try {
    MadeCurrent current(context_);
    write(pass, profiler_->end());
  } catch (const VendorError &error) {
    refuse("unread", error);
  }
  waiting_.clear();
  spool_.flush();
}

// Ranges are matched with launches by order alone. If their numbers differ, no match can be trusted.
void Gpu::write(size_t pass, const std::vector<std::vector<double>> &ranges) {
  if (ranges.size() != waiting_.size())
    return spool_.note("unread", {{"message", "CUPTI counted " + std::to_string(ranges.size()) + " kernels where " +
                                                  std::to_string(waiting_.size()) + " were launched"}});
  std::string stream = "counts-" + std::to_string(pass);
  for (size_t range = 0; range < ranges.size(); ++range) {
    spool_.append(stream, waiting_[range]);
    spool_.append(stream, ranges[range].data(), ranges[range].size() * sizeof(double));
  }
}

void Gpu::release() {
  drain();
  if (profiler_) {
    MadeCurrent current(context_);
    profiler_.reset();
  }
  context_ = nullptr;
  if (counter_lock_.is_held())
    counter_lock_.give_up();
}

void Gpu::release_if_in(CUcontext context) {
  if (context == context_)
    release();
}

void Gpu::tidy() { counter_lock_.is_due() ? release() : drain(); }

// After a failure CUPTI cannot be trusted, so the process's later launches are only timed.
void Gpu::refuse(const char *kind, const VendorError &error) {
  refused_ = true;
  spool_.note(kind, {{"message", error.what()}});
  release();
}

} // namespace rooftune::counters
