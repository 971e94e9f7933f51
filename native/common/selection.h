// What -k, -d and the windows select. src/rooftune/record/nvidia/selector.py sets the variables and answers for names.
#pragma once

#include <cupti_callbacks.h>

#include <atomic>
#include <cstdint>
#include <mutex>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

namespace rooftune {

// Thread-safe. With no variable set, it selects everything.
class Selection {
public:
  Selection();

  bool has_kernel(const std::string &mangled_name);
  bool has_dispatch(uint64_t id) const;
  bool has_numbers() const { return !ranges_.empty(); }

  // The windows of the options are the tracer's, which is preloaded for them. The program's own are followed here.
  bool is_in_window() const;

  // For every driver call. Returns true at the first cudaProfilerStart, before which nothing should have been selected.
  bool follow_profiler(CUpti_CallbackId id, const CUpti_CallbackData &call);

private:
  enum class Profiler { ignored, unused, stopped, started };

  std::atomic<Profiler> profiler_{Profiler::ignored};
  std::atomic<bool> has_started_{false};
  int (*tracers_window_)() = nullptr;
  std::string selector_;
  std::vector<std::pair<uint64_t, uint64_t>> ranges_;
  std::mutex mutex_;
  std::unordered_map<std::string, bool> answers_;
};

} // namespace rooftune
