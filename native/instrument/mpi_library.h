// Calls whichever MPI library the program has loaded.
//
// Handles are ints in MPICH and pointers in Open MPI, but every argument of these functions fits an integer register.
// So one type of function passes as many words as the longest takes, and no MPI header is needed.
#pragma once

#include <cstdint>

namespace rooftune::mpi {

using Word = uintptr_t;
#define ROOFTUNE_WORDS(type)                                                                                           \
  type a, type b, type c, type d, type e, type f, type g, type h, type i, type j, type k, type l, type m
using Call = int (*)(ROOFTUNE_WORDS(Word));

// Returns null if no library but this one holds the symbol.
void *find(const char *symbol);

} // namespace rooftune::mpi
