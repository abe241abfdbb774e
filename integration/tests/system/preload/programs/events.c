/* The completion channel and the event file behave as the kernel's do. */
#include "common.h"
#include <poll.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/syscall.h>

static struct ibv_context *context;
static struct ibv_comp_channel *channel;
static struct end sender, receiver;

/* One of the two files: how to make an event, and how to take it. */
struct source {
    int descriptor;
    void (*cause)(void);
    int (*take)(void);
};

static void cause_completion(void) {
    CHECK(!ibv_req_notify_cq(receiver.cq, 0));
    transfer(&sender, &receiver, 'e', 10);
}

static int take_completion_event(void) {
    struct ibv_cq *cq;
    void *user_data;
    if (ibv_get_cq_event(channel, &cq, &user_data)) return errno;
    CHECK(cq == receiver.cq && user_data == &receiver);
    ibv_ack_cq_events(cq, 1);
    return 0;
}

static void cause_drain(void) {
    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr unused;
    do CHECK(!ibv_query_qp(receiver.qp, &attr, IBV_QP_STATE, &unused));
    while (attr.sq_draining);
    attr = (struct ibv_qp_attr){.qp_state = IBV_QPS_RTS, .en_sqd_async_notify = 1};
    CHECK(!ibv_modify_qp(receiver.qp, &attr, IBV_QP_STATE));
    attr.qp_state = IBV_QPS_SQD;
    CHECK(!ibv_modify_qp(receiver.qp, &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
}

static int take_drained_event(void) {
    struct ibv_async_event event;
    for (;;) {
        if (ibv_get_async_event(context, &event)) return errno;
        ibv_ack_async_event(&event);
        if (event.event_type == IBV_EVENT_SQ_DRAINED) break;
    }
    CHECK(event.element.qp == receiver.qp);
    return 0;
}

static void set_blocking(int descriptor, int blocks) {
    CHECK(!fcntl(descriptor, F_SETFL, blocks ? 0 : O_NONBLOCK));
}

static void check_epoll(struct source *source) {
    int set = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};
    set_blocking(source->descriptor, 0);
    CHECK(source->take() == EAGAIN);
    CHECK(!epoll_ctl(set, EPOLL_CTL_ADD, source->descriptor, &event));
    for (int round = 0; round < 3; round++) {
        source->cause();
        int error;
        do CHECK(epoll_wait(set, &event, 1, -1) == 1);
        while ((error = source->take()) == EAGAIN);
        CHECK(!error && source->take() == EAGAIN);
    }
    set_blocking(source->descriptor, 1);
    close(set);
}

static atomic_int signals, waiter_id, has_returned;

static void count_signal(int number) { signals++; }

static void *wait_for_event(void *source) {
    waiter_id = gettid();
    long error = ((struct source *)source)->take();
    has_returned = 1;
    return (void *)error;
}

static int is_asleep(int thread) {
    char path[64], text[512] = "";
    sprintf(path, "/proc/self/task/%d/stat", thread);
    FILE *file = fopen(path, "r");
    /* With the `/proc` of another PID namespace there is no telling. */
    if (!file) return 1;
    CHECK(fgets(text, sizeof text, file) && !fclose(file));
    return strstr(text, ") S ") != NULL;
}

static pthread_t start_waiter(struct source *source, int signal_flags) {
    pthread_t waiter;
    signals = waiter_id = has_returned = 0;
    CHECK(!sigaction(SIGUSR1, &(struct sigaction){.sa_handler = count_signal, .sa_flags = signal_flags}, NULL));
    CHECK(!pthread_create(&waiter, NULL, wait_for_event, source));
    while (!waiter_id || !is_asleep(waiter_id)) usleep(1000);
    return waiter;
}

static void *result_of(pthread_t waiter) {
    void *result;
    CHECK(!pthread_join(waiter, &result));
    return result;
}

static void check_blocked_reads(struct source *source) {
    pthread_t waiter = start_waiter(source, 0);
    for (; !has_returned; usleep(1000)) pthread_kill(waiter, SIGUSR1);
    CHECK(result_of(waiter) == (void *)EINTR);

    waiter = start_waiter(source, SA_RESTART);
    for (; signals < 3 && !has_returned; usleep(1000)) pthread_kill(waiter, SIGUSR1);
    source->cause();
    CHECK(result_of(waiter) == NULL);

    waiter = start_waiter(source, 0);
    CHECK(!pthread_cancel(waiter) && result_of(waiter) == PTHREAD_CANCELED);
    source->cause();
    CHECK(!source->take());
}

/* A duplicate keeps the channel alive, and the old number goes back to the program. */
static void check_duplicate(void) {
    int original = channel->fd, ends[2];
    channel->fd = fcntl(original, F_DUPFD_CLOEXEC, 100);
    CHECK(!pipe(ends) && dup2(ends[0], original) == original);
    char byte;
    CHECK(write(ends[1], "x", 1) == 1 && read(original, &byte, 1) == 1 && byte == 'x');
    cause_completion();
    CHECK(!take_completion_event());
}

static void await_readable(int descriptor) {
    CHECK(poll(&(struct pollfd){descriptor, POLLIN}, 1, -1) == 1);
}

/* Events that were never read are not waited for, and never delivered. */
static void check_destroy_with_unread_events(void) {
    cause_completion();
    await_readable(channel->fd);
    cause_drain();
    await_readable(context->async_fd);
    free_end(&receiver);
    set_blocking(channel->fd, 0);
    set_blocking(context->async_fd, 0);
    CHECK(take_completion_event() == EAGAIN && take_drained_event() == EAGAIN);
}

int main(void) {
    context = open_adapter();
    CHECK(channel = ibv_create_comp_channel(context));
    sender = make_end(context, NULL);
    receiver = make_end(context, ibv_create_cq(context, 64, &receiver, channel, 0));
    join(&sender, &receiver);
    struct source sources[] = {
        {channel->fd, cause_completion, take_completion_event},
        {context->async_fd, cause_drain, take_drained_event},
    };
    for (int index = 0; index < 2; index++) {
        check_epoll(&sources[index]);
        check_blocked_reads(&sources[index]);
    }
    check_duplicate();
    check_destroy_with_unread_events();
    CHECK(!ibv_destroy_comp_channel(channel) && !ibv_close_device(context));
}
