// The GPU's work, from CUPTI's activity records. src/rooftune/record/raw/trace/gpu.py reads the streams.
#pragma once

#include "common/spool.h"

namespace rooftune::activity {

// With `is_late`, the program may have run for long. Recording starts at once.
void start(Spool &spool, bool serially, bool is_late);

// Work that is launched from pause() to resume() is not recorded. Earlier work goes on arriving while is_pending().
void pause();
void resume();
bool is_pending();

// The correlation that the work of this thread's call will have, given CUPTI's.
uint32_t correlation_of_call(uint32_t id, bool launches_graph);

// CUPTI's concurrent kernel records add instructions to kernels, which counters would see. Serial ones do not, but CUPTI
// then runs kernels one at a time, and times only the first of a graph.
void time_kernels(bool serially);

// Writes the work that has ended. With `leaving`, waits briefly for the rest, and counts what never ends.
void collect(bool leaving);

} // namespace rooftune::activity
