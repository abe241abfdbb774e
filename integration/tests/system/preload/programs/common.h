/* What the programs share: checks, and reliable connections on the host's first adapter. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition)                                                                        \
    do {                                                                                        \
        if (!(condition)) {                                                                     \
            fprintf(stderr, "%s:%d: %s (errno: %m)\n", __FILE__, __LINE__, #condition);         \
            _exit(1);                                                                           \
        }                                                                                       \
    } while (0)

enum {
    BUFFER_BYTES = 16384,
    DEPTH = 16,
    ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
                 IBV_ACCESS_REMOTE_ATOMIC,
};

struct end {
    struct ibv_pd *pd;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    struct ibv_mr *mr;
    char *buffer;
};

static inline struct ibv_context *open_adapter(void) {
    struct ibv_device **devices = ibv_get_device_list(NULL);
    CHECK(devices && devices[0]);
    struct ibv_context *context = ibv_open_device(devices[0]);
    CHECK(context);
    ibv_free_device_list(devices);
    return context;
}

/* Without `cq`, the end gets a completion queue of its own. */
static inline struct end make_end(struct ibv_context *context, struct ibv_cq *cq) {
    struct end end = {.pd = ibv_alloc_pd(context), .cq = cq ?: ibv_create_cq(context, 64, NULL, NULL, 0)};
    CHECK(end.pd && end.cq);
    end.buffer = mmap(NULL, BUFFER_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(end.mr = ibv_reg_mr(end.pd, end.buffer, BUFFER_BYTES, ALL_ACCESS));
    struct ibv_qp_init_attr_ex options = {
        .send_cq = end.cq, .recv_cq = end.cq, .qp_type = IBV_QPT_RC, .pd = end.pd,
        .cap = {DEPTH, DEPTH, 2, 2, 128},
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_WRITE |
                          IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD,
    };
    CHECK(end.qp = ibv_create_qp_ex(context, &options));
    return end;
}

static inline void free_end(struct end *end) {
    CHECK(!ibv_destroy_qp(end->qp) && !ibv_destroy_cq(end->cq));
    CHECK(!ibv_dereg_mr(end->mr) && !ibv_dealloc_pd(end->pd));
}

/* Brings `qp` to RTS, or an XRC receive queue pair to RTR, towards a peer on the same port. */
static inline void connect_to(struct ibv_qp *qp, uint32_t peer) {
    struct ibv_port_attr port;
    CHECK(!ibv_query_port(qp->context, 1, &port));
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = ALL_ACCESS, .path_mtu = IBV_MTU_1024,
        .dest_qp_num = peer, .ah_attr = {.dlid = port.lid, .port_num = 1}, .max_dest_rd_atomic = 4,
        .max_rd_atomic = 4, .min_rnr_timer = 1, .timeout = 12, .retry_cnt = 7, .rnr_retry = 7,
    };
    CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    attr.qp_state = IBV_QPS_RTR;
    CHECK(!ibv_modify_qp(qp, &attr,
                         IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                             IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    attr.qp_state = IBV_QPS_RTS;
    CHECK(qp->qp_type == IBV_QPT_XRC_RECV ||
          !ibv_modify_qp(qp, &attr,
                         IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                             IBV_QP_MAX_QP_RD_ATOMIC));
}

static inline void join(struct end *one, struct end *other) {
    connect_to(one->qp, other->qp->qp_num);
    connect_to(other->qp, one->qp->qp_num);
}

static inline struct ibv_wc next_completion(struct ibv_cq *cq) {
    struct ibv_wc completion;
    int count;
    while (!(count = ibv_poll_cq(cq, 1, &completion))) {}
    CHECK(count == 1);
    return completion;
}

static inline void post_receive(struct end *end, uint32_t length) {
    struct ibv_sge piece = {(uintptr_t)end->buffer, length, end->mr->lkey};
    struct ibv_recv_wr request = {.sg_list = &piece, .num_sge = 1}, *refused;
    CHECK(!ibv_post_recv(end->qp, &request, &refused));
}

/* Does one operation on the start of the end's buffer, and returns its status. */
static inline enum ibv_wc_status perform(struct end *end, enum ibv_wr_opcode opcode, uint32_t length,
                                         void *remote, uint32_t key) {
    struct ibv_sge piece = {(uintptr_t)end->buffer, length, end->mr->lkey};
    struct ibv_send_wr request = {.sg_list = &piece, .num_sge = 1, .opcode = opcode,
                                  .send_flags = IBV_SEND_SIGNALED, .wr.rdma = {(uintptr_t)remote, key}}, *refused;
    CHECK(!ibv_post_send(end->qp, &request, &refused));
    return next_completion(end->cq).status;
}

static inline int is_filled(const char *bytes, char value, size_t length) {
    return bytes[0] == value && !memcmp(bytes, bytes + 1, length - 1);
}

/* Sends `length` bytes of `value`, and checks what arrives. */
static inline void transfer(struct end *from, struct end *to, char value, uint32_t length) {
    memset(from->buffer, value, length);
    post_receive(to, length);
    CHECK(perform(from, IBV_WR_SEND, length, NULL, 0) == IBV_WC_SUCCESS);
    struct ibv_wc received = next_completion(to->cq);
    CHECK(received.status == IBV_WC_SUCCESS && received.byte_len == length);
    CHECK(is_filled(to->buffer, value, length));
}

static inline void await_success(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}
