// Uses the forms of MPI 4 for large counts where they seem to exist, as mpi4py does. Exits with the number of wrong results.
#include <mpi.h>
#include <stdint.h>

int MPI_Allreduce_c() __attribute__((weak)), MPI_Sendrecv_c() __attribute__((weak));
int MPI_Gatherv_c() __attribute__((weak)), MPI_Scatterv_c() __attribute__((weak)), MPI_Allgatherv_c() __attribute__((weak));
int MPI_Alltoallv_c() __attribute__((weak)), MPI_Reduce_scatter_c() __attribute__((weak));

int main(void) {
  int rank, wrong = 0, out[4] = {0};
  const int64_t one = 1, ones[4] = {1, 1, 1, 1}, backwards[4] = {3, 2, 1, 0}, *unreadable = (int64_t *)8;
  MPI_Init(0, 0);
  MPI_Comm all = MPI_COMM_WORLD;
  MPI_Comm_rank(all, &rank);
  int in[4] = {rank, 10 + rank, 20 + rank, 30 + rank};
  const int64_t *counts = rank == 2 ? ones : unreadable, *places = rank == 2 ? backwards : unreadable;
  if (MPI_Allreduce_c) {
    wrong += MPI_Allreduce_c(in, out, one, MPI_INT, MPI_SUM, all) || out[0] != 6;
    wrong += MPI_Allreduce_c(in, out, one << 32, MPI_INT, MPI_SUM, all) != MPI_ERR_COUNT;
    wrong += MPI_Sendrecv_c(in, one, MPI_INT, rank ^ 1, 0, out, one, MPI_INT, rank ^ 1, 0, all, MPI_STATUS_IGNORE) ||
             out[0] != (rank ^ 1);
    wrong += MPI_Gatherv_c(in, one, MPI_INT, out, counts, places, MPI_INT, 2, all) || (rank == 2 && out[0] != 3);
    wrong += MPI_Scatterv_c(in, counts, places, MPI_INT, out, one, MPI_INT, 2, all) || out[0] != 32 - 10 * rank;
    wrong += MPI_Allgatherv_c(in, one, MPI_INT, out, ones, backwards, MPI_INT, all) || out[1] != 2;
    wrong += MPI_Alltoallv_c(in, ones, backwards, MPI_INT, out, ones, backwards, MPI_INT, all) || out[0] != 33 - 10 * rank;
    wrong += MPI_Reduce_scatter_c(in, out, ones, MPI_INT, MPI_SUM, all) || out[0] != 40 * rank + 6;
  }
  MPI_Finalize();
  return wrong;
}
