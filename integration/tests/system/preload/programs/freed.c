/* Registered buffers go away without a call to munmap. Faults of the program's own stay fatal. */
#include "common.h"
#include <malloc.h>
#include <sys/resource.h>

enum { MAPPED_BYTES = 1 << 20 };

/* Gives the end a buffer that has a mapping of its own, which `free` unmaps. */
static void allocate(struct end *end) {
    CHECK(!ibv_dereg_mr(end->mr) && (end->buffer = malloc(MAPPED_BYTES)));
    CHECK(end->mr = ibv_reg_mr(end->pd, end->buffer, MAPPED_BYTES, ALL_ACCESS));
}

static void touch_nothing(void) { *(volatile char *)mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = 0; }

static void signal_itself(void) { raise(SIGSEGV); }

static void check_is_fatal(void (*mistake)(void)) {
    pid_t child = fork();
    if (!child) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        mistake();
        _exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);
}

int main(void) {
    CHECK(mallopt(M_MMAP_THRESHOLD, MAPPED_BYTES / 2));
    struct ibv_context *context = open_adapter();
    struct end sender = make_end(context, NULL), receiver = make_end(context, NULL);
    struct end source = make_end(context, NULL), sink = make_end(context, NULL);
    allocate(&sender);
    allocate(&sink);
    join(&sender, &receiver);
    join(&source, &sink);
    transfer(&sender, &receiver, 'a', 8);
    transfer(&source, &sink, 'b', 8);

    post_receive(&receiver, 8);
    free(sender.buffer);
    CHECK(perform(&sender, IBV_WR_SEND, 8, NULL, 0) == IBV_WC_LOC_PROT_ERR);

    post_receive(&sink, 8);
    free(sink.buffer);
    perform(&source, IBV_WR_SEND, 8, NULL, 0);
    CHECK(next_completion(sink.cq).status == IBV_WC_LOC_PROT_ERR);

    check_is_fatal(touch_nothing);
    check_is_fatal(signal_itself);
}
