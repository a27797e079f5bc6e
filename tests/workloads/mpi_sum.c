/* A 4 MiB all-reduce. */
#include <mpi.h>
#include <stdio.h>

enum { COUNT = 1 << 20 };
static int numbers[COUNT];

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int i = 0; i < COUNT; i++) numbers[i] = rank + 1;
    printf("reducing\n");
    fflush(stdout);

    MPI_Allreduce(MPI_IN_PLACE, numbers, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD);

    int least = numbers[0], most = numbers[0];
    for (int i = 0; i < COUNT; i++) {
        if (numbers[i] < least) least = numbers[i];
        if (numbers[i] > most) most = numbers[i];
    }
    printf("sum %d to %d\n", least, most);
    return MPI_Finalize();
}
