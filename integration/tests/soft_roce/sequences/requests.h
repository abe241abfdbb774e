/* Steps that post work requests. Each prints what it does, and returns an errno. */

enum { MOST_PIECES = 64 };

static uint32_t some_length(void) {
    if (transport == IBV_QPT_UD)
        return ONE_OF(uint32_t, 0, 1, 8, 100, 1023, 4096);
    return ONE_OF(uint32_t, 0, 1, 8, 64, 65, 100, 1023, 1024, 1025, 2048, 5000);
}

static bool has(const char *flaw, const char *side, const char *kind) {
    return !strncmp(flaw, side, strlen(side)) && is(flaw + strlen(side), kind);
}

/* The key for `side` ("lkey-" or "rkey-") of a request that has `flaw`. */
static uint32_t key_for(struct end *end, const char *side, const char *flaw) {
    if (has(flaw, side, "stale"))
        return end->stale_key;
    struct ibv_mr *region = has(flaw, side, "foreign") ? end->foreign : has(flaw, side, "closed") ? end->closed : end->open;
    return is(side, "lkey-") ? region->lkey : region->rkey;
}

/* Cuts `length` bytes at `start` into `count` pieces with gaps between them. The last has the flaw. */
static void scatter(struct ibv_sge *pieces, int count, struct end *end, size_t start, uint32_t length,
                    const char *flaw) {
    for (int i = 0; i < count; i++) {
        uint32_t share = length / (count - i);
        pieces[i] = (struct ibv_sge){(uintptr_t)end->buffer + start, share, end->open->lkey};
        start += share + 8;
        length -= share;
    }
    pieces[count - 1].lkey = key_for(end, "lkey-", flaw);
    if (is(flaw, "lkey-range"))
        pieces[count - 1].addr = (uintptr_t)end->buffer + BUFFER_BYTES + 1 - pieces[count - 1].length;
}

static int post_receive(struct end *end, uint32_t length, const char *flaw) {
    struct ibv_sge pieces[MOST_PIECES] = {{(uintptr_t)end->buffer, HEADER_BYTES, end->open->lkey}};
    int first = transport == IBV_QPT_UD, count = length < 8 ? 1 : 1 + below(PIECES - 1);
    if (is(flaw, "too-many-pieces"))
        count = MOST_PIECES - first;
    scatter(pieces + first, count, end, RECEIVE_AREA, length, flaw);
    struct ibv_recv_wr request = {.wr_id = ++last_id, .sg_list = pieces, .num_sge = first + count}, *refused;
    int error = end->shared ? ibv_post_srq_recv(end->shared, &request, &refused)
                            : ibv_post_recv(end->qp, &request, &refused);
    end->receives += !error;
    return error;
}

static int receive_step(struct end *end) {
    const char *flaw = chance(15) ? "too-many-pieces" : "none";
    printf("receive flaw=%s", flaw);
    return post_receive(end, AREA_BYTES - 1024, flaw);
}

static int post(struct end *end, struct ibv_send_wr *list) {
    struct ibv_send_wr *refused = NULL;
    for (struct ibv_send_wr *request = list; request; request = request->next)
        request->wr_id = ++last_id;
    int error = ibv_post_send(end->qp, list, &refused);
    end->has_posted_early |= state_of(end) < IBV_QPS_RTS;
    /* Soft-RoCE does not always say which. */
    if (error && !refused)
        refused = list;
    for (struct ibv_send_wr *request = list; request != refused; request = request->next)
        if (request->send_flags & IBV_SEND_SIGNALED)
            end->awaited = request->wr_id;
    return error;
}

static void aim(struct ibv_send_wr *request, struct end *peer, uint32_t length, const char *flaw) {
    uint64_t target = (uintptr_t)peer->buffer + (is(flaw, "rkey-range") ? BUFFER_BYTES + 8 - length : PEER_AREA);
    uint32_t key = has(flaw, "rkey-", "window") ? peer->window_key : key_for(peer, "rkey-", flaw);
    if (transport == IBV_QPT_UD) {
        request->wr.ud.ah = address;
        request->wr.ud.remote_qpn = is(flaw, "no-such-queue-pair") ? 0xabcdef : peer->qp->qp_num;
        request->wr.ud.remote_qkey = is(flaw, "qkey-wrong") ? 7 : is(flaw, "qkey-own") ? 1u << 31 : QUEUE_KEY;
    } else if (request->opcode == IBV_WR_ATOMIC_CMP_AND_SWP || request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
        request->wr.atomic.remote_addr = target + (is(flaw, "unaligned") ? 4 : 0);
        request->wr.atomic.rkey = key;
        request->wr.atomic.swap = 0x0102030405060708;
        memcpy(&request->wr.atomic.compare_add, peer->buffer + PEER_AREA + 8 * below(2), 8);
    } else {
        request->wr.rdma.remote_addr = target;
        request->wr.rdma.rkey = key;
    }
}

static const struct operation {
    const char *name;
    enum ibv_wr_opcode opcode;
    bool needs_receive, has_target, fetches;
} operations[] = {
    {"send", IBV_WR_SEND, .needs_receive = true},
    {"send-immediate", IBV_WR_SEND_WITH_IMM, .needs_receive = true},
    {"write", IBV_WR_RDMA_WRITE, .has_target = true},
    {"write-immediate", IBV_WR_RDMA_WRITE_WITH_IMM, .needs_receive = true, .has_target = true},
    {"read", IBV_WR_RDMA_READ, .has_target = true, .fetches = true},
    {"compare-swap", IBV_WR_ATOMIC_CMP_AND_SWP, .has_target = true, .fetches = true},
    {"fetch-add", IBV_WR_ATOMIC_FETCH_AND_ADD, .has_target = true, .fetches = true},
};

static const char *some_flaw(const struct operation *operation, bool is_atomic, struct end *peer) {
    if (chance(70))
        return operation->has_target && peer->is_window_bound ? "rkey-window" : "none";
    if (chance(35))
        return ONE_OF(const char *, "lkey-stale", "lkey-foreign", "lkey-closed", "lkey-range", "too-many-pieces",
                      "inline-too-long");
    if (transport == IBV_QPT_UD && chance(50))
        return ONE_OF(const char *, "qkey-wrong", "qkey-own", "no-such-queue-pair", "above-mtu");
    if (is_atomic && chance(30))
        return ONE_OF(const char *, "unaligned", "short-result");
    if (operation->has_target && !(operation->needs_receive && chance(20)))
        return ONE_OF(const char *, "rkey-stale", "rkey-foreign", "rkey-closed", "rkey-range", "rkey-window");
    if (peer->receives)
        return "none";
    return operation->has_target ? "no-receive"
                                 : ONE_OF(const char *, "no-receive", "receive-short", "receive-lkey-stale",
                                          "receive-lkey-closed", "receive-lkey-foreign", "receive-lkey-range");
}

/* Gives the peer the receive that a request with `flaw` is to meet. */
static void prepare_peer(struct end *peer, uint32_t length, const char *flaw) {
    if (peer->receives || is(flaw, "no-receive") || state_of(peer) == IBV_QPS_RESET || state_of(peer) == IBV_QPS_ERR)
        return;
    const char *own_flaw = strncmp(flaw, "receive-", 8) ? "none" : flaw + 8;
    CHECK(!post_receive(peer, is(own_flaw, "short") ? length - 1 : is(own_flaw, "none") ? 6000 : length, own_flaw));
}

static int request_step(struct end *end) {
    unsigned supported = transport == IBV_QPT_RC ? COUNT(operations) : transport == IBV_QPT_UC ? 4 : 2;
    const struct operation *operation = &operations[below(chance(4) ? COUNT(operations) : supported)];
    bool is_atomic = operation->fetches && operation->opcode != IBV_WR_RDMA_READ;
    struct end *peer = peer_of(end);
    const char *flaw = operation >= operations + supported ? "unsupported" : some_flaw(operation, is_atomic, peer);
    uint32_t length = is_atomic ? 8 : some_length();
    if (is(flaw, "short-result"))
        length = 4;
    else if (is(flaw, "above-mtu") || (is(flaw, "inline-too-long") && !is_atomic))
        length = 4097;
    else if (length < 8 && (strstr(flaw, "receive-") || strstr(flaw, "-range")))
        length = 8;

    struct ibv_sge pieces[MOST_PIECES];
    int count = is(flaw, "too-many-pieces") ? MOST_PIECES : is_atomic || length < 8 ? 1 : 1 + below(PIECES);
    scatter(pieces, count, end, OWN_AREA + 64, length, flaw);
    bool is_inline = !operation->fetches && (is(flaw, "inline-too-long") || (is(flaw, "none") && length <= INLINE_BYTES && chance(30)));
    bool is_solicited = operation->needs_receive && chance(30), is_fenced = transport == IBV_QPT_RC && chance(10);
    struct ibv_send_wr request = {
        .sg_list = pieces, .num_sge = length || count > 1 ? count : 0, .opcode = operation->opcode, .imm_data = below(1 << 30),
        .send_flags = IBV_SEND_SIGNALED | is_inline * IBV_SEND_INLINE | is_solicited * IBV_SEND_SOLICITED | is_fenced * IBV_SEND_FENCE,
    };
    aim(&request, peer, length, flaw);

    /* Plain writes around it show what an error does to its neighbours. */
    struct ibv_sge word = {(uintptr_t)end->buffer + RECEIVE_AREA - 8, 8, end->open->lkey};
    struct ibv_send_wr after = {
        .sg_list = &word, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED,
        .wr.rdma = {(uintptr_t)peer->buffer + PEER_AREA - 8, peer->open->rkey},
    }, before = after;
    before.send_flags = 0;
    before.wr.rdma.remote_addr -= 8;
    before.next = &request;
    bool is_in_list = transport == IBV_QPT_RC && !is(flaw, "too-many-pieces") && !is(flaw, "inline-too-long") && chance(20);
    request.next = is_in_list ? &after : NULL;

    printf("%s flaw=%s bytes=%u pieces=%d%s%s%s%s", operation->name, flaw, length, request.num_sge,
           is_inline ? " inline" : "", is_solicited ? " solicited" : "", is_fenced ? " fenced" : "",
           is_in_list ? " in-list" : "");
    if (operation->needs_receive)
        prepare_peer(peer, length, flaw);
    return post(end, is_in_list ? &before : &request);
}

static int window_step(struct end *end) {
    struct end *peer = peer_of(end);
    struct ibv_send_wr request = {.send_flags = IBV_SEND_SIGNALED};
    if (peer->is_window_bound && transport == IBV_QPT_RC && chance(50)) {
        printf("send-invalidate");
        prepare_peer(peer, 0, "none");
        request.opcode = IBV_WR_SEND_WITH_INV;
        request.invalidate_rkey = peer->window_key;
        peer->is_window_bound = false;
    } else if (end->is_window_bound && chance(70)) {
        const char *flaw = chance(15) ? "stale" : "none";
        end->is_window_bound = is(flaw, "stale");
        printf("invalidate flaw=%s", flaw);
        request.opcode = IBV_WR_LOCAL_INV;
        request.invalidate_rkey = is(flaw, "stale") ? end->stale_key : end->window_key;
    } else {
        const char *flaw = end->is_window_bound ? "bound" : chance(80) ? "none" : ONE_OF(const char *, "closed", "range");
        int access = ONE_OF(int, REMOTE_ACCESS, REMOTE_ACCESS, IBV_ACCESS_REMOTE_READ, IBV_ACCESS_REMOTE_WRITE);
        printf("bind flaw=%s access=%#x", flaw, access);
        request.opcode = IBV_WR_BIND_MW;
        request.bind_mw.mw = end->window;
        request.bind_mw.rkey = ibv_inc_rkey(end->window_key);
        request.bind_mw.bind_info = (struct ibv_mw_bind_info){
            is(flaw, "closed") ? end->closed : end->open, (uintptr_t)end->buffer + PEER_AREA,
            AREA_BYTES + is(flaw, "range"), access,
        };
        if (is(flaw, "none"))
            end->window_key = request.bind_mw.rkey;
    }
    return post(end, &request);
}
