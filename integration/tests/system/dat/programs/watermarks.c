/* High watermarks, with a receive queue of the endpoint's own and with a shared one. */
#include "common.h"

#define NONE DAT_WATERMARK_INFINITE

static struct side client, server;

static void is_quiet(DAT_EVD_HANDLE dispatcher)
{
    DAT_EVENT event;
    FAILS(dat_evd_dequeue(dispatcher, &event), DAT_QUEUE_EMPTY, 0);
}

static void raises_the_alarm(DAT_EP_HANDLE endpoint)
{
    DAT_ASYNCH_ERROR_EVENT_DATA alarm = NEXT(server.alarms, DAT_ASYNC_ERROR_EP_BROKEN).event_data.asynch_error_event_data;
    CHECK(alarm.dat_handle == endpoint && alarm.reason == DAT_SRQ_SOFT_HIGH_WATERMARK_EVENT);
}

static void both_broken(void)
{
    NEXT(server.connections, DAT_CONNECTION_EVENT_BROKEN);
    NEXT(client.connections, DAT_CONNECTION_EVENT_BROKEN);
}

static void the_soft_one_raises_an_alarm_for_each_setting(void)
{
    DAT_EP_HANDLE holder = endpoint(&server);
    FAILS(dat_ep_set_watermark(holder, -2, NONE), DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);
    FAILS(dat_ep_set_watermark(holder, NONE, -2), DAT_INVALID_PARAMETER, DAT_INVALID_ARG3);
    OK(dat_ep_set_watermark(holder, 1, NONE));
    OK(post_receive(&server, holder, 1));
    is_quiet(server.alarms);
    OK(post_receive(&server, holder, 2));
    raises_the_alarm(holder);
    OK(post_receive(&server, holder, 3));
    OK(dat_ep_set_watermark(holder, 3, NONE));
    is_quiet(server.alarms);
    OK(dat_ep_set_watermark(holder, 2, NONE));
    raises_the_alarm(holder);
    OK(dat_ep_free(holder));
}

static void the_hard_one_breaks_the_connection(void)
{
    DAT_EP_HANDLE active = endpoint(&client), passive = endpoint(&server);
    OK(dat_ep_set_watermark(passive, NONE, 1));
    join(&client, active, &server, passive);
    carries_a_message(&client, active, &server, passive);
    OK(post_receive(&server, passive, 1));
    CHECK(state_of(passive) == DAT_EP_STATE_CONNECTED);
    OK(post_receive(&server, passive, 2));
    both_broken();
    COMPLETES(server.receives, 1, DAT_DTO_ERR_FLUSHED);
    COMPLETES(server.receives, 2, DAT_DTO_ERR_FLUSHED);

    OK(dat_ep_reset(active));
    OK(dat_ep_reset(passive));
    OK(post_receive(&server, passive, 3));
    OK(post_receive(&server, passive, 4));
    join(&client, active, &server, passive);
    both_broken();
    COMPLETES(server.receives, 3, DAT_DTO_ERR_FLUSHED);
    COMPLETES(server.receives, 4, DAT_DTO_ERR_FLUSHED);
    is_quiet(server.alarms);
}

static void a_shared_queue_lends_one_receive_at_a_time(void)
{
    DAT_SRQ_HANDLE queue;
    DAT_EP_HANDLE active = endpoint(&client), passive;
    DAT_EP_ATTR attributes = {.max_request_dtos = 1, .max_request_iov = 1, .srq_soft_hw = 1};
    DAT_LMR_TRIPLET segment = local(&server, INBOX, 100);
    OK(dat_srq_create(server.adapter, server.zone, &(DAT_SRQ_ATTR){8, 1, 0}, &queue));
    OK(dat_ep_create_with_srq(server.adapter, server.zone, server.receives, server.requests, server.connections, queue,
                              &attributes, &passive));
    for (int i = 0; i < 4; i++)
        OK(dat_srq_post_recv(queue, 1, &segment, cookie(i)));
    join(&client, active, &server, passive);
    for (int i = 0; i < 4; i++) {
        if (i == 2) {
            CHECK(state_of(passive) == DAT_EP_STATE_CONNECTED);
            is_quiet(server.alarms);
            OK(dat_ep_set_watermark(passive, 0, 1));
        } else if (i == 3) {
            raises_the_alarm(passive);
            CHECK(state_of(passive) == DAT_EP_STATE_CONNECTED);
            OK(dat_ep_set_watermark(passive, NONE, 0));
        }
        OK(post_send(&client, active, "shared", i));
        COMPLETES(client.requests, i, DAT_DTO_SUCCESS);
        COMPLETES(server.receives, i, DAT_DTO_SUCCESS);
    }
    both_broken();
}

int main(void)
{
    client = open_side();
    server = open_side();
    the_soft_one_raises_an_alarm_for_each_setting();
    the_hard_one_breaks_the_connection();
    a_shared_queue_lends_one_receive_at_a_time();
}
