/* Event dispatchers and notification objects. */
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>

#include "common.h"

static struct side client, server;

static DAT_RETURN post_word(DAT_EVD_HANDLE to, uintptr_t word)
{
    DAT_EVENT event = {.event_number = DAT_SOFTWARE_EVENT, .event_data.software_event_data.pointer = (void *)word};
    return dat_evd_post_se(to, &event);
}

static void thresholds_lengths_and_software_events(void)
{
    DAT_EVD_HANDLE it = dispatcher(&client, 3, EVERY_STREAM), none;
    DAT_EVENT event;
    DAT_COUNT more;
    DAT_EVD_PARAM found;
    FAILS(dat_evd_create(client.adapter, 0, NULL, EVERY_STREAM, &none), DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);
    FAILS(dat_evd_create(client.adapter, 1, NULL, 0x8000, &none), DAT_INVALID_PARAMETER, DAT_INVALID_ARG4);
    FAILS(dat_evd_create(client.adapter, 1, it, EVERY_STREAM, &none), DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_CNO);
    FAILS(dat_evd_dequeue(it, &event), DAT_QUEUE_EMPTY, 0);
    FAILS(dat_evd_wait(it, 0, 4, &event, &more), DAT_INVALID_PARAMETER, DAT_INVALID_ARG3);
    OK(post_word(it, 1));
    FAILS(dat_evd_wait(it, 2000, 2, &event, &more), DAT_TIMEOUT_EXPIRED, 0);
    CHECK(more == 1);
    OK(post_word(it, 2));
    OK(post_word(it, 3));
    FAILS(post_word(it, 4), DAT_QUEUE_FULL, 0);
    FAILS(dat_evd_resize(it, 2), DAT_INVALID_STATE, 0);
    OK(dat_evd_resize(it, 100));
    OK(post_word(it, 4));
    OK(dat_evd_query(it, DAT_EVD_FIELD_ALL, &found));
    CHECK(found.evd_qlen >= 100 && found.evd_flags == EVERY_STREAM && !found.cno_handle);
    CHECK(found.evd_state == (DAT_EVD_STATE_ENABLED | DAT_EVD_STATE_WAITABLE));
    for (int word = 1; word <= 4; word++) {
        OK(dat_evd_wait(it, PATIENCE, 5 - word, &event, &more));
        CHECK((uintptr_t)event.event_data.software_event_data.pointer == (uintptr_t)word && more == 4 - word);
    }

    DAT_CONTEXT context;
    DAT_HANDLE_TYPE type;
    OK(dat_set_consumer_context(it, cookie(42)));
    OK(dat_get_consumer_context(it, &context));
    OK(dat_get_handle_type(it, &type));
    CHECK(context.as_64 == 42 && type == DAT_HANDLE_TYPE_EVD);
    FAILS(dat_evd_free(client.alarms), DAT_INVALID_STATE, DAT_INVALID_STATE_EVD_IN_USE);
}

static void *wait_on(void *dispatcher)
{
    DAT_EVENT event;
    DAT_COUNT more;
    DAT_RETURN status;
    do
        status = dat_evd_wait(dispatcher, PATIENCE, 1, &event, &more);
    while (status == ERROR(DAT_INVALID_STATE, DAT_INVALID_STATE_EVD_WAITER));
    return (void *)(uintptr_t)status;
}

/* Returns once the thread is waiting. */
static pthread_t start_waiter(DAT_EVD_HANDLE dispatcher)
{
    pthread_t thread;
    DAT_EVENT event;
    DAT_COUNT more;
    CHECK(pthread_create(&thread, NULL, wait_on, dispatcher) == 0);
    while (dat_evd_wait(dispatcher, 0, 1, &event, &more) != ERROR(DAT_INVALID_STATE, DAT_INVALID_STATE_EVD_WAITER))
        sched_yield();
    return thread;
}

static DAT_RETURN outcome(pthread_t thread)
{
    void *status;
    CHECK(pthread_join(thread, &status) == 0);
    return (uintptr_t)status;
}

static void each_waiter_is_woken_by_its_own_cause(void)
{
    struct side side = open_side();
    DAT_EVD_HANDLE its[4];
    pthread_t waiters[4];
    for (int i = 0; i < 4; i++)
        waiters[i] = start_waiter(its[i] = dispatcher(&side, 4, EVERY_STREAM));
    OK(post_word(its[0], 0));
    OK(outcome(waiters[0]));
    OK(dat_evd_set_unwaitable(its[2]));
    FAILS(outcome(waiters[2]), DAT_INVALID_STATE, DAT_INVALID_STATE_EVD_UNWAITABLE);
    OK(dat_evd_clear_unwaitable(its[2]));
    OK(post_word(its[2], 0));
    NEXT(its[2], DAT_SOFTWARE_EVENT);
    OK(dat_evd_free(its[1]));
    FAILS(outcome(waiters[1]), DAT_ABORT, 0);
    OK(dat_ia_close(side.adapter, DAT_CLOSE_ABRUPT_FLAG));
    FAILS(outcome(waiters[3]), DAT_ABORT, 0);
}

static DAT_EVD_HANDLE reported;

static void agent(void *called, DAT_EVD_HANDLE dispatcher)
{
    reported = dispatcher;
    sem_post(called);
}

static void notification_objects(void)
{
    DAT_CNO_HANDLE notifier;
    DAT_CNO_PARAM found;
    DAT_EVD_HANDLE words, triggered;
    OK(dat_cno_create(server.adapter, DAT_OS_WAIT_PROXY_AGENT_NULL, &notifier));
    OK(dat_evd_create(server.adapter, 4, notifier, DAT_EVD_SOFTWARE_FLAG, &words));
    OK(dat_evd_modify_cno(server.receives, notifier));
    OK(dat_evd_disable(words));
    OK(post_word(words, 1));
    FAILS(dat_cno_wait(notifier, 2000, &triggered), DAT_QUEUE_EMPTY, 0);
    OK(dat_evd_enable(words));
    OK(dat_cno_wait(notifier, PATIENCE, &triggered));
    CHECK(triggered == words);
    NEXT(words, DAT_SOFTWARE_EVENT);

    sem_t called;
    sem_init(&called, 0, 0);
    OK(dat_cno_modify_agent(notifier, (DAT_OS_WAIT_PROXY_AGENT){&called, agent}));
    OK(dat_cno_query(notifier, DAT_CNO_FIELD_ALL, &found));
    CHECK(found.proxy_type == DAT_PROXY_TYPE_AGENT && found.proxy.agent.instance_data == &called);
    DAT_EP_HANDLE active = endpoint(&client), passive = endpoint(&server);
    join(&client, active, &server, passive);
    OK(post_receive(&server, passive, 1));
    OK(post_send(&client, active, "wake up", 2));
    CHECK(sem_wait(&called) == 0 && reported == server.receives);
    COMPLETES(server.receives, 1, DAT_DTO_SUCCESS);

    FAILS(dat_cno_free(notifier), DAT_INVALID_STATE, DAT_INVALID_STATE_CNO_IN_USE);
    OK(dat_evd_free(words));
    OK(dat_evd_modify_cno(server.receives, NULL));
    OK(dat_cno_free(notifier));
}

static void an_overflow_is_an_asynchronous_event(void)
{
    client.requests = dispatcher(&client, 1, DAT_EVD_DTO_FLAG);
    DAT_EP_HANDLE active = endpoint(&client);
    join(&client, active, &server, endpoint(&server));
    DAT_LMR_TRIPLET source = local(&client, 0, 8);
    DAT_RMR_TRIPLET target = {(uintptr_t)server.memory, 8, server.remote_key};
    for (int i = 0; i < 4; i++)
        OK(dat_ep_post_rdma_write(active, 1, &source, cookie(i), &target, DAT_COMPLETION_DEFAULT_FLAG));
    DAT_ASYNCH_ERROR_EVENT_DATA alarm = NEXT(client.alarms, DAT_ASYNC_ERROR_EVD_OVERFLOW).event_data.asynch_error_event_data;
    CHECK(alarm.dat_handle == client.requests && alarm.reason == DAT_EVD_OVERFLOW_ERROR);
}

int main(void)
{
    client = open_side();
    server = open_side();
    thresholds_lengths_and_software_events();
    each_waiter_is_woken_by_its_own_cause();
    notification_objects();
    an_overflow_is_an_asynchronous_event();
}
