/* A process with a connected queue pair replaces its program: first in vain, then for real. */
#include "common.h"

struct place {
    uint32_t number, key;
    char *address;
};

static int to_child[2], to_parent[2];

static struct place meet(struct end *end, int input, int output) {
    struct place own = {end->qp->qp_num, end->mr->rkey, end->buffer}, peer;
    CHECK(write(output, &own, sizeof own) == sizeof own && read(input, &peer, sizeof peer) == sizeof peer);
    connect_to(end->qp, peer.number);
    return peer;
}

static void be_child(void) {
    close(to_child[1]);
    struct end end = make_end(open_adapter(), NULL);
    meet(&end, to_child[0], to_parent[1]);
    CHECK(execvp("no-such-program", (char *[]){"none", NULL}) && errno == ENOENT);
    char turn;
    CHECK(write(to_parent[1], "1", 1) == 1 && read(to_child[0], &turn, 1) == 1);
    CHECK(is_filled(end.buffer, 'w', 1000));
    dup2(to_child[0], 0);
    dup2(to_parent[1], 1);
    CHECK(!execvp("cat", (char *[]){"cat", NULL}));
}

int main(void) {
    CHECK(!pipe(to_child) && !pipe(to_parent));
    pid_t child = fork();
    if (!child) be_child();
    close(to_parent[1]);
    struct end end = make_end(open_adapter(), NULL);
    struct place peer = meet(&end, to_parent[0], to_child[1]);
    char turn;
    CHECK(read(to_parent[0], &turn, 1) == 1);
    memset(end.buffer, 'w', 1000);
    CHECK(perform(&end, IBV_WR_RDMA_WRITE, 1000, peer.address, peer.key) == IBV_WC_SUCCESS);

    /* The second byte comes back from `cat`. */
    CHECK(write(to_child[1], "23", 2) == 2 && read(to_parent[0], &turn, 1) == 1 && turn == '3');
    CHECK(perform(&end, IBV_WR_RDMA_WRITE, 1000, peer.address, peer.key) == IBV_WC_RETRY_EXC_ERR);
    close(to_child[1]);
    await_success(child);
}
