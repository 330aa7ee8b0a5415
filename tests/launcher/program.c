/* An MPI program for the tests: program MODE [RANK]. It ends by itself within a minute.
 *
 * It writes to ./events as tests/actor.py does. In the modes that fail, RANK is the one that does.
 */
#include <fcntl.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static volatile sig_atomic_t told;
static char signalled[128];
static int events, rank, size;

static void describe(char *line, const char *event) {
    sprintf(line, "{\"name\":\"r%d\",\"event\":\"%s\",\"pid\":%d,\"signal\":\"SIGTERM\"}\n", rank,
            event, getpid());
}

static void note(const char *event) {
    char line[128];
    describe(line, event);
    if (write(events, line, strlen(line)) < 0) abort();
}

static void on_term(int number) {
    told = number;
    if (write(events, signalled, strlen(signalled)) < 0) abort();
}

static int sum(int mine) {
    int all;
    MPI_Allreduce(&mine, &all, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    return all;
}

/* The checkpoint is collective, so it is written only if every rank lives to take part. */
static int checkpoint(void) {
    describe(signalled, "signal");
    signal(SIGTERM, on_term);
    note("ready");
    while (sum(told != 0) < size) usleep(10000);
    usleep(300000); /* a second signal would show in this time */
    if (sum(1) == size) note("saved");
    MPI_Finalize();
    return 10 + rank;
}

static void use_names(void) {
    char port[MPI_MAX_PORT_NAME] = "";
    if (rank == 0) MPI_Publish_name("service", MPI_INFO_NULL, "a-port");
    sum(0);
    MPI_Lookup_name("service", MPI_INFO_NULL, port);
    sum(0);
    if (rank == 0) MPI_Unpublish_name("service", MPI_INFO_NULL, "a-port");
    printf("%s\n", port);
}

int main(int argc, char **argv) {
    const char *mode = argv[1];
    int *app, found, total;
    alarm(60);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    events = open("events", O_WRONLY | O_APPEND | O_CREAT, 0600);
    if (!strcmp(mode, "checkpoint")) return checkpoint();
    if (!strcmp(mode, "names")) use_names();
    if (argc > 2 && sum(1) && rank == atoi(argv[2])) {
        if (!strcmp(mode, "abort")) MPI_Abort(MPI_COMM_WORLD, 42);
        if (!strcmp(mode, "crash")) raise(SIGKILL);
        return !strcmp(mode, "fail") ? 3 : 0;
    }
    total = sum(rank);
    if (!strcmp(mode, "hello")) {
        char line[80];
        MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &app, &found);
        sprintf(line, "rank %d of %d, sum %d, app %d\n", rank, size, total, found ? *app : -1);
        fputs(line, stdout);
    }
    MPI_Finalize();
    return 0;
}
