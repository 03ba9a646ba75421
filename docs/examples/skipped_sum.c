/* For 4 ranks. Rank 2 has no cells, skips the sum, and deadlocks the job. */
#include <mpi.h>

int main(int argc, char **argv)
{
    int rank, total = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int cells = rank == 2 ? 0 : 100;
    if (cells > 0)
        MPI_Allreduce(&cells, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    return 0;
}
