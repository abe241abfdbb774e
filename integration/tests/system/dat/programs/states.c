/* A row for each state of an endpoint, with the subtype of the calls that it refuses. */
#include <rdma/rdma_cma.h>

#include "common.h"

static struct side side, peer;

static DAT_EP_HANDLE unconnected(void)
{
    return endpoint(&side);
}

static DAT_EP_HANDLE reserved_at(DAT_CONN_QUAL qualifier)
{
    DAT_EP_HANDLE made = endpoint(&side);
    DAT_RSP_HANDLE point;
    OK(dat_rsp_create(side.adapter, qualifier, made, side.arrivals, &point));
    return made;
}

static DAT_EP_HANDLE reserved(void)
{
    return reserved_at(7001);
}

static DAT_EP_HANDLE passive_pending(void)
{
    DAT_EP_HANDLE made = reserved_at(7002);
    OK(call(endpoint(&peer), &side, 7002));
    arrival(&side);
    return made;
}

static DAT_EP_HANDLE active_pending(void)
{
    DAT_EP_HANDLE made = endpoint(&side);
    OK(call(made, &peer, listen_anywhere(&peer, DAT_PSP_CONSUMER_FLAG)));
    return made;
}

static DAT_EP_HANDLE tentative_pending(void)
{
    DAT_CR_PARAM request;
    OK(call(endpoint(&peer), &side, listen_anywhere(&side, DAT_PSP_PROVIDER_FLAG)));
    OK(dat_cr_query(arrival(&side), DAT_CR_FIELD_ALL, &request));
    return request.local_ep_handle;
}

static DAT_EP_HANDLE connected(void)
{
    DAT_EP_HANDLE made = endpoint(&side);
    join(&side, made, &peer, endpoint(&peer));
    return made;
}

/* The peer has no receive, so the send never completes. */
static DAT_EP_HANDLE disconnect_pending(void)
{
    DAT_EP_HANDLE made = connected();
    OK(post_send(&side, made, "stuck", 1));
    OK(dat_ep_disconnect(made, DAT_CLOSE_GRACEFUL_FLAG));
    return made;
}

static DAT_EP_HANDLE disconnected(void)
{
    DAT_EP_HANDLE made = connected();
    OK(dat_ep_disconnect(made, DAT_CLOSE_ABRUPT_FLAG));
    return made;
}

/* The peer is a plain rdma_cm program that never confirms. */
static DAT_EP_HANDLE completion_pending(void)
{
    struct sockaddr_in address = *(struct sockaddr_in *)side.limits.ia_address_ptr;
    address.sin_port = htons(listen_anywhere(&side, DAT_PSP_CONSUMER_FLAG));
    struct rdma_cm_id *id;
    CHECK(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) == 0);
    CHECK(rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, 100000) == 0);
    CHECK(rdma_resolve_route(id, 100000) == 0);
    CHECK(rdma_migrate_id(id, rdma_create_event_channel()) == 0);
    CHECK(rdma_connect(id, &(struct rdma_conn_param){.qp_num = 0xabcde}) == 0);
    DAT_EP_HANDLE made = endpoint(&side);
    OK(dat_cr_accept(arrival(&side), made, 0, NULL));
    return made;
}

enum { CONNECT = 1, SEND = 2, DISCONNECT = 4, RESET = 8, FREE = 16, MODIFY = 32 };
enum { CLAIMED = CONNECT | SEND | DISCONNECT | RESET | FREE, BUSY = CONNECT | SEND | RESET | MODIFY };

static const struct row {
    DAT_EP_HANDLE (*reach)(void);
    DAT_EP_STATE state;
    DAT_RETURN_SUBTYPE subtype;
    int refused;
} rows[] = {
    {unconnected, DAT_EP_STATE_UNCONNECTED, DAT_NO_SUBTYPE, SEND | DISCONNECT},
    {reserved, DAT_EP_STATE_RESERVED, DAT_INVALID_STATE_EP_RESERVED, CLAIMED},
    {passive_pending, DAT_EP_STATE_PASSIVE_CONNECTION_PENDING, DAT_INVALID_STATE_EP_PASSCONNPENDING, CLAIMED},
    {active_pending, DAT_EP_STATE_ACTIVE_CONNECTION_PENDING, DAT_INVALID_STATE_EP_ACTCONNPENDING, BUSY},
    {tentative_pending, DAT_EP_STATE_TENTATIVE_CONNECTION_PENDING, DAT_INVALID_STATE_EP_TENTCONNPENDING, CLAIMED & ~SEND},
    {connected, DAT_EP_STATE_CONNECTED, DAT_INVALID_STATE_EP_CONNECTED, BUSY & ~SEND},
    {disconnect_pending, DAT_EP_STATE_DISCONNECT_PENDING, DAT_INVALID_STATE_EP_DISCPENDING, BUSY},
    {disconnected, DAT_EP_STATE_DISCONNECTED, DAT_INVALID_STATE_EP_DISCONNECTED, CONNECT | MODIFY},
    {completion_pending, DAT_EP_STATE_COMPLETION_PENDING, DAT_INVALID_STATE_EP_COMPLPENDING, BUSY},
};

int main(void)
{
    for (const struct row *row = rows; row < rows + sizeof rows / sizeof *rows; row++) {
        fprintf(stderr, "state %d\n", row->state);
        side = open_side();
        peer = open_side();
        DAT_EP_HANDLE it = row->reach();
        if (row->refused & CONNECT)
            FAILS(call(it, &peer, 9), DAT_INVALID_STATE, row->subtype);
        if (row->refused & SEND)
            FAILS(post_send(&side, it, "early", 2), DAT_INVALID_STATE, row->subtype);
        if (row->refused & DISCONNECT)
            FAILS(dat_ep_disconnect(it, DAT_CLOSE_ABRUPT_FLAG), DAT_INVALID_STATE, row->subtype);
        if (row->refused & RESET)
            FAILS(dat_ep_reset(it), DAT_INVALID_STATE, row->subtype);
        if (row->refused & FREE)
            FAILS(dat_ep_free(it), DAT_INVALID_STATE, row->subtype);
        if (row->refused & MODIFY)
            FAILS(dat_ep_modify(it, DAT_EP_FIELD_EP_ATTR_QOS, &(DAT_EP_PARAM){0}), DAT_INVALID_STATE, row->subtype);
        CHECK(state_of(it) == row->state);
        OK(dat_ia_close(side.adapter, DAT_CLOSE_ABRUPT_FLAG));
        OK(dat_ia_close(peer.adapter, DAT_CLOSE_ABRUPT_FLAG));
    }
}
