// Serves calls from the launch table that ROOFTUNE_LAUNCHES names, and counts them for the report.
#pragma once

#include "blas/call.h"
#include "blas/interned.h"

namespace rooftune::blas {

enum class Served { no, yes, failed };

struct Tally { // Of the calls of one size.
  bool may_be_served = false;
  std::atomic<uint64_t> served{}, passed{};
  std::atomic<const launch::Entry *> entry{}; // That of the latest served call, or else one that was not faster.
  std::atomic<const char *> cause{"not tuned"}; // Why the latest call that was passed on was.
};

struct Tallies {
  Interned<std::tuple_size_v<Size>, Tally> by_size;
  Tally others;
  std::atomic<unsigned> untuned_sizes{};

  Tally &of(const std::optional<Size> &size) {
    Tally *known = size ? by_size.find(*size) : nullptr;
    return known ? *known : of_unknown(size);
  }
  Tally &of_unknown(const std::optional<Size> &size);
};

// Null where this site's calls are neither served nor counted.
Tallies *tallies_for(const Site &site);

// The tally is one of those, and may be served.
Served serve(const Call &call, Tally &tally);

// A table on stderr, or a line of JSON that is added to the file that ROOFTUNE_REPORT names.
void report(const Tallies &tallies);
void tell(const std::string &message);

} // namespace rooftune::blas
