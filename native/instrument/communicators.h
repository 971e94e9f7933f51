// Gives an MPI communicator a name that is the same on all its ranks, and counts its collectives. MPI makes all ranks
// call those in one order, so the name and the count say which calls belong together.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include "instrument/mpi_library.h"

namespace rooftune::mpi {

// Duplicates of a communicator share one, which is never freed.
struct Communicator {
  std::string args; // A JSON object, with its size and, where that is known, its name.
  bool has_name;
  std::atomic<uint32_t> collectives{};
};

// `handle` is the program's argument. Returns null if the library says nothing about it. No rank waits for another.
Communicator *communicator_of(Word handle, bool is_fortran);

// The sizes of this rank's group and of the other one, which is the same except in an intercommunicator.
struct Sides {
  int is_inter, rank, here, there;
};

// For a handle of C. All is 0 if it is not valid.
Sides sides_of(Word handle);

} // namespace rooftune::mpi
