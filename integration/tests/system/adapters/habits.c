/* Writes to itself over a loopback connection, with the habit that its argument names. */
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define BYTES 4096
#define CHECK(condition) ((condition) ? (void)0 : (perror(#condition), exit(2)))

static const char *habit;

static int has(const char *name) { return strcmp(habit, name) == 0; }

static void connect_to_itself(struct ibv_qp *qp, int access)
{
    struct ibv_port_attr port;
    CHECK(!ibv_query_port(qp->context, 1, &port));
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = access, .path_mtu = IBV_MTU_1024,
        .dest_qp_num = qp->qp_num, .ah_attr = {.dlid = port.lid, .port_num = 1}, .timeout = 18,
        .retry_cnt = 7, .rnr_retry = 7, .max_rd_atomic = 1, .max_dest_rd_atomic = 1,
    };
    CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    attr.qp_state = IBV_QPS_RTR;
    CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    attr.qp_state = IBV_QPS_RTS;
    CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                        IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

static void transfer(struct ibv_qp *qp, struct ibv_mr *mr)
{
    char *source = mr->addr, *target = source + BYTES / 2;
    struct ibv_sge piece = {(uintptr_t)source, 8, mr->lkey};
    struct ibv_send_wr *bad, wr = {
        .wr_id = 42, .sg_list = &piece, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE,
        .send_flags = IBV_SEND_SIGNALED | (has("overwrite-inline") ? IBV_SEND_INLINE : 0),
        .wr.rdma = {(uintptr_t)target, has("lkey") ? mr->lkey : mr->rkey},
    };
    if (has("atomic")) {
        wr.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
        wr.wr.atomic.rkey = mr->rkey;
    }
    strcpy(source, "old");
    if (has("forward") || has("forward-fenced") || has("write-behind-read")) {
        /* Reads what the write is to send, or what it is to replace. */
        char *spare = strcpy(source + 64, "old");
        struct ibv_sge into = {(uintptr_t)(has("write-behind-read") ? spare : source), 8, mr->lkey};
        struct ibv_send_wr read = {
            .wr_id = 41, .sg_list = &into, .num_sge = 1, .opcode = IBV_WR_RDMA_READ,
            .wr.rdma = {(uintptr_t)(has("write-behind-read") ? target : spare), mr->rkey},
        };
        CHECK(!ibv_post_send(qp, &read, &bad));
        wr.send_flags |= has("forward-fenced") ? IBV_SEND_FENCE : 0;
    }
    CHECK(!ibv_post_send(qp, &wr, &bad));
    if (has("overwrite") || has("overwrite-inline"))
        strcpy(source, "new");

    struct ibv_wc wc;
    while (!ibv_poll_cq(qp->send_cq, 1, &wc)) {}
    strcpy(source, "later");
    printf("status %d, the target has '%s'\n", wc.status, target);
}

int main(int argc, char **argv)
{
    habit = argv[argc - 1];
    struct ibv_device **devices = ibv_get_device_list(NULL);
    CHECK(devices && devices[0]);
    struct ibv_context *context = ibv_open_device(devices[0]);
    CHECK(context);
    int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
    void *memory = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct ibv_pd *pd = ibv_alloc_pd(context);
    struct ibv_cq *cq = ibv_create_cq(context, has("small-queue") ? 4 : 16, NULL, NULL, 0);
    CHECK(pd && cq);
    struct ibv_mr *mr = ibv_reg_mr(pd, memory, BYTES, access);
    struct ibv_qp_init_attr wanted = {
        .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .cap = {8, 8, 1, 1, has("overwrite-inline") ? 8 : 0},
    };
    struct ibv_qp *qp = ibv_create_qp(pd, &wanted);
    CHECK(mr && qp);

    connect_to_itself(qp, access);
    transfer(qp, mr);

    if (has("leak"))
        return 0;
    if (has("unmap"))
        munmap(memory, BYTES);
    if (has("free"))
        syscall(SYS_munmap, memory, BYTES); /* As free() does it: past any preloaded library. */
    CHECK(!ibv_destroy_qp(qp) && !ibv_dereg_mr(mr) && !ibv_destroy_cq(cq) && !ibv_dealloc_pd(pd));
    return ibv_close_device(context);
}
