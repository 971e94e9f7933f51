// What happens to a call: it is recorded, and then served or passed on.
//
// A vendor's call leaves little of this in the CPU's caches and predictors, so the next one pays for each line and jump.
// It is therefore inlined, and the functions that a passed call still needs are marked hot, which keeps them together.
#pragma once

#include "blas/server.h"
#include "trace/blas.h"

namespace rooftune::blas {

// cuBLAS calls cuBLASLt. Only the outer call is the program's.
inline ROOFTUNE_THREAD_LOCAL bool is_inside_call;

// It is never inlined, so that its catch stays out of the frame that calls the vendor: see below.
template <class AnyCall>
[[gnu::hot, gnu::noinline, gnu::flatten]] Served serve_if_tuned(const Site &site, const AnyCall &call) try {
  Tallies *tallies = tallies_for(site);
  if (!tallies)
    return Served::no;
  Tally &tally = tallies->of(call.size());
  if (tally.may_be_served)
    return serve(call, tally);
  tally.passed.fetch_add(1, std::memory_order_relaxed);
  return Served::no;
} catch (const std::bad_alloc &) {
  return Served::no;
}

// `failure` is the vendor's status for a launch that failed.
// Nothing here has a destructor: a cancelled thread unwinds this frame with the program's C++ runtime, not ours.
template <class AnyCall, class Vendor>
[[gnu::always_inline]] inline int intercept(const Site &site, const AnyCall &call, int failure, const Vendor &vendor) {
  if (!site.original || is_inside_call)
    return vendor();
  Process *recording = open_blas_region(site.function->name, call);
  is_inside_call = true;
  const Served served = site.caller == Caller::vendor ? Served::no : serve_if_tuned(site, call);
  const int status = served == Served::no ? vendor() : served == Served::yes ? 0 : failure;
  is_inside_call = false;
  if (recording)
    close_blas_region(*recording, site.function->name);
  return status;
}

} // namespace rooftune::blas
