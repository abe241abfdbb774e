/* A registered buffer is unmapped. Short messages take another way than long ones. */
#include "common.h"

int main(void) {
    struct ibv_context *context = open_adapter();
    for (uint32_t length = 8; length <= 8000; length *= 1000) {
        struct end sender = make_end(context, NULL), receiver = make_end(context, NULL);
        struct end writer = make_end(context, NULL), target = make_end(context, NULL);
        struct end source = make_end(context, NULL), sink = make_end(context, NULL);
        join(&sender, &receiver);
        join(&writer, &target);
        join(&source, &sink);

        post_receive(&receiver, length);
        CHECK(!munmap(sender.buffer, BUFFER_BYTES));
        CHECK(perform(&sender, IBV_WR_SEND, length, NULL, 0) == IBV_WC_LOC_PROT_ERR);

        CHECK(!munmap(target.buffer, BUFFER_BYTES));
        enum ibv_wc_status status = perform(&writer, IBV_WR_RDMA_WRITE, length, target.buffer, target.mr->rkey);
        CHECK(status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_REM_OP_ERR);

        post_receive(&sink, length);
        CHECK(!munmap(sink.buffer, BUFFER_BYTES));
        perform(&source, IBV_WR_SEND, length, NULL, 0);
        CHECK(next_completion(sink.cq).status == IBV_WC_LOC_PROT_ERR);
    }
    struct end one = make_end(context, NULL), other = make_end(context, NULL);
    join(&one, &other);
    transfer(&one, &other, 'u', 8000);
}
