// Four ranks in a grid, which make every blocking collective back to back. Usage: solver STEPS MICROSECONDS
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void every_collective(MPI_Comm ranks) {
  int in[4] = {1, 2, 3, 4}, out[4], ones[4] = {1, 1, 1, 1}, places[4] = {0, 1, 2, 3}, bytes[4] = {0, 4, 8, 12};
  MPI_Datatype types[4] = {MPI_INT, MPI_INT, MPI_INT, MPI_INT};
  MPI_Bcast(in, 1, MPI_INT, 0, ranks);
  MPI_Reduce(in, out, 1, MPI_INT, MPI_SUM, 0, ranks);
  MPI_Reduce_scatter(in, out, ones, MPI_INT, MPI_SUM, ranks);
  MPI_Reduce_scatter_block(in, out, 1, MPI_INT, MPI_SUM, ranks);
  MPI_Gather(in, 1, MPI_INT, out, 1, MPI_INT, 0, ranks);
  MPI_Gatherv(in, 1, MPI_INT, out, ones, places, MPI_INT, 0, ranks);
  MPI_Scatter(in, 1, MPI_INT, out, 1, MPI_INT, 0, ranks);
  MPI_Scatterv(in, ones, places, MPI_INT, out, 1, MPI_INT, 0, ranks);
  MPI_Allgather(in, 1, MPI_INT, out, 1, MPI_INT, ranks);
  MPI_Allgatherv(in, 1, MPI_INT, out, ones, places, MPI_INT, ranks);
  MPI_Alltoall(in, 1, MPI_INT, out, 1, MPI_INT, ranks);
  MPI_Alltoallv(in, ones, places, MPI_INT, out, ones, places, MPI_INT, ranks);
  MPI_Alltoallw(in, ones, bytes, types, out, ones, bytes, types, ranks);
  MPI_Barrier(ranks);
}

int main(int count, char **words) {
  int rank, sum, total = 0;
  MPI_Comm copy, part, across;
  MPI_Init(&count, &words);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  every_collective(MPI_COMM_WORLD);
  MPI_Comm_dup(MPI_COMM_WORLD, &copy);
  for (int step = 0; step < atoi(words[1]); ++step) {
    usleep(atoi(words[2]));
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, copy);
    total += sum;
    MPI_Comm_split(copy, step % 2 ? rank % 2 : rank / 2, rank, &part); // Rows and columns get one handle in turn.
    MPI_Bcast(&sum, 1, MPI_INT, 0, part);
    MPI_Comm_free(&part);
  }
  MPI_Comm_split(copy, rank / 2, rank, &part);
  MPI_Intercomm_create(part, 0, copy, rank < 2 ? 2 : 0, 1, &across);
  MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, across);
  if (rank == 0)
    printf("total %d, across %d\n", total, sum);
  MPI_Finalize();
}
