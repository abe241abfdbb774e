/* Bad commands to the rdma_cm device, and the ways to wait on a channel. */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#include <rdma/rdma_user_cm.h>

#define CHECK(condition)                                                       \
    do {                                                                       \
        if (!(condition)) {                                                    \
            printf("line %d: %s (errno %d)\n", __LINE__, #condition, errno);   \
            exit(1);                                                           \
        }                                                                      \
    } while (0)

enum { ADDRESS_RESOLVED = 0, ROUTE_RESOLVED = 2 };

static int channel;

/* Returns the errno, or 0. */
static int send_command(uint32_t command, const void *body, uint16_t size, uint16_t room)
{
    char bytes[1024] = {0};
    struct rdma_ucm_cmd_hdr header = {.cmd = command, .in = size, .out = room};
    memcpy(bytes, &header, sizeof header);
    memcpy(bytes + sizeof header, body, size);
    return write(channel, bytes, sizeof header + size) < 0 ? errno : 0;
}

#define SEND(command, body, room) \
    send_command(RDMA_USER_CM_CMD_##command, &(body), sizeof(body), room)

static uint32_t create_id(void)
{
    uint32_t id;
    struct rdma_ucm_create_id create = {.uid = 7, .response = (uintptr_t)&id, .ps = RDMA_PS_TCP};
    CHECK(SEND(CREATE_ID, create, sizeof id) == 0);
    return id;
}

static int get_event(struct rdma_ucm_event_resp *event)
{
    struct rdma_ucm_get_event get = {.response = (uintptr_t)event};
    return SEND(GET_EVENT, get, sizeof *event);
}

static void resolve_localhost(uint32_t id)
{
    struct sockaddr_in localhost = {AF_INET, htons(9), {htonl(INADDR_LOOPBACK)}, {0}};
    struct rdma_ucm_resolve_ip resolve = {.id = id};
    memcpy(&resolve.dst_addr, &localhost, sizeof localhost);
    CHECK(SEND(RESOLVE_IP, resolve, 0) == 0);
}

static void bad_commands(void)
{
    uint32_t id = create_id(), unused;
    CHECK(write(channel, "four", 4) < 0 && errno == EINVAL);
    struct rdma_ucm_cmd_hdr overlong = {.cmd = RDMA_USER_CM_CMD_LISTEN, .in = 100};
    CHECK(write(channel, &overlong, sizeof overlong) < 0 && errno == EINVAL);
    CHECK(send_command(1000, "", 0, 0) == EINVAL);
    CHECK(SEND(GET_OPTION, id, 0) == ENOSYS);
    CHECK(SEND(CONNECT, id, 0) == EINVAL);

    struct rdma_ucm_create_id create = {.response = (uintptr_t)&unused, .ps = RDMA_PS_TCP};
    CHECK(SEND(CREATE_ID, create, 2) == ENOSPC);
    create.ps = 0x999;
    CHECK(SEND(CREATE_ID, create, 4) == EINVAL);
    create = (struct rdma_ucm_create_id){.ps = RDMA_PS_TCP};
    CHECK(SEND(CREATE_ID, create, 4) == EFAULT);

    struct rdma_ucm_listen listen = {.id = id + 1000};
    CHECK(SEND(LISTEN, listen, 0) == ENOENT);
    struct rdma_ucm_bind bind = {.id = id, .addr_size = 5, .addr = {.ss_family = AF_INET}};
    CHECK(SEND(BIND, bind, 0) == EINVAL);
    struct rdma_ucm_connect connect = {.id = id, .conn_param = {.valid = 1}};
    CHECK(SEND(CONNECT, connect, 0) == EINVAL);
    struct rdma_ucm_set_option option = {(uintptr_t)&unused, id, 0, RDMA_OPTION_ID_TOS, 4};
    CHECK(SEND(SET_OPTION, option, 0) == EINVAL);
    option.optname = 99;
    CHECK(SEND(SET_OPTION, option, 0) == ENOSYS);
}

static void older_commands(void)
{
    struct rdma_ucm_event_resp event;
    struct rdma_ucm_query_route_resp route;
    uint32_t id = create_id(), reported;
    struct rdma_ucm_bind_ip bind = {.id = id, .addr = {.sin6_family = AF_INET}};
    CHECK(SEND(BIND_IP, bind, 0) == 0);
    resolve_localhost(id);
    CHECK(get_event(&event) == 0 && event.event == ADDRESS_RESOLVED && event.uid == 7);
    struct rdma_ucm_resolve_route resolve = {.id = id, .timeout_ms = 60000};
    CHECK(SEND(RESOLVE_ROUTE, resolve, 0) == 0);
    CHECK(get_event(&event) == 0 && event.event == ROUTE_RESOLVED && event.id == id);

    struct rdma_ucm_query query = {.response = (uintptr_t)&route, .id = id};
    CHECK(SEND(QUERY_ROUTE, query, sizeof route) == 0);
    CHECK(route.num_paths == 1 && route.port_num == 1 && route.node_guid != 0);
    CHECK(route.ib_route[0].dlid != 0 && route.ib_route[0].dlid == route.ib_route[0].slid);
    CHECK(route.src_addr.sin6_port != 0 && route.dst_addr.sin6_port == htons(9));
    struct rdma_ucm_destroy_id destroy = {.response = (uintptr_t)&reported, .id = id};
    CHECK(SEND(DESTROY_ID, destroy, sizeof reported) == 0 && reported == 2);
}

static void ignore(int signal) { (void)signal; }

static void *wait_for_event(void *event) { return (void *)(intptr_t)get_event(event); }

static void ways_to_wait(void)
{
    struct rdma_ucm_event_resp event;
    struct pollfd watched = {.fd = channel, .events = POLLIN};
    CHECK(fcntl(channel, F_SETFL, O_NONBLOCK) == 0);
    CHECK(poll(&watched, 1, 0) == 0 && get_event(&event) == EAGAIN);
    resolve_localhost(create_id());
    CHECK(poll(&watched, 1, 0) == 1 && get_event(&event) == 0 && poll(&watched, 1, 0) == 0);

    CHECK(fcntl(channel, F_SETFL, 0) == 0);
    CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL) == 0);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 5000}, {0, 5000}}, NULL) == 0);
    CHECK(get_event(&event) == EINTR);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 0}}, NULL) == 0);

    pthread_t waiter;
    void *outcome;
    CHECK(pthread_create(&waiter, NULL, wait_for_event, &event) == 0);
    uint32_t id = create_id();
    resolve_localhost(id);
    CHECK(pthread_join(waiter, &outcome) == 0 && outcome == NULL && event.id == id);
}

int main(void)
{
    channel = open("/dev/infiniband/rdma_cm", O_RDWR);
    CHECK(channel >= 0);
    bad_commands();
    older_commands();
    ways_to_wait();
    puts("all as in Linux");
    return 0;
}
