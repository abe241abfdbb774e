/* The ways in which connections are made, refused and ended. */
#include "common.h"

static struct side client, server;

static void accept_with_private_data_then_duplicate(void)
{
    DAT_EP_HANDLE active = endpoint(&client), passive = endpoint(&server);
    DAT_PSP_HANDLE point, second;
    DAT_PSP_PARAM listening;
    const DAT_CONN_QUAL large = 0x123456789;
    OK(dat_psp_create(server.adapter, large, server.arrivals, DAT_PSP_CONSUMER_FLAG, &point));
    FAILS(dat_psp_create(client.adapter, large, client.arrivals, DAT_PSP_CONSUMER_FLAG, &second), DAT_CONN_QUAL_IN_USE, 0);
    FAILS(dat_psp_create(server.adapter, 9, server.receives, 0, &second), DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_EVD_CR);
    OK(dat_psp_query(point, DAT_PSP_FIELD_ALL, &listening));
    CHECK(listening.conn_qual == large && listening.evd_handle == server.arrivals);
    FAILS(dat_ep_connect(active, server.limits.ia_address_ptr, large, PATIENCE, 57, client.memory, 0, 0),
          DAT_INVALID_PARAMETER, DAT_INVALID_ARG5);

    OK(call(active, &server, large));
    DAT_CR_ARRIVAL_EVENT_DATA arrived = NEXT(server.arrivals, DAT_CONNECTION_REQUEST_EVENT).event_data.cr_arrival_event_data;
    CHECK(arrived.sp_handle.psp_handle == point && arrived.conn_qual == large);
    DAT_CR_PARAM request;
    OK(dat_cr_query(arrived.cr_handle, DAT_CR_FIELD_ALL, &request));
    CHECK(strcmp(request.private_data, "hello") == 0 && !request.local_ep_handle);
    CHECK(memcmp(request.remote_ia_address_ptr, client.limits.ia_address_ptr, 8) == 0);
    FAILS(dat_cr_accept(arrived.cr_handle, passive, 197, server.memory), DAT_INVALID_PARAMETER, DAT_INVALID_ARG3);
    OK(dat_cr_accept(arrived.cr_handle, passive, 8, "welcome"));
    FAILS(dat_cr_reject(arrived.cr_handle, 0, NULL), DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_CR);
    DAT_CONNECTION_EVENT_DATA made = NEXT(client.connections, DAT_CONNECTION_EVENT_ESTABLISHED).event_data.connect_event_data;
    CHECK(made.ep_handle == active && strcmp(made.private_data, "welcome") == 0);
    NEXT(server.connections, DAT_CONNECTION_EVENT_ESTABLISHED);
    DAT_EP_PARAM ends;
    OK(dat_ep_query(active, DAT_EP_FIELD_ALL, &ends));
    CHECK(ends.remote_port_qual == large && ends.local_port_qual == request.remote_port_qual);

    DAT_EP_HANDLE twin = endpoint(&client), other = endpoint(&server);
    OK(dat_ep_dup_connect(twin, active, PATIENCE, 0, NULL, DAT_QOS_BEST_EFFORT));
    OK(dat_cr_accept(arrival(&server), other, 0, NULL));
    both_established(&client, &server);
    carries_a_message(&client, twin, &server, other);
}

static void rejections(void)
{
    DAT_EP_HANDLE active = endpoint(&client);
    OK(call(active, &server, listen_anywhere(&server, DAT_PSP_CONSUMER_FLAG)));
    OK(dat_cr_reject(arrival(&server), 5, "busy"));
    DAT_EVENT event = NEXT(client.connections, DAT_CONNECTION_EVENT_PEER_REJECTED);
    CHECK(strcmp(event.event_data.connect_event_data.private_data, "busy") == 0);

    OK(dat_ep_reset(active));
    OK(call(active, &server, 9));
    NEXT(client.connections, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);

    /* An address that no host of the fabric has. */
    struct sockaddr_in nowhere = {.sin_family = AF_INET, .sin_addr.s_addr = inet_addr("127.250.250.250")};
    OK(dat_ep_reset(active));
    OK(dat_ep_connect(active, (struct sockaddr *)&nowhere, 9, PATIENCE, 0, NULL, 0, 0));
    NEXT(client.connections, DAT_CONNECTION_EVENT_UNREACHABLE);
    nowhere.sin_family = AF_UNIX;
    FAILS(dat_ep_connect(active, (struct sockaddr *)&nowhere, 9, PATIENCE, 0, NULL, 0, 0),
          DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNSUPPORTED);
}

static void a_timeout_disconnects_and_flushes(void)
{
    DAT_EP_HANDLE active = endpoint(&client);
    OK(post_receive(&client, active, 5));
    OK(dat_ep_connect(active, server.limits.ia_address_ptr, listen_anywhere(&server, 0), 20000, 0, NULL, 0, 0));
    CHECK(NEXT(client.connections, DAT_CONNECTION_EVENT_TIMED_OUT).event_data.connect_event_data.ep_handle == active);
    CHECK(state_of(active) == DAT_EP_STATE_DISCONNECTED);
    OK(dat_ep_reset(active));
    COMPLETES(client.receives, 5, DAT_DTO_ERR_FLUSHED);
}

static void accepting_too_late(void)
{
    DAT_EP_HANDLE active = endpoint(&client), passive = endpoint(&server);
    OK(call(active, &server, listen_anywhere(&server, 0)));
    DAT_CR_HANDLE request = arrival(&server);
    OK(dat_ep_disconnect(active, DAT_CLOSE_ABRUPT_FLAG));
    NEXT(client.connections, DAT_CONNECTION_EVENT_DISCONNECTED);
    OK(dat_cr_accept(request, passive, 0, NULL));
    NEXT(server.connections, DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR);
}

static void hand_off_to_a_reserved_point(void)
{
    DAT_EP_HANDLE active = endpoint(&client), passive = endpoint(&server);
    DAT_RSP_HANDLE point;
    DAT_RSP_PARAM reserving;
    OK(dat_rsp_create(server.adapter, 7003, passive, server.arrivals, &point));
    OK(dat_rsp_query(point, DAT_RSP_FIELD_ALL, &reserving));
    CHECK(reserving.conn_qual == 7003 && reserving.ep_handle == passive);
    FAILS(dat_psp_free(point), DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_PSP);
    OK(call(active, &server, listen_anywhere(&server, DAT_PSP_PROVIDER_FLAG)));
    DAT_CR_HANDLE first = arrival(&server);
    FAILS(dat_cr_handoff(first, 7004), DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);
    OK(dat_cr_handoff(first, 7003));
    DAT_CR_HANDLE second = arrival(&server);
    DAT_CR_PARAM request;
    OK(dat_cr_query(second, DAT_CR_FIELD_ALL, &request));
    CHECK(request.local_ep_handle == passive && strcmp(request.private_data, "hello") == 0);
    OK(dat_cr_accept(second, NULL, 0, NULL));
    both_established(&client, &server);
    carries_a_message(&server, passive, &client, active);

    OK(call(endpoint(&client), &server, 7003));
    NEXT(client.connections, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
    OK(dat_rsp_free(point));
    CHECK(state_of(passive) == DAT_EP_STATE_CONNECTED);
}

static void a_made_endpoint_gets_its_parts_later(void)
{
    DAT_EP_HANDLE active = endpoint(&client);
    OK(call(active, &server, listen_anywhere(&server, DAT_PSP_PROVIDER_FLAG)));
    DAT_CR_HANDLE arrived = arrival(&server);
    DAT_CR_PARAM request;
    OK(dat_cr_query(arrived, DAT_CR_FIELD_ALL, &request));
    DAT_EP_HANDLE made = request.local_ep_handle;
    FAILS(dat_cr_accept(arrived, NULL, 0, NULL), DAT_INVALID_STATE, DAT_INVALID_STATE_EP_PZ);
    FAILS(post_receive(&server, made, 1), DAT_INVALID_STATE, DAT_INVALID_STATE_EP_PZ);

    DAT_EP_PARAM parts = {.pz_handle = server.zone, .recv_evd_handle = server.receives, .request_evd_handle = server.requests,
                          .connect_evd_handle = server.connections, .ep_attr.max_recv_dtos = 1};
    OK(dat_ep_modify(made, DAT_EP_FIELD_PZ_HANDLE, &parts));
    FAILS(dat_cr_accept(arrived, NULL, 0, NULL), DAT_INVALID_STATE, DAT_INVALID_STATE_EP_EVD_CONNECT);
    FAILS(dat_ep_modify(made, DAT_EP_FIELD_EP_STATE, &parts), DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);
    OK(dat_ep_modify(made, DAT_EP_FIELD_RECV_EVD_HANDLE | DAT_EP_FIELD_REQUEST_EVD_HANDLE |
                     DAT_EP_FIELD_CONNECT_EVD_HANDLE | DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS, &parts));
    OK(post_receive(&server, made, 1));
    FAILS(post_receive(&server, made, 2), DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY);
    parts.ep_attr.max_recv_dtos = 8;
    FAILS(dat_ep_modify(made, DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS, &parts), DAT_INVALID_STATE, DAT_INVALID_STATE_EP_NOTREADY);
    OK(dat_cr_accept(arrived, NULL, 0, NULL));
    both_established(&client, &server);
    OK(post_send(&client, active, "made", 3));
    COMPLETES(server.receives, 1, DAT_DTO_SUCCESS);
    CHECK(strcmp(server.memory + INBOX, "made") == 0);
}

static void a_graceful_disconnect_waits_and_a_reset_starts_again(void)
{
    DAT_EP_HANDLE active = endpoint(&client), passive = endpoint(&server);
    join(&client, active, &server, passive);
    OK(post_send(&client, active, "last words", 1));
    OK(dat_ep_disconnect(active, DAT_CLOSE_GRACEFUL_FLAG));
    OK(post_receive(&server, passive, 2));
    OK(post_receive(&server, passive, 3));
    COMPLETES(client.requests, 1, DAT_DTO_SUCCESS);
    COMPLETES(server.receives, 2, DAT_DTO_SUCCESS);
    COMPLETES(server.receives, 3, DAT_DTO_ERR_FLUSHED);
    CHECK(strcmp(server.memory + INBOX, "last words") == 0);
    NEXT(client.connections, DAT_CONNECTION_EVENT_DISCONNECTED);
    NEXT(server.connections, DAT_CONNECTION_EVENT_DISCONNECTED);
    OK(post_send(&client, active, "too late", 4));
    COMPLETES(client.requests, 4, DAT_DTO_ERR_FLUSHED);

    OK(dat_ep_reset(active));
    OK(dat_ep_reset(passive));
    join(&server, passive, &client, active);
    carries_a_message(&client, active, &server, passive);
    OK(dat_ep_free(active));
    NEXT(server.connections, DAT_CONNECTION_EVENT_DISCONNECTED);
}

static void a_failed_transfer_breaks_both_ends(void)
{
    DAT_EP_HANDLE active = endpoint(&client), passive = endpoint(&server);
    join(&client, active, &server, passive);
    DAT_LMR_TRIPLET outside = local(&client, MEMORY_BYTES, 8);
    OK(dat_ep_post_send(active, 1, &outside, cookie(1), DAT_COMPLETION_SUPPRESS_FLAG));
    OK(post_receive(&server, passive, 2));
    COMPLETES(client.requests, 1, DAT_DTO_ERR_LOCAL_PROTECTION);
    NEXT(client.connections, DAT_CONNECTION_EVENT_BROKEN);
    NEXT(server.connections, DAT_CONNECTION_EVENT_BROKEN);
}

int main(void)
{
    void (*cases[])(void) = {
        accept_with_private_data_then_duplicate, rejections, a_timeout_disconnects_and_flushes, accepting_too_late,
        hand_off_to_a_reserved_point, a_made_endpoint_gets_its_parts_later,
        a_graceful_disconnect_waits_and_a_reset_starts_again, a_failed_transfer_breaks_both_ends,
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        fprintf(stderr, "case %zu\n", i);
        client = open_side();
        server = open_side();
        cases[i]();
        OK(dat_ia_close(client.adapter, DAT_CLOSE_ABRUPT_FLAG));
        OK(dat_ia_close(server.adapter, DAT_CLOSE_ABRUPT_FLAG));
    }
}
