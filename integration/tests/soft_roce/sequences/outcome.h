/* What a step has led to, as fields that hold nothing of an adapter's own choosing. */
#include <stdarg.h>

enum { LONGEST_WAIT_MILLISECONDS = 1000, FIELD_BYTES = 4096 };

/* For how long nothing must happen before a step counts as over. */
static unsigned quiet_milliseconds;

struct observations {
    char sent[FIELD_BYTES], received[FIELD_BYTES];
    unsigned events, notifications[2];
};

__attribute__((format(printf, 2, 3))) static void append(char *field, const char *format, ...) {
    va_list values;
    va_start(values, format);
    size_t used = strlen(field);
    vsnprintf(field + used, FIELD_BYTES - used, format, values);
    va_end(values);
}

static double milliseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

static const char *status_name(enum ibv_wc_status status) {
    static const char *names[] = {
        "SUCCESS", "LOC_LEN", "LOC_QP_OP", "LOC_EEC_OP", "LOC_PROT", "FLUSH", "MW_BIND", "BAD_RESP",
        "LOC_ACCESS", "REM_INV_REQ", "REM_ACCESS", "REM_OP", "RETRY_EXC", "RNR_RETRY_EXC",
    };
    return status < COUNT(names) ? names[status] : ibv_wc_status_str(status);
}

/* Only the fields that ibv_poll_cq(3) makes valid. */
static void note_completion(char *field, struct end *end, const struct ibv_wc *done) {
    CHECK(done->qp_num == end->qp->qp_num);
    append(field, "%s%lu:%s", *field ? " " : "", done->wr_id, status_name(done->status));
    if (done->status != IBV_WC_SUCCESS)
        return;
    append(field, ",opcode=%d", done->opcode);
    if (done->opcode & IBV_WC_RECV || done->opcode == IBV_WC_RDMA_READ)
        append(field, ",bytes=%u", done->byte_len);
    if (!(done->opcode & IBV_WC_RECV))
        return;
    if (done->wc_flags & IBV_WC_WITH_IMM)
        append(field, ",immediate=%x", done->imm_data);
    if (done->wc_flags & IBV_WC_WITH_INV)
        append(field, ",invalidated=%d", done->invalidated_rkey == end->window_key);
    if (transport == IBV_QPT_UD) {
        const unsigned char *ip = end->buffer + HEADER_BYTES - 20;
        append(field, ",grh=%d,from-peer=%d,ip=%02x/%d/%d", !!(done->wc_flags & IBV_WC_GRH),
               done->src_qp == peer_of(end)->qp->qp_num, ip[0], ip[2] << 8 | ip[3], ip[9]);
    }
}

/* Tells whether anything has happened. */
static bool look(struct observations seen[2]) {
    unsigned count = 0;
    struct ibv_wc done;
    for (struct end *end = ends; end < ends + 2; end++) {
        for (; ibv_poll_cq(end->sent, 1, &done) > 0; count++) {
            note_completion(seen[end - ends].sent, end, &done);
            end->awaited *= done.wr_id != end->awaited;
            if (done.status == IBV_WC_SUCCESS && done.opcode == IBV_WC_BIND_MW) {
                end->is_window_bound = true;
                end->window->rkey = end->window_key;
            }
        }
        for (; ibv_poll_cq(end->received, 1, &done) > 0; count++) {
            note_completion(seen[end - ends].received, end, &done);
            end->receives--;
        }
    }
    for (struct ibv_async_event event; !ibv_get_async_event(context, &event); count++) {
        bool is_shared = event.event_type == IBV_EVENT_SRQ_LIMIT_REACHED || event.event_type == IBV_EVENT_SRQ_ERR;
        seen[is_shared || event.element.qp == ends[1].qp].events |= 1 << event.event_type;
        ibv_ack_async_event(&event);
    }
    struct ibv_cq *queue;
    for (struct end *end; !ibv_get_cq_event(channel, &queue, (void **)&end); count++) {
        seen[end - ends].notifications[queue == end->received]++;
        ibv_ack_cq_events(queue, 1);
    }
    return count > 0;
}

static bool is_owed_a_completion(struct end *end) {
    enum ibv_qp_state state = state_of(end);
    return (end->awaited && state != IBV_QPS_SQD) || (state == IBV_QPS_ERR && end->receives && !end->shared);
}

static void settle(struct observations seen[2]) {
    double start = milliseconds(), last_news = start;
    for (;; usleep(200)) {
        double now = milliseconds();
        bool is_owed = is_owed_a_completion(&ends[0]) || is_owed_a_completion(&ends[1]);
        if (look(seen))
            last_news = milliseconds();
        else if (now - last_news > quiet_milliseconds + (is_owed ? LONGEST_WAIT_MILLISECONDS : 0))
            break;
    }
    /* What has not come by now is not waited for again. */
    for (struct end *end = ends; end < ends + 2; end++) {
        end->awaited *= state_of(end) == IBV_QPS_SQD;
        end->receives *= state_of(end) != IBV_QPS_ERR || end->shared;
    }
}

static unsigned char pattern(const struct end *end, size_t at) { return (at * 7 + (at >> 8)) ^ end->name; }

static void fill_buffers(void) {
    for (struct end *end = ends; end < ends + 2; end++)
        for (size_t at = 0; at < BUFFER_BYTES; at++)
            end->buffer[at] = pattern(end, at);
}

static void print_memory(const char *side, const struct end *end) {
    uint32_t digest = 0, changed = 0;
    for (size_t at = HEADER_BYTES; at < BUFFER_BYTES; at++) {
        digest = (digest ^ end->buffer[at]) * 0x01000193;
        changed += end->buffer[at] != pattern(end, at);
    }
    printf(changed ? "\t%smemory=%u changed, digest %x" : "\t%smemory=", side, changed, digest);
}

static void print_events(const char *side, unsigned events) {
    static const char *names[] = {
        [IBV_EVENT_QP_FATAL] = "QP_FATAL", [IBV_EVENT_QP_REQ_ERR] = "QP_REQ_ERR",
        [IBV_EVENT_QP_ACCESS_ERR] = "QP_ACCESS_ERR", [IBV_EVENT_COMM_EST] = "COMM_EST",
        [IBV_EVENT_SQ_DRAINED] = "SQ_DRAINED", [IBV_EVENT_SRQ_LIMIT_REACHED] = "SRQ_LIMIT_REACHED",
        [IBV_EVENT_QP_LAST_WQE_REACHED] = "QP_LAST_WQE_REACHED", [31] = NULL,
    };
    printf("\t%sevents=", side);
    for (int type = 0; type < 32; type++)
        if (events >> type & 1)
            printf("%s%s", names[type] ?: ibv_event_type_str(type), events >> type > 1 ? " " : "");
}

/* `error` is the errno of the call that `actor` has made. */
static void print_outcome(struct end *actor, int error) {
    struct observations seen[2] = {0};
    settle(seen);
    printf("\tresult=%s", error ? strerrorname_np(abs(error)) : "ok");
    for (int is_peer = 0; is_peer < 2; is_peer++) {
        struct end *end = is_peer ? peer_of(actor) : actor;
        const struct observations *of_end = &seen[end - ends];
        const char *side = is_peer ? "peer-" : "";
        printf("\t%sstate=%s", side, state_name(state_of(end)));
        printf("\t%ssent=%s\t%sreceived=%s", side, of_end->sent, side, of_end->received);
        printf("\t%snotified=%u,%u", side, of_end->notifications[0], of_end->notifications[1]);
        print_events(side, of_end->events);
        print_memory(side, end);
    }
    putchar('\n');
}
