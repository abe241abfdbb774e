/*
 * The steps of rdma-core's cmtime, but with one completion queue for all connections, and the
 * same over TCP. The packaged cmtime makes two completion channels for each connection, so that
 * ten thousand need more descriptors than a process may have.
 *
 *   connections serve | connections rdma COUNT ROUNDS | connections tcp COUNT
 *
 * The clients print the seconds that one connection took, from its first step to its last.
 */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <rdma/rdma_cma.h>

#define CHECK(call)        \
    do {                   \
        if (call) {        \
            perror(#call); \
            exit(1);       \
        }                  \
    } while (0)
#define EACH(call)                   \
    for (int i = 0; i < count; i++)  \
        CHECK(call)

static struct rdma_event_channel *channel;
static struct rdma_conn_param terms = {.responder_resources = 1, .initiator_depth = 1};

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static int create_queue_pair(struct rdma_cm_id *id)
{
    static struct ibv_cq *queue;
    if (!queue)
        queue = ibv_create_cq(id->verbs, 16, NULL, NULL, 0);
    struct ibv_qp_init_attr wanted = {
        .send_cq = queue, .recv_cq = queue, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    return !queue || rdma_create_qp(id, NULL, &wanted);
}

static int destroy(struct rdma_cm_id *id)
{
    rdma_destroy_qp(id);
    return rdma_destroy_id(id);
}

static struct rdma_cm_event next_event(void)
{
    struct rdma_cm_event *event, copy;
    do {
        CHECK(rdma_get_cm_event(channel, &event));
        copy = *event;
        rdma_ack_cm_event(event);
    } while (copy.event == RDMA_CM_EVENT_TIMEWAIT_EXIT);
    return copy;
}

static struct rdma_addrinfo *open_channel(int flags)
{
    struct rdma_addrinfo hints = {.ai_flags = flags, .ai_port_space = RDMA_PS_TCP}, *place;
    CHECK(!(channel = rdma_create_event_channel()));
    CHECK(rdma_getaddrinfo("host1", "7471", &hints, &place));
    return place;
}

static void serve(void)
{
    struct rdma_addrinfo *place = open_channel(RAI_PASSIVE);
    struct rdma_cm_id *listener;
    CHECK(rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP));
    CHECK(rdma_bind_addr(listener, place->ai_src_addr) || rdma_listen(listener, 0));
    for (;;) {
        struct rdma_cm_event event = next_event();
        if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST)
            CHECK(create_queue_pair(event.id) || rdma_accept(event.id, &terms));
        else if (event.event == RDMA_CM_EVENT_DISCONNECTED)
            CHECK(rdma_disconnect(event.id) || destroy(event.id));
    }
}

static double over_rdma(int count, int rounds)
{
    struct rdma_addrinfo *place = open_channel(0);
    struct rdma_cm_id **ids = calloc(count, sizeof *ids), *keeper;
    /* It opens the adapter before the clock starts, and keeps its protection domain. */
    CHECK(rdma_create_id(channel, &keeper, NULL, RDMA_PS_TCP));
    CHECK(rdma_resolve_addr(keeper, NULL, place->ai_dst_addr, 2000) || next_event().status);
    double start = now();
    for (int round = 0; round < rounds; round++) {
        EACH(rdma_create_id(channel, &ids[i], NULL, RDMA_PS_TCP));
        EACH(rdma_resolve_addr(ids[i], NULL, place->ai_dst_addr, 2000));
        EACH(next_event().event != RDMA_CM_EVENT_ADDR_RESOLVED);
        EACH(rdma_resolve_route(ids[i], 2000));
        EACH(next_event().event != RDMA_CM_EVENT_ROUTE_RESOLVED);
        EACH(create_queue_pair(ids[i]));
        EACH(rdma_connect(ids[i], &terms));
        EACH(next_event().event != RDMA_CM_EVENT_ESTABLISHED);
        EACH(rdma_disconnect(ids[i]));
        EACH(next_event().event != RDMA_CM_EVENT_DISCONNECTED);
        EACH(destroy(ids[i]));
    }
    return (now() - start) / count / rounds;
}

static double over_tcp(int count)
{
    struct sockaddr_in place = {AF_INET, htons(7471), {htonl(INADDR_LOOPBACK)}, {0}};
    int listener = socket(AF_INET, SOCK_STREAM, 0), status;
    CHECK(bind(listener, (struct sockaddr *)&place, sizeof place) || listen(listener, 4096));
    double start = now();
    if (fork() == 0) {
        EACH(close(accept(listener, NULL, NULL)));
        _exit(0);
    }
    for (int i = 0; i < count; i++) {
        int end = socket(AF_INET, SOCK_STREAM, 0);
        char byte;
        /* Like a disconnect, a close is over when the peer has closed too. */
        CHECK(connect(end, (struct sockaddr *)&place, sizeof place) || read(end, &byte, 1));
        close(end);
    }
    CHECK(wait(&status) < 0 || status);
    return (now() - start) / count;
}

int main(int count, char **words)
{
    if (count == 2 && !strcmp(words[1], "serve"))
        serve();
    else if (count == 4 && !strcmp(words[1], "rdma"))
        printf("%.9f\n", over_rdma(atoi(words[2]), atoi(words[3])));
    else if (count == 3 && !strcmp(words[1], "tcp"))
        printf("%.9f\n", over_tcp(atoi(words[2])));
    else
        return 2;
    return 0;
}
