/* Threads use one context at once: queues of their own, and one queue pair that all share. */
#include "common.h"

enum { THREADS = 4, ROUNDS = 100 };

static struct ibv_context *context;
static struct end adder, counter;
static _Atomic int added;

static void take_completions(void) {
    struct ibv_wc completion;
    while (ibv_poll_cq(adder.cq, 1, &completion) == 1) {
        CHECK(completion.status == IBV_WC_SUCCESS);
        added++;
    }
}

static int add_with_builder(void) {
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(adder.qp);
    ibv_wr_start(qp);
    qp->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_atomic_fetch_add(qp, counter.mr->rkey, (uintptr_t)counter.buffer, 1);
    ibv_wr_set_sge(qp, adder.mr->lkey, (uintptr_t)adder.buffer, 8);
    return ibv_wr_complete(qp);
}

static int add_with_list(void) {
    struct ibv_sge piece = {(uintptr_t)adder.buffer, 8, adder.mr->lkey};
    struct ibv_send_wr request = {
        .sg_list = &piece, .num_sge = 1, .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .send_flags = IBV_SEND_SIGNALED,
        .wr.atomic = {.remote_addr = (uintptr_t)counter.buffer, .compare_add = 1, .rkey = counter.mr->rkey},
    }, *refused;
    return ibv_post_send(adder.qp, &request, &refused);
}

static void *work(void *unused) {
    struct end one = make_end(context, NULL), other = make_end(context, NULL);
    join(&one, &other);
    for (int round = 1; round <= ROUNDS; round++) {
        transfer(&one, &other, round, round % 2 ? round : 100 * round);
        int error;
        while ((error = round % 2 ? add_with_builder() : add_with_list())) {
            CHECK(error == ENOMEM);
            take_completions();
        }
    }
    free_end(&one);
    free_end(&other);
    return NULL;
}

int main(void) {
    context = open_adapter();
    adder = make_end(context, NULL);
    counter = make_end(context, NULL);
    join(&adder, &counter);
    pthread_t threads[THREADS];
    for (int index = 0; index < THREADS; index++) CHECK(!pthread_create(&threads[index], NULL, work, NULL));
    for (int index = 0; index < THREADS; index++) CHECK(!pthread_join(threads[index], NULL));
    while (added < THREADS * ROUNDS) take_completions();
    CHECK(*(uint64_t *)counter.buffer == THREADS * ROUNDS);
    free_end(&adder);
    free_end(&counter);
    CHECK(!ibv_close_device(context));
}
