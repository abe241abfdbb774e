/* Memory regions, their binding, and shared receive queues. */
#include "common.h"

static struct side client, server;

static void the_provider_describes_itself(void)
{
    DAT_PROVIDER_ATTR found;
    OK(dat_ia_query(client.adapter, NULL, 0, NULL, DAT_PROVIDER_FIELD_ALL, &found));
    CHECK(strcmp(found.provider_name, "softib") == 0 && found.max_private_data_size == 56);
    CHECK(found.ep_creator == DAT_PSP_CREATES_EP_IFASKED && found.srq_supported && found.rmr_scope_supported == DAT_RMR_SCOPE_PZ);
    CHECK(strcmp(found.provider_specific_attr[0].name, "DAT_IB_RDMA_READ") == 0);
    CHECK(strcmp(client.limits.adapter_name, "softib0") == 0 && client.limits.extension_supported == DAT_EXTENSION_IB);
}

static void local_regions(void)
{
    DAT_LMR_HANDLE copy;
    DAT_LMR_PARAM found;
    DAT_REGION_DESCRIPTION same = {.for_lmr_handle = client.region}, unmapped = {.for_va = (void *)4096};
    OK(dat_lmr_create(client.adapter, DAT_MEM_TYPE_LMR, same, 0, client.zone, DAT_MEM_PRIV_READ_FLAG, DAT_VA_TYPE_VA,
                      &copy, NULL, NULL, NULL, NULL));
    OK(dat_lmr_query(copy, DAT_LMR_FIELD_ALL, &found));
    CHECK(found.registered_address == (uintptr_t)client.memory && found.registered_size == MEMORY_BYTES);
    CHECK(found.pz_handle == client.zone && found.mem_priv == DAT_MEM_PRIV_READ_FLAG && found.lmr_context != client.local_key);
    OK(dat_lmr_free(copy));
    FAILS(dat_lmr_free(copy), DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_LMR);
    FAILS(dat_lmr_create(client.adapter, DAT_MEM_TYPE_VIRTUAL, unmapped, 64, client.zone, DAT_MEM_PRIV_ALL_FLAG,
                         DAT_VA_TYPE_VA, &copy, NULL, NULL, NULL, NULL), DAT_INVALID_PARAMETER, 0);
}

static DAT_RETURN bind_to(DAT_RMR_HANDLE region, DAT_LMR_TRIPLET part, DAT_EP_HANDLE on, DAT_RMR_CONTEXT *key)
{
    return dat_rmr_bind(region, server.region, &part, DAT_MEM_PRIV_REMOTE_WRITE_FLAG | DAT_MEM_PRIV_REMOTE_READ_FLAG,
                        DAT_VA_TYPE_VA, on, cookie(9), DAT_COMPLETION_DEFAULT_FLAG, key);
}

static void is_bound(DAT_RMR_HANDLE region)
{
    DAT_RMR_BIND_COMPLETION_EVENT_DATA done =
        NEXT(server.requests, DAT_RMR_BIND_COMPLETION_EVENT).event_data.rmr_completion_event_data;
    CHECK(done.rmr_handle == region && done.user_cookie.as_64 == 9 && done.status == DAT_RMR_BIND_SUCCESS);
}

static void a_bound_region_opens_its_part_until_it_is_unbound(void)
{
    DAT_EP_HANDLE active = endpoint(&client), passive = endpoint(&server);
    DAT_RMR_HANDLE region;
    DAT_RMR_PARAM found;
    DAT_RMR_TRIPLET target = {(uintptr_t)server.memory + 2048, 200, 0};
    join(&client, active, &server, passive);
    OK(dat_rmr_create(server.zone, &region));
    FAILS(bind_to(region, local(&server, MEMORY_BYTES - 1, 2), passive, NULL), DAT_INVALID_PARAMETER, DAT_INVALID_ARG3);
    OK(bind_to(region, local(&server, 2048, 200), passive, &target.rmr_context));
    is_bound(region);
    OK(dat_rmr_query(region, DAT_RMR_FIELD_ALL, &found));
    CHECK(found.rmr_context == target.rmr_context && found.lmr_triplet.segment_length == 200);
    FAILS(dat_lmr_free(server.region), DAT_INVALID_STATE, DAT_INVALID_STATE_LMR_IN_USE);

    for (int i = 0; i < 200; i++)
        client.memory[i] = i + 1;
    DAT_LMR_TRIPLET halves[] = {local(&client, 0, 100), local(&client, 100, 101)}, roomy = local(&client, 1000, 500);
    FAILS(dat_ep_post_rdma_write(active, 2, halves, cookie(1), &target, 0), DAT_LENGTH_ERROR, 0);
    halves[1].segment_length = 100;
    OK(dat_ep_post_rdma_write(active, 2, halves, cookie(1), &target, DAT_COMPLETION_SUPPRESS_FLAG));
    OK(dat_ep_post_rdma_read(active, 1, &roomy, cookie(2), &target, 0));
    DAT_DTO_COMPLETION_EVENT_DATA read = NEXT(client.requests, DAT_DTO_COMPLETION_EVENT).event_data.dto_completion_event_data;
    CHECK(read.status == DAT_DTO_SUCCESS && read.user_cookie.as_64 == 2 && read.ep_handle == active);
    CHECK(read.operation == DAT_DTO_RDMA_READ && read.transfered_length == 200);
    CHECK(memcmp(server.memory + 2048, client.memory, 200) == 0 && memcmp(client.memory + 1000, client.memory, 200) == 0);

    OK(bind_to(region, local(&server, 0, 0), passive, NULL));
    is_bound(region);
    OK(dat_ep_post_rdma_write(active, 2, halves, cookie(3), &target, 0));
    COMPLETES(client.requests, 3, DAT_DTO_ERR_REMOTE_ACCESS);
    NEXT(client.connections, DAT_CONNECTION_EVENT_BROKEN);
    NEXT(server.connections, DAT_CONNECTION_EVENT_BROKEN);
    OK(dat_rmr_free(region));
}

static void a_shared_queue_reports_its_low_watermark(void)
{
    DAT_SRQ_HANDLE queue;
    DAT_SRQ_PARAM found;
    DAT_EP_HANDLE active = endpoint(&client), passive;
    DAT_EP_ATTR attributes = {.max_request_dtos = 1, .max_request_iov = 1};
    OK(dat_srq_create(server.adapter, server.zone, &(DAT_SRQ_ATTR){2, 1, 0}, &queue));
    OK(dat_ep_create_with_srq(server.adapter, server.zone, server.receives, server.requests, server.connections, queue,
                              &attributes, &passive));
    for (int i = 0; i < 3; i++) {
        DAT_LMR_TRIPLET segment = local(&server, INBOX + 100 * i, 100);
        if (i == 2) {
            FAILS(dat_srq_post_recv(queue, 1, &segment, cookie(i)), DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY);
            OK(dat_srq_resize(queue, 8));
        }
        OK(dat_srq_post_recv(queue, 1, &segment, cookie(i)));
    }
    FAILS(dat_srq_set_lw(queue, 9), DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);
    OK(dat_srq_set_lw(queue, 2));
    OK(dat_srq_query(queue, DAT_SRQ_FIELD_ALL, &found));
    CHECK(found.max_recv_dtos == 8 && found.low_watermark == 2 && found.pz_handle == server.zone);

    join(&client, active, &server, passive);
    for (int i = 0; i < 2; i++) {
        OK(post_send(&client, active, "shared", i));
        COMPLETES(client.requests, i, DAT_DTO_SUCCESS);
        COMPLETES(server.receives, i, DAT_DTO_SUCCESS);
        CHECK(strcmp(server.memory + INBOX + 100 * i, "shared") == 0);
    }
    DAT_ASYNCH_ERROR_EVENT_DATA alarm = NEXT(server.alarms, DAT_ASYNC_ERROR_EP_BROKEN).event_data.asynch_error_event_data;
    CHECK(alarm.dat_handle == queue && alarm.reason == DAT_SRQ_LOW_WATERMARK_EVENT);
}

int main(void)
{
    client = open_side();
    server = open_side();
    the_provider_describes_itself();
    local_regions();
    a_bound_region_opens_its_part_until_it_is_unbound();
    a_shared_queue_reports_its_low_watermark();
}
