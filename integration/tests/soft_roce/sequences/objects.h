/* Steps that make, change and destroy objects. Each prints what it does, and returns an errno. */

static const char *attribute_name(int bit) {
    static const char *names[] = {
        "STATE", "CUR_STATE", "EN_SQD_ASYNC_NOTIFY", "ACCESS_FLAGS", "PKEY_INDEX", "PORT", "QKEY", "AV",
        "PATH_MTU", "TIMEOUT", "RETRY_CNT", "RNR_RETRY", "RQ_PSN", "MAX_QP_RD_ATOMIC", "ALT_PATH",
        "MIN_RNR_TIMER", "SQ_PSN", "MAX_DEST_RD_ATOMIC", "PATH_MIG_STATE", "CAP", "DEST_QPN",
    };
    return names[__builtin_ctz(bit)];
}

static int some_attribute(void) {
    return ONE_OF(int, IBV_QP_ACCESS_FLAGS, IBV_QP_PKEY_INDEX, IBV_QP_PORT, IBV_QP_QKEY, IBV_QP_AV, IBV_QP_PATH_MTU,
                  IBV_QP_TIMEOUT, IBV_QP_RETRY_CNT, IBV_QP_RNR_RETRY, IBV_QP_RQ_PSN, IBV_QP_MAX_QP_RD_ATOMIC,
                  IBV_QP_MIN_RNR_TIMER, IBV_QP_SQ_PSN, IBV_QP_MAX_DEST_RD_ATOMIC, IBV_QP_DEST_QPN);
}

static int some_attribute_of(int mask) {
    int attribute;
    while (!((attribute = some_attribute()) & mask)) {}
    return attribute;
}

static const char *spoil_route(struct ibv_ah_attr *path) {
    const char *flaw = ONE_OF(const char *, "no-grh", "gid-index", "port");
    path->is_global = !is(flaw, "no-grh");
    path->grh.sgid_index = is(flaw, "gid-index") ? 5 : GID_INDEX;
    path->port_num = is(flaw, "port") ? 9 : PORT;
    return flaw;
}

/* Gives one attribute a value that it cannot have. */
static void spoil(struct ibv_qp_attr *wanted, int attribute) {
    printf(" invalid=%s", attribute_name(attribute));
    switch (attribute) {
    case IBV_QP_PKEY_INDEX: wanted->pkey_index = 5000; break;
    case IBV_QP_PORT: wanted->port_num = 9; break;
    case IBV_QP_AV: printf(",%s", spoil_route(&wanted->ah_attr)); break;
    case IBV_QP_PATH_MTU: wanted->path_mtu = IBV_MTU_4096 + 1; break;
    case IBV_QP_TIMEOUT: wanted->timeout = 32; break;
    case IBV_QP_RETRY_CNT: wanted->retry_cnt = 8; break;
    case IBV_QP_RNR_RETRY: wanted->rnr_retry = 8; break;
    case IBV_QP_MIN_RNR_TIMER: wanted->min_rnr_timer = 32; break;
    case IBV_QP_MAX_QP_RD_ATOMIC: wanted->max_rd_atomic = device.max_qp_init_rd_atom + 1; break;
    case IBV_QP_MAX_DEST_RD_ATOMIC: wanted->max_dest_rd_atomic = device.max_qp_rd_atom + 1; break;
    }
}

static void forget_requests(struct end *end) {
    end->awaited = end->has_posted_early = 0;
    end->receives *= !!end->shared;
    end->was_reset = true;
}

static int modify_step(struct end *end) {
    const int unbounded = IBV_QP_ACCESS_FLAGS | IBV_QP_QKEY | IBV_QP_RQ_PSN | IBV_QP_SQ_PSN | IBV_QP_DEST_QPN;
    enum ibv_qp_state from = state_of(end), next = from < IBV_QPS_RTS ? from + 1 : from == IBV_QPS_ERR ? IBV_QPS_RESET : IBV_QPS_RTS;
    enum ibv_qp_state to = chance(from == IBV_QPS_RTS ? 30 : 80) ? next : below(IBV_QPS_ERR + 1);
    struct ibv_qp_attr wanted = usual_attributes(end, to);
    int mask = to == from + 1 || from == IBV_QPS_RESET ? required_for(to) : 0;
    printf("modify to=%s", state_name(to));
    if (to == IBV_QPS_SQD && from == IBV_QPS_RTS && chance(50)) {
        printf(" notify");
        wanted.en_sqd_async_notify = 1;
        mask |= IBV_QP_EN_SQD_ASYNC_NOTIFY;
    } else if (mask && chance(15)) {
        int attribute = some_attribute_of(mask);
        printf(" without=%s", attribute_name(attribute));
        mask &= ~attribute;
    } else if (mask & ~unbounded && chance(30)) {
        spoil(&wanted, some_attribute_of(mask & ~unbounded));
    } else if (chance(25)) {
        int attribute = some_attribute();
        printf(" with=%s", attribute_name(attribute));
        mask |= attribute;
    }
    int error = ibv_modify_qp(end->qp, &wanted, IBV_QP_STATE | mask);
    if (!error && to == IBV_QPS_RESET)
        forget_requests(end);
    return error;
}

static int reconnect_step(struct end *end) {
    printf("reconnect");
    for (struct end *each = ends; each < ends + 2; each++) {
        CHECK(!ibv_modify_qp(each->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE));
        forget_requests(each);
    }
    bring_up(end, IBV_QPS_RTS);
    bring_up(peer_of(end), IBV_QPS_RTS);
    return 0;
}

static int restrict_step(struct end *end) {
    int access = ONE_OF(int, 0, IBV_ACCESS_REMOTE_READ, IBV_ACCESS_REMOTE_WRITE, REMOTE_ACCESS);
    printf("restrict access=%#x", access);
    return ibv_modify_qp(end->qp, &(struct ibv_qp_attr){.qp_access_flags = access}, IBV_QP_ACCESS_FLAGS);
}

static int query_step(struct end *end) {
    struct ibv_qp_attr now;
    struct ibv_qp_init_attr made;
    int error = ibv_query_qp(end->qp, &now, IBV_QP_STATE | required_for(IBV_QPS_INIT) | required_for(IBV_QPS_RTR) | required_for(IBV_QPS_RTS), &made);
    printf("query\tattributes=");
    if (now.qp_state != IBV_QPS_RTS)
        return error;
    printf("port %d, pkey %d", now.port_num, now.pkey_index);
    if (transport == IBV_QPT_UD)
        printf(", qkey %x", now.qkey);
    else
        printf(", access %x, mtu %d, peer %d, gid %d", now.qp_access_flags, now.path_mtu,
               now.dest_qp_num == peer_of(end)->qp->qp_num, now.ah_attr.grh.sgid_index);
    if (transport == IBV_QPT_RC)
        printf(", timeout %d, retries %d and %d, timer %d, depths %d and %d", now.timeout, now.retry_cnt,
               now.rnr_retry, now.min_rnr_timer, now.max_rd_atomic, now.max_dest_rd_atomic);
    return error;
}

static int arm_step(struct end *end) {
    if (end->shared && chance(60)) {
        bool is_too_high = chance(20);
        printf("arm-limit%s", is_too_high ? " too-high" : "");
        return ibv_modify_srq(end->shared, &(struct ibv_srq_attr){.srq_limit = is_too_high ? 1000 : 1}, IBV_SRQ_LIMIT);
    }
    bool is_receive = chance(70), only_solicited = chance(50);
    printf("arm %s%s", is_receive ? "received" : "sent", only_solicited ? " solicited" : "");
    return ibv_req_notify_cq(is_receive ? end->received : end->sent, only_solicited);
}

/* The errno of a call that makes an object, which is then destroyed. */
#define MADE(call, destroy)                  \
    ({                                       \
        __auto_type made = (call);           \
        int error = made ? 0 : errno;        \
        CHECK(made ? !destroy(made) : error); \
        error;                               \
    })

static int make_queue_pair(struct end *end) {
    struct ibv_qp_init_attr options = usual_queue_pair(end);
    const char *kind = ONE_OF(const char *, "empty", "sends", "receives", "send-pieces", "receive-pieces", "inline", "type");
    printf("create-qp %s", kind);
    if (is(kind, "empty"))
        options.cap = (struct ibv_qp_cap){0};
    options.cap.max_send_wr += is(kind, "sends") * device.max_qp_wr;
    options.cap.max_recv_wr += is(kind, "receives") * device.max_qp_wr;
    options.cap.max_send_sge += is(kind, "send-pieces") * device.max_sge;
    options.cap.max_recv_sge += is(kind, "receive-pieces") * device.max_sge;
    options.cap.max_inline_data += is(kind, "inline") << 20;
    options.qp_type += is(kind, "type") * 40;
    return MADE(ibv_create_qp(domain, &options), ibv_destroy_qp);
}

/* A queue takes as many requests as it was granted, and no more. */
static int overfill(struct end *end) {
    struct ibv_qp_init_attr options = usual_queue_pair(end);
    struct ibv_qp *qp = ibv_create_qp(domain, &options);
    struct ibv_qp_attr wanted = usual_attributes(end, IBV_QPS_INIT);
    CHECK(qp && !ibv_modify_qp(qp, &wanted, IBV_QP_STATE | required_for(IBV_QPS_INIT)));
    struct ibv_recv_wr request = {0}, *refused;
    int error, taken = 0;
    while (!(error = ibv_post_recv(qp, &request, &refused)) && ++taken < 1000) {}
    printf("overfill\tbeyond-granted=%d", taken - (int)options.cap.max_recv_wr);
    CHECK(!ibv_destroy_qp(qp));
    return error;
}

static int object_step(struct end *end) {
    switch (below(12)) {
    case 0: {
        int access = below(32);
        printf("register access=%#x", access);
        return MADE(ibv_reg_mr(domain, end->buffer + 3, 5000, access), ibv_dereg_mr);
    }
    case 1: {
        bool is_empty = chance(50);
        printf("register %s", is_empty ? "empty" : "unmapped");
        return MADE(ibv_reg_mr(domain, is_empty ? end->buffer : (void *)4096, !is_empty * 4096, ALL_ACCESS), ibv_dereg_mr);
    }
    case 2: {
        const char *kind = ONE_OF(const char *, "one", "empty", "too-large", "vector");
        printf("create-cq %s", kind);
        int size = is(kind, "too-large") ? device.max_cqe + 1 : !is(kind, "empty");
        return MADE(ibv_create_cq(context, size, NULL, NULL, is(kind, "vector") * context->num_comp_vectors), ibv_destroy_cq);
    }
    case 3: {
        const char *kind = ONE_OF(const char *, "larger", "empty", "too-large");
        printf("resize-cq %s", kind);
        return ibv_resize_cq(end->received, is(kind, "too-large") ? device.max_cqe + 1 : is(kind, "larger") * 500);
    }
    case 4: {
        const char *kind = ONE_OF(const char *, "one", "empty", "too-large", "pieces");
        printf("create-srq %s", kind);
        struct ibv_srq_init_attr sizes = {.attr = {
            .max_wr = is(kind, "too-large") ? device.max_srq_wr + 1 : !is(kind, "empty"),
            .max_sge = 1 + is(kind, "pieces") * device.max_srq_sge,
        }};
        return MADE(ibv_create_srq(domain, &sizes), ibv_destroy_srq);
    }
    case 5: {
        struct ibv_ah_attr path = route;
        printf("create-ah %s", spoil_route(&path));
        return MADE(ibv_create_ah(domain, &path), ibv_destroy_ah);
    }
    case 6: {
        const char *kind = end->shared ? "srq" : ONE_OF(const char *, "pd", "cq", "channel");
        printf("destroy-busy %s", kind);
        int error = is(kind, "srq") ? ibv_destroy_srq(end->shared) : is(kind, "pd") ? ibv_dealloc_pd(domain)
                    : is(kind, "cq") ? ibv_destroy_cq(end->sent) : ibv_destroy_comp_channel(channel);
        CHECK(error);
        return error;
    }
    case 7: {
        int port = ONE_OF(int, 0, PORT, 9);
        printf("query-port %d", port);
        return ibv_query_port(context, port, &(struct ibv_port_attr){0});
    }
    case 8: {
        int index = ONE_OF(int, GID_INDEX, 7, 5000);
        printf("query-gid %d", index);
        return ibv_query_gid_ex(context, PORT, index, &(struct ibv_gid_entry){0}, 0);
    }
    case 9:
        return overfill(end);
    default:
        return make_queue_pair(end);
    }
}
