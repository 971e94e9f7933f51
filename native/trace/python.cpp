// What Python calls in a traced process: src/rooftune/torch/detail/tracer.py and src/rooftune/record/trace/block.py.
// roctx.cpp, which is a library of its own, calls these too.
#include "trace/interpose.h"
#include "trace/process.h"

using namespace rooftune;

namespace {

Process *own_process() {
  Process *process = Process::started();
  return process && !process->spool.is_inherited() ? process : nullptr;
}

} // namespace

// Starts the tracer in a process into which it was not preloaded.
ROOFTUNE_EXPORT void rooftune_start() { Process::start_late(); }

// 0 outside the windows, 1 between two of them, and otherwise 2 plus the number of the recording.
ROOFTUNE_EXPORT int rooftune_window() {
  Process *process = own_process();
  if (!process)
    return Schedule::of_this_process() ? 0 : 2;
  if (!process->is_recording())
    return process->windows.is_between();
  return 2 + process->windows.recording();
}

ROOFTUNE_EXPORT int rooftune_counts_steps() {
  const Schedule *schedule = Schedule::of_this_process();
  return schedule && schedule->trigger == Schedule::kBySteps && !schedule->range[0];
}

ROOFTUNE_EXPORT uint64_t rooftune_first_step() { return rooftune_counts_steps() ? Schedule::of_this_process()->first_step.load() : 0; }

ROOFTUNE_EXPORT int rooftune_reach_step(uint64_t step) { return own_process() && own_process()->windows.reach_step(step); }

ROOFTUNE_EXPORT int rooftune_watches_ranges() { return own_process() && own_process()->windows.watches_ranges(); }

ROOFTUNE_EXPORT int rooftune_range_began(const char *name) { return own_process() && own_process()->windows.range_began(name); }

ROOFTUNE_EXPORT void rooftune_range_ended() {
  if (Process *process = own_process())
    process->windows.range_ended();
}

// For the program's own call that starts or stops the profiler. Returns whether it is obeyed.
ROOFTUNE_EXPORT int rooftune_profiler(int starts) {
  static const bool is_obeyed = !Schedule::of_this_process() && setting("ROOFTUNE_TRACE_WHOLE").empty();
  if (Process *process = own_process(); process && is_obeyed)
    starts ? process->windows.profiler_started() : process->windows.profiler_stopped();
  return is_obeyed;
}

ROOFTUNE_EXPORT void rooftune_follow_windows(void (*follow)(bool is_open)) { Windows::follower = follow; }

// The address of the schedule's `ready_from_ns`, which `ready_until_ns` follows, or null.
ROOFTUNE_EXPORT const void *rooftune_readiness() {
  const Schedule *schedule = Schedule::of_this_process();
  return schedule ? &schedule->ready_from_ns : nullptr;
}
