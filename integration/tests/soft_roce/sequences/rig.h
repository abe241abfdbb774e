/* The objects of one sequence: two queue pairs on one port, and memory behind every kind of key. */
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition)                                                                \
    do {                                                                                \
        if (!(condition)) {                                                             \
            fprintf(stderr, "%s:%d: %s (errno: %m)\n", __FILE__, __LINE__, #condition); \
            exit(1);                                                                    \
        }                                                                               \
    } while (0)
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define ONE_OF(type, ...) ((type[]){__VA_ARGS__})[below(COUNT(((type[]){__VA_ARGS__})))]

enum {
    PORT = 1,
    GID_INDEX = 1,
    QUEUE_KEY = 0x1234,
    DEPTH = 31,
    PIECES = 3,
    INLINE_BYTES = 128,
    HEADER_BYTES = 40,
    /* A buffer has an area for its own requests, one for its receives, and one for the peer. */
    AREA_BYTES = 8192,
    OWN_AREA = 0,
    RECEIVE_AREA = AREA_BYTES,
    PEER_AREA = 2 * AREA_BYTES,
    BUFFER_BYTES = 3 * AREA_BYTES,
    REMOTE_ACCESS = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
    ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS,
};

struct end {
    char name;
    struct ibv_cq *sent, *received;
    struct ibv_srq *shared;
    struct ibv_qp *qp;
    struct ibv_qp_cap granted;
    /* All cover the buffer: with every right, with none, and in another domain. */
    struct ibv_mr *open, *closed, *foreign;
    uint32_t stale_key;
    struct ibv_mw *window;
    uint32_t window_key;
    /* Soft-RoCE cannot survive the invalidation of a free window, so each bind gets one attempt. */
    bool is_window_bound;
    /* Whether a send was posted before RTS, and the queue pair has not been reset since. */
    bool has_posted_early;
    bool was_reset;
    /* The ID of the last signalled request while it is not complete, and the receives posted. */
    uint64_t awaited;
    unsigned receives;
    /* The first bytes of the buffer take datagrams' headers, which hold addresses. */
    _Alignas(4096) unsigned char buffer[BUFFER_BYTES];
};

static struct ibv_context *context;
static struct ibv_device_attr device;
static struct ibv_comp_channel *channel;
static struct ibv_ah_attr route;
static struct ibv_pd *domain, *other_domain;
static struct ibv_ah *address;
static enum ibv_qp_type transport;
static struct end ends[2];
static uint32_t first_psn;
static uint64_t random_state, last_id;

/* SplitMix64, so that a seed means the same with every C library. */
static uint32_t below(uint32_t limit) {
    uint64_t mixed = random_state += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
    return (mixed ^ mixed >> 31) % limit;
}

static bool chance(unsigned percent) { return below(100) < percent; }

static bool is(const char *one, const char *other) { return !strcmp(one, other); }

static struct end *peer_of(struct end *end) { return &ends[end == ends]; }

static const char *state_name(enum ibv_qp_state state) {
    return (const char *[]){"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR", "UNKNOWN"}[state];
}

static enum ibv_qp_state state_of(struct end *end) {
    struct ibv_qp_attr now;
    struct ibv_qp_init_attr made;
    CHECK(!ibv_query_qp(end->qp, &now, IBV_QP_STATE, &made));
    return now.qp_state;
}

static struct ibv_qp_attr usual_attributes(struct end *end, enum ibv_qp_state state) {
    return (struct ibv_qp_attr){
        .qp_state = state, .port_num = PORT, .qkey = QUEUE_KEY, .qp_access_flags = REMOTE_ACCESS,
        .ah_attr = route, .path_mtu = IBV_MTU_1024, .dest_qp_num = peer_of(end)->qp->qp_num,
        .rq_psn = first_psn, .sq_psn = first_psn, .max_rd_atomic = 4, .max_dest_rd_atomic = 4,
        .min_rnr_timer = 1, .rnr_retry = 1, .timeout = 14, .retry_cnt = 2,
    };
}

/* What the step up to `state` requires, by ibv_modify_qp(3). */
static int required_for(enum ibv_qp_state state) {
    bool is_reliable = transport == IBV_QPT_RC, is_datagram = transport == IBV_QPT_UD;
    switch (state) {
    case IBV_QPS_INIT:
        return IBV_QP_PKEY_INDEX | IBV_QP_PORT | (is_datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
    case IBV_QPS_RTR:
        return (is_datagram ? 0 : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN) |
               (is_reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
    case IBV_QPS_RTS:
        return IBV_QP_SQ_PSN |
               (is_reliable ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC : 0);
    default:
        return 0;
    }
}

static void bring_up(struct end *end, enum ibv_qp_state goal) {
    for (enum ibv_qp_state state = IBV_QPS_INIT; state <= goal; state++) {
        struct ibv_qp_attr wanted = usual_attributes(end, state);
        CHECK(!ibv_modify_qp(end->qp, &wanted, IBV_QP_STATE | required_for(state)));
    }
}

static struct ibv_qp_init_attr usual_queue_pair(struct end *end) {
    return (struct ibv_qp_init_attr){
        .qp_context = end, .send_cq = end->sent, .recv_cq = end->received, .qp_type = transport,
        .cap = {DEPTH, DEPTH, PIECES, PIECES, INLINE_BYTES},
    };
}

static void open_adapter(void) {
    struct ibv_device **devices = ibv_get_device_list(NULL);
    CHECK(devices && devices[0] && (context = ibv_open_device(devices[0])));
    ibv_free_device_list(devices);
    CHECK(!ibv_query_device(context, &device) && (channel = ibv_create_comp_channel(context)));
    CHECK(!fcntl(context->async_fd, F_SETFL, O_NONBLOCK) && !fcntl(channel->fd, F_SETFL, O_NONBLOCK));
    route = (struct ibv_ah_attr){.is_global = 1, .port_num = PORT, .grh = {.sgid_index = GID_INDEX, .hop_limit = 64}};
    CHECK(!ibv_query_gid(context, PORT, GID_INDEX, &route.grh.dgid));
}

static void make_end(struct end *end, char name, bool has_shared_queue) {
    *end = (struct end){.name = name};
    CHECK(end->sent = ibv_create_cq(context, 4 * DEPTH, end, channel, 0));
    CHECK(end->received = ibv_create_cq(context, 4 * DEPTH, end, channel, 0));
    struct ibv_qp_init_attr options = usual_queue_pair(end);
    if (has_shared_queue) {
        struct ibv_srq_init_attr sizes = {.attr = {.max_wr = DEPTH, .max_sge = PIECES}};
        CHECK(options.srq = end->shared = ibv_create_srq(domain, &sizes));
    }
    CHECK(end->qp = ibv_create_qp(domain, &options));
    end->granted = options.cap;
    CHECK(end->open = ibv_reg_mr(domain, end->buffer, BUFFER_BYTES, ALL_ACCESS | IBV_ACCESS_MW_BIND));
    CHECK(end->closed = ibv_reg_mr(domain, end->buffer, BUFFER_BYTES, 0));
    CHECK(end->foreign = ibv_reg_mr(other_domain, end->buffer, BUFFER_BYTES, ALL_ACCESS));
    struct ibv_mr *gone = ibv_reg_mr(domain, end->buffer, BUFFER_BYTES, ALL_ACCESS);
    CHECK(gone);
    end->stale_key = gone->rkey;
    CHECK(!ibv_dereg_mr(gone));
    CHECK(end->window = ibv_alloc_mw(domain, IBV_MW_TYPE_2));
    end->window_key = end->window->rkey;
}

static void make_rig(void) {
    transport = ONE_OF(enum ibv_qp_type, IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD);
    first_psn = ONE_OF(uint32_t, 0, 0x123456, 0xfffffe);
    last_id = 0;
    CHECK((domain = ibv_alloc_pd(context)) && (other_domain = ibv_alloc_pd(context)));
    CHECK(address = ibv_create_ah(domain, &route));
    make_end(&ends[0], 'a', false);
    make_end(&ends[1], 'b', transport != IBV_QPT_UC && chance(20));
    for (int i = 0; i < 2; i++)
        bring_up(&ends[i], chance(85) ? IBV_QPS_RTS : below(IBV_QPS_RTS));
}

static void free_rig(void) {
    for (struct end *end = ends; end < ends + 2; end++) {
        CHECK(!ibv_dealloc_mw(end->window) && !ibv_destroy_qp(end->qp));
        CHECK(!end->shared || !ibv_destroy_srq(end->shared));
        CHECK(!ibv_destroy_cq(end->sent) && !ibv_destroy_cq(end->received));
        CHECK(!ibv_dereg_mr(end->open) && !ibv_dereg_mr(end->closed) && !ibv_dereg_mr(end->foreign));
    }
    CHECK(!ibv_destroy_ah(address) && !ibv_dealloc_pd(domain) && !ibv_dealloc_pd(other_domain));
}
