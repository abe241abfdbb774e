/* An MPI program: messages of several sizes go round the ranks, then all add their ranks up. */
#include "common.h"
#include <mpi.h>

int main(void) {
    static char out[1 << 20], in[1 << 20];
    char host[MPI_MAX_PROCESSOR_NAME];
    int rank, ranks, sum, length;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
    for (int size = 1; size <= (int)sizeof out; size *= 32) {
        memset(out, 'a' + rank, size);
        MPI_Sendrecv(out, size, MPI_CHAR, next, 0, in, size, MPI_CHAR, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK(is_filled(in, 'a' + previous, size));
    }
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Get_processor_name(host, &length);
    printf("rank %d on %s: sum %d\n", rank, host, sum);
    MPI_Finalize();
}
