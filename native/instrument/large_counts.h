// MPI 4 has a second form of many functions, such as MPI_Send_c, for counts above 2^31. A program that refers to it
// weakly, as mpi4py does, finds the wrapper even where its MPI is older. The wrapper then calls the first form.
#pragma once

#include "instrument/mpi_library.h"

namespace rooftune::mpi {

// `counts` has a letter for each of the first arguments:
//   n  a count                                       N  an array with one for each rank on the other side
//   L  an array with one for each rank on this side   R  like N, but read only at the root, which is the argument r
// `communicator` is the position of that argument, where there are arrays.
int call_with_ints(Call first_form, const char *counts, int communicator, ROOFTUNE_WORDS(Word));

} // namespace rooftune::mpi
