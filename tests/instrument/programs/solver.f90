! Ten all-reduces of the whole job, and ten broadcasts in each half.
program solver
  implicit none
  include 'mpif.h'
  integer :: rank, total, half, step, error
  call mpi_init(error)
  call mpi_comm_rank(mpi_comm_world, rank, error)
  call mpi_comm_split(mpi_comm_world, rank / 2, rank, half, error)
  do step = 1, 10
    call mpi_allreduce(rank, total, 1, mpi_integer, mpi_sum, mpi_comm_world, error)
    call mpi_bcast(total, 1, mpi_integer, 0, half, error)
  end do
  call mpi_finalize(error)
end program
