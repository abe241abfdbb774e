/* A row for each check that the creation of an endpoint makes. */
#include "common.h"

static struct side side, stranger;
static DAT_SRQ_HANDLE shared;
static DAT_PZ_HANDLE other_zone, freed_zone;

struct request {
    DAT_HANDLE adapter, zone, receives, requests, connections, shared;
    DAT_EP_ATTR *attributes;
    DAT_EP_HANDLE *made;
};

static const DAT_EP_ATTR usual = {
    .max_recv_dtos = 4, .max_request_dtos = 4, .max_recv_iov = 1, .max_request_iov = 1, .srq_soft_hw = DAT_HW_DEFAULT,
};

static void create(int line, const char *row, struct request r, DAT_RETURN wanted)
{
    DAT_RETURN found = r.shared
        ? dat_ep_create_with_srq(r.adapter, r.zone, r.receives, r.requests, r.connections, r.shared, r.attributes, r.made)
        : dat_ep_create(r.adapter, r.zone, r.receives, r.requests, r.connections, r.attributes, r.made);
    returns(line, row, found, wanted);
    if (found == DAT_SUCCESS)
        OK(dat_ep_free(*r.made));
}

/* A row changes a good request `r`, or its attributes `a`. */
#define ROW(wanted, ...) \
    do { \
        DAT_EP_HANDLE made; \
        DAT_EP_ATTR a = usual; \
        struct request r = {side.adapter, side.zone, side.receives, side.requests, side.connections, NULL, &a, &made}; \
        __VA_ARGS__; \
        create(__LINE__, #__VA_ARGS__, r, wanted); \
    } while (0)
#define HANDLE(subtype) ERROR(DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_##subtype)
#define ARGUMENT(place) ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG##place)

static void handles(void)
{
    ROW(DAT_SUCCESS, (void)r);
    ROW(HANDLE(IA), r.adapter = NULL);
    ROW(HANDLE(IA), r.adapter = side.zone);
    ROW(HANDLE(PZ), r.zone = side.receives);
    ROW(HANDLE(PZ), r.zone = freed_zone);
    ROW(HANDLE(PZ), r.zone = stranger.zone);
    ROW(HANDLE(PZ), r.zone = (void *)0xdead0000);
    ROW(HANDLE(EVD_CONN), r.connections = side.zone);
    ROW(HANDLE(EVD_CONN), r.connections = side.receives);
    ROW(HANDLE(EVD_RECV), r.receives = side.zone);
    ROW(HANDLE(EVD_RECV), r.receives = side.connections);
    ROW(HANDLE(EVD_RECV), r.receives = stranger.receives);
    ROW(HANDLE(EVD_REQUEST), r.requests = side.zone);
    ROW(HANDLE(EVD_REQUEST), r.requests = side.arrivals);
    ROW(HANDLE(SRQ), r.shared = side.zone);
    ROW(ARGUMENT(7), r.made = NULL);
    ROW(ARGUMENT(6), r.attributes = (void *)((char *)&a + 1));
    ROW(DAT_SUCCESS, r.zone = NULL);
    ROW(DAT_SUCCESS, r.connections = NULL);
    ROW(DAT_SUCCESS, r.zone = r.receives = r.requests = r.connections = NULL, r.attributes = NULL);
}

static void attributes(void)
{
    const DAT_IA_ATTR *most = &side.limits;
    ROW(ARGUMENT(6), a.service_type = (DAT_SERVICE_TYPE)DAT_IB_SERVICE_TYPE_UD);
    ROW(ARGUMENT(6), r.requests = NULL);
    ROW(DAT_SUCCESS, r.requests = NULL, a.max_request_dtos = 0);
    ROW(ARGUMENT(6), a.max_request_dtos = 0);
    ROW(ARGUMENT(6), a.max_request_dtos = -1);
    ROW(ARGUMENT(6), a.max_request_iov = 0);
    ROW(ARGUMENT(6), a.qos = 0x10);
    ROW(DAT_SUCCESS, a.qos = DAT_QOS_HIGH_THROUGHPUT | DAT_QOS_LOW_LATENCY | DAT_QOS_ECONOMY | DAT_QOS_PREMIUM);
    ROW(ARGUMENT(6), a.recv_completion_flags = DAT_COMPLETION_SUPPRESS_FLAG);
    ROW(ARGUMENT(6), a.recv_completion_flags = DAT_COMPLETION_UNSIGNALLED_FLAG);
    ROW(DAT_SUCCESS, a.request_completion_flags = DAT_COMPLETION_UNSIGNALLED_FLAG);
    ROW(ARGUMENT(6), r.receives = NULL);
    ROW(DAT_SUCCESS, r.receives = NULL, a.max_recv_dtos = 0);
    ROW(ARGUMENT(6), a.max_recv_dtos = 0);
    ROW(ARGUMENT(6), a.max_recv_iov = 0);
    ROW(ARGUMENT(6), a.max_message_size = most->max_message_size + 1);
    ROW(ARGUMENT(6), a.max_rdma_size = most->max_rdma_size + 1);
    ROW(ARGUMENT(6), a.max_request_dtos = most->max_dto_per_ep + 1);
    ROW(ARGUMENT(6), a.max_request_iov = most->max_iov_segments_per_dto + 1);
    ROW(ARGUMENT(6), a.max_recv_dtos = most->max_dto_per_ep + 1);
    ROW(ARGUMENT(6), a.max_recv_iov = most->max_iov_segments_per_dto + 1);
    ROW(ARGUMENT(6), a.max_rdma_read_in = most->max_rdma_read_per_ep_in + 1);
    ROW(ARGUMENT(6), a.max_rdma_read_out = most->max_rdma_read_per_ep_out + 1);
    ROW(DAT_SUCCESS, a.max_message_size = a.max_rdma_size = most->max_message_size,
        a.max_request_dtos = a.max_recv_dtos = most->max_dto_per_ep,
        a.max_request_iov = a.max_recv_iov = most->max_iov_segments_per_dto);
}

static void with_a_shared_queue(void)
{
    ROW(DAT_SUCCESS, r.shared = shared, a.max_recv_dtos = DAT_HW_DEFAULT);
    ROW(ARGUMENT(2), r.shared = shared, r.zone = other_zone);
    ROW(ARGUMENT(2), r.shared = shared, r.zone = NULL);
    ROW(ARGUMENT(8), r.shared = shared, r.made = NULL);
    ROW(ARGUMENT(7), r.shared = shared, r.attributes = NULL);
    ROW(ARGUMENT(7), r.shared = shared, a.max_request_iov = 0);
    ROW(ARGUMENT(7), r.shared = shared, a.max_request_dtos = side.limits.max_dto_per_ep + 1);
    ROW(ARGUMENT(7), r.shared = shared, a.srq_soft_hw = -2);
    ROW(DAT_SUCCESS, r.shared = shared, a.srq_soft_hw = 5);
    /* The sizes of a receive queue of its own do not count. */
    ROW(DAT_SUCCESS, r.shared = shared, a.max_recv_dtos = a.max_recv_iov = 0);
    ROW(DAT_SUCCESS, r.shared = shared, a.max_recv_iov = side.limits.max_iov_segments_per_dto + 1);
}

static void defaults(void)
{
    DAT_EP_PARAM found;
    DAT_EP_ATTR *a = &found.ep_attr;
    DAT_EP_HANDLE made = endpoint(&side);
    OK(dat_ep_query(made, DAT_EP_FIELD_ALL, &found));
    CHECK(found.ep_state == DAT_EP_STATE_UNCONNECTED && found.pz_handle == side.zone && !found.srq_handle);
    CHECK(found.recv_evd_handle == side.receives && found.request_evd_handle == side.requests);
    CHECK(found.connect_evd_handle == side.connections && found.local_ia_address_ptr->sa_family == AF_INET);
    CHECK(a->max_message_size == 0x80000000 && a->max_rdma_size == 0x80000000);
    CHECK(a->qos == DAT_QOS_BEST_EFFORT && a->service_type == DAT_SERVICE_TYPE_RC);
    CHECK(a->max_recv_dtos == 16 && a->max_request_dtos == 16 && a->max_recv_iov == 4 && a->max_request_iov == 4);
    CHECK(a->max_rdma_read_in == 4 && a->max_rdma_read_out == 4);
    CHECK(a->recv_completion_flags == DAT_COMPLETION_EVD_THRESHOLD_FLAG);
    CHECK(a->request_completion_flags == DAT_COMPLETION_EVD_THRESHOLD_FLAG);
    OK(dat_ep_free(made));

    OK(dat_ep_create(side.adapter, side.zone, NULL, NULL, NULL, NULL, &made));
    OK(dat_ep_query(made, DAT_EP_FIELD_ALL, &found));
    CHECK(a->max_recv_dtos == 0 && a->max_request_dtos == 0);
    OK(dat_ep_free(made));
}

static void what_an_endpoint_uses_stays(void)
{
    DAT_EP_HANDLE made;
    OK(dat_lmr_free(side.region));
    OK(dat_ep_create_with_srq(side.adapter, side.zone, side.receives, side.requests, side.connections, shared, &usual, &made));
    DAT_EVD_HANDLE dispatchers[] = {side.receives, side.requests, side.connections};
    for (int i = 0; i < 3; i++)
        FAILS(dat_evd_free(dispatchers[i]), DAT_INVALID_STATE, DAT_INVALID_STATE_EVD_IN_USE);
    FAILS(dat_srq_free(shared), DAT_INVALID_STATE, DAT_INVALID_STATE_SRQ_IN_USE);
    FAILS(dat_pz_free(side.zone), DAT_INVALID_STATE, DAT_INVALID_STATE_PZ_IN_USE);
    FAILS(dat_ia_close(side.adapter, DAT_CLOSE_GRACEFUL_FLAG), DAT_INVALID_STATE, DAT_INVALID_STATE_IA_IN_USE);
    OK(dat_ep_free(made));
    FAILS(dat_ep_free(made), DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_EP);

    /* No refused row has kept a reference. */
    for (int i = 0; i < 3; i++)
        OK(dat_evd_free(dispatchers[i]));
    OK(dat_evd_free(side.arrivals));
    OK(dat_srq_free(shared));
    OK(dat_pz_free(side.zone));
    OK(dat_pz_free(other_zone));
    OK(dat_ia_close(side.adapter, DAT_CLOSE_GRACEFUL_FLAG));
}

int main(void)
{
    side = open_side();
    stranger = open_side();
    OK(dat_srq_create(side.adapter, side.zone, &(DAT_SRQ_ATTR){4, 1, 0}, &shared));
    OK(dat_pz_create(side.adapter, &freed_zone));
    OK(dat_pz_free(freed_zone));
    OK(dat_pz_create(side.adapter, &other_zone));
    handles();
    attributes();
    with_a_shared_queue();
    defaults();
    what_an_endpoint_uses_stays();

    /* After the last close libdat2 lets go of the provider, and old handles are still refused. */
    OK(dat_ia_close(stranger.adapter, DAT_CLOSE_ABRUPT_FLAG));
    FAILS(dat_pz_free(stranger.zone), DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_PZ);
    OK(dat_ia_close(open_side().adapter, DAT_CLOSE_ABRUPT_FLAG));
}
