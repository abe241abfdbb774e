/* A region covers half a page that both parent and child write to. */
#include "common.h"

enum { HALF = 2048 };

static void be_child(struct end *inherited, char *page) {
    CHECK(is_filled(page, 'a', HALF));
    memset(page, 'c', 2 * HALF);

    struct ibv_wc completion;
    CHECK(ibv_poll_cq(inherited->cq, 1, &completion) < 0);
    CHECK(ibv_destroy_qp(inherited->qp) == EACCES);
    CHECK(!ibv_close_device(inherited->pd->context));

    struct ibv_context *context = open_adapter();
    struct end one = make_end(context, NULL), other = make_end(context, NULL);
    join(&one, &other);
    transfer(&one, &other, 'x', 9000);
    CHECK(is_filled(page, 'c', 2 * HALF));
    exit(0);
}

int main(void) {
    struct ibv_context *context = open_adapter();
    struct end writer = make_end(context, NULL), target = make_end(context, NULL);
    join(&writer, &target);
    char *page = aligned_alloc(2 * HALF, 2 * HALF);
    memset(page, 'a', 2 * HALF);
    struct ibv_mr *half = ibv_reg_mr(target.pd, page, HALF, ALL_ACCESS);
    CHECK(half);
    memset(target.buffer, 't', BUFFER_BYTES);

    pid_t child = fork();
    if (!child) {
        CHECK(is_filled(target.buffer, 't', BUFFER_BYTES));
        memset(target.buffer, 'c', BUFFER_BYTES);
        be_child(&writer, page);
    }
    memset(page + HALF, 'p', HALF);
    memset(writer.buffer, 'w', HALF);
    CHECK(perform(&writer, IBV_WR_RDMA_WRITE, HALF, page, half->rkey) == IBV_WC_SUCCESS);
    await_success(child);
    CHECK(is_filled(page, 'w', HALF) && is_filled(page + HALF, 'p', HALF));
    CHECK(is_filled(target.buffer, 't', BUFFER_BYTES));

    /* This child shares the parent's memory, but not its descriptors. */
    if (!(child = vfork())) {
        close(context->cmd_fd);
        closefrom(3);
        execv("/bin/true", (char *[]){"true", NULL});
        _exit(1);
    }
    await_success(child);
    CHECK(system("true") == 0);
    transfer(&writer, &target, 'z', 9000);
    CHECK(!ibv_dereg_mr(half));
}
