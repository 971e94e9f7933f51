// Counts the launches on one GPU. Counters are read a batch of launches at a time.
#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "common/cupti_library.h"
#include "common/spool.h"
#include "counters/bounds.h"
#include "counters/counter_lock.h"
#include "counters/quota.h"
#include "counters/range_profiler.h"
#include "counters/records.h"
#include "counters/multiplexer.h"
#include "counters/shapes.h"

namespace rooftune::counters {

using Passes = std::vector<std::vector<std::string>>;

// Callers hold `mutex`: from before a launch until after it, so that ranges and launches keep one order.
class Gpu {
public:
  Gpu(Spool &spool, CUdevice device, Passes passes, Bounds bounds);

  // Why no kernel is counted here, if that is so.
  std::optional<Skipped> obstacle() const;

  // Prepares to count the context's next kernel. Returns the pass, or a value of Skipped.
  int32_t prepare(CUcontext context, Identity launch);

  // Prepares for a launch that needs no counting, and returns kTimed.
  int32_t time_only();

  // Whether some launches get counters from others, so that their shapes matter.
  bool shares_counters() const { return passes_.size() > 1 || bounds_; }

  // Whether the latest launch needed no counting, and none like it will.
  bool was_satisfied() const { return is_sparing_ && is_shape_heeded_ && quota_.was_satisfied(); }

  // The launches so far will be dropped, so they cannot lend their counters.
  void forget_launches();

  // Call it once the kernel has been launched.
  void launched(uint64_t id) { waiting_.push_back(id); }

  // Stops counting and writes what was counted. It waits for the context's work.
  void drain();

  // Also releases the GPU's counters.
  void release();

  void release_if_in(CUcontext context);

  // Call it between launches. Writes what was counted, and hands the counters to a process that waits for them.
  void tidy();

  std::mutex mutex;

private:
  void spare_if_due();
  void begin(CUcontext context, size_t pass);
  void write(size_t pass, const std::vector<std::vector<double>> &ranges);
  void refuse(const char *kind, const VendorError &error);

  Spool &spool_;
  CUdevice device_;
  Passes passes_;
  std::string uuid_;
  CounterLock counter_lock_;
  Bounds bounds_;
  size_t passes_in_use_;
  Multiplexer multiplexer_;
  Quota quota_;
  RepeatedShapes repeated_shapes_;
  bool is_shape_heeded_ = true; // Of the latest launch.
  uint64_t counted_ = 0, timed_in_a_row_ = 0;
  bool is_sparing_ = false; // The quota chooses, and not the multiplexer.
  std::vector<std::unique_ptr<Config>> configs_;
  std::optional<RangeProfiler> profiler_;
  CUcontext context_ = nullptr;
  std::optional<size_t> counting_; // The pass that is being counted.
  size_t room_ = 0;
  std::vector<uint64_t> waiting_;
  bool patching_ = false, refused_ = false;
};

} // namespace rooftune::counters
