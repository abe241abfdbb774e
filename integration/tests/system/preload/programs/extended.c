/* Verbs and corners that the stock programs leave out. */
#include "common.h"
#include <arpa/inet.h>

static struct ibv_context *context;

static uint64_t adapter_time(void) {
    struct ibv_values_ex values = {.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
    CHECK(!ibv_query_rt_values_ex(context, &values));
    return values.raw_clock.tv_nsec;
}

static void check_timestamps_and_batches(void) {
    struct ibv_cq_init_attr_ex options = {
        .cqe = 8, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_IMM | IBV_WC_EX_WITH_BYTE_LEN};
    struct ibv_cq_ex *cq = ibv_create_cq_ex(context, &options);
    CHECK(cq);
    struct ibv_modify_cq_attr moderation = {IBV_CQ_ATTR_MODERATE, {4, 10}};
    CHECK(!ibv_modify_cq(ibv_cq_ex_to_cq(cq), &moderation));
    struct end sender = make_end(context, NULL), receiver = make_end(context, ibv_cq_ex_to_cq(cq));
    join(&sender, &receiver);
    post_receive(&receiver, 100);
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(sender.qp);

    ibv_wr_start(qp);
    ibv_wr_send(qp);
    ibv_wr_set_inline_data(qp, "aborted", 7);
    ibv_wr_send(qp);
    ibv_wr_abort(qp);

    ibv_wr_start(qp);
    ibv_wr_send(qp);
    ibv_wr_set_inline_data(qp, "refused", 7);
    ibv_wr_send(qp);
    ibv_wr_set_inline_data(qp, sender.buffer, 129);
    CHECK(ibv_wr_complete(qp) == EINVAL);

    uint64_t before = adapter_time();
    char first[] = "in two ";
    ibv_wr_start(qp);
    ibv_wr_send_imm(qp, htonl(0x01020304));
    ibv_wr_set_inline_data_list(qp, 2, (struct ibv_data_buf[]){{first, 7}, {"parts", 6}});
    first[0] = '!';
    CHECK(!ibv_wr_complete(qp));

    while (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){}) == ENOENT) {}
    CHECK(cq->status == IBV_WC_SUCCESS && ibv_wc_read_opcode(cq) == IBV_WC_RECV);
    CHECK(ibv_wc_read_byte_len(cq) == 13 && !strcmp(receiver.buffer, "in two parts"));
    CHECK(ntohl(ibv_wc_read_imm_data(cq)) == 0x01020304);
    CHECK(before <= ibv_wc_read_completion_ts(cq) && ibv_wc_read_completion_ts(cq) <= adapter_time());
    CHECK(ibv_next_poll(cq) == ENOENT);
    ibv_end_poll(cq);
}

static void check_partial_post(void) {
    struct end writer = make_end(context, NULL), target = make_end(context, NULL);
    join(&writer, &target);
    memset(writer.buffer, 'p', 200);
    struct ibv_sge pieces[] = {{(uintptr_t)writer.buffer, 100}, {(uintptr_t)writer.buffer, 100}};
    struct ibv_send_wr taken = {.sg_list = pieces, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE,
                                .send_flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED,
                                .wr.rdma = {(uintptr_t)target.buffer, target.mr->rkey}};
    struct ibv_send_wr too_long = taken, *refused;
    too_long.num_sge = 2;
    taken.next = &too_long;
    CHECK(ibv_post_send(writer.qp, &taken, &refused) == EINVAL && refused == &too_long);
    CHECK(next_completion(writer.cq).status == IBV_WC_SUCCESS);
    CHECK(is_filled(target.buffer, 'p', 100) && !target.buffer[100]);

    too_long.num_sge = 1;
    too_long.send_flags = IBV_SEND_INLINE;
    for (int count = 0; count < DEPTH; count++) CHECK(!ibv_post_send(writer.qp, &too_long, &refused));
    CHECK(ibv_post_send(writer.qp, &too_long, &refused) == ENOMEM);
}

/* A second holder keeps an XRC receive queue pair alive after its maker has let go. */
static void check_shared_xrc_queue_pair(void) {
    struct ibv_xrcd_init_attr file = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, fileno(tmpfile()), O_CREAT};
    struct ibv_context *second = open_adapter();
    struct ibv_xrcd *made = ibv_open_xrcd(context, &file), *opened = ibv_open_xrcd(second, &file);
    CHECK(made && opened);
    struct ibv_qp *maker = ibv_create_qp_ex(context, &(struct ibv_qp_init_attr_ex){
        .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = made});
    CHECK(maker);
    struct ibv_qp *holder = ibv_open_qp(second, &(struct ibv_qp_open_attr){
        IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE, maker->qp_num, opened, NULL,
        IBV_QPT_XRC_RECV});
    CHECK(holder && holder->qp_num == maker->qp_num);
    CHECK(!ibv_destroy_qp(maker));

    struct end from = make_end(context, NULL), to = make_end(second, NULL);
    struct ibv_srq *queue = ibv_create_srq_ex(second, &(struct ibv_srq_init_attr_ex){
        .attr = {4, 1}, .srq_type = IBV_SRQT_XRC, .pd = to.pd, .xrcd = opened, .cq = to.cq,
        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ});
    struct ibv_qp *sender = ibv_create_qp(from.pd, &(struct ibv_qp_init_attr){
        .send_cq = from.cq, .cap = {.max_send_wr = 4, .max_send_sge = 1}, .qp_type = IBV_QPT_XRC_SEND});
    CHECK(queue && sender);
    connect_to(holder, sender->qp_num);
    connect_to(sender, holder->qp_num);

    memset(from.buffer, 'x', 3000);
    struct ibv_recv_wr receive = {.sg_list = &(struct ibv_sge){(uintptr_t)to.buffer, 3000, to.mr->lkey}, .num_sge = 1};
    struct ibv_send_wr send = {.sg_list = &(struct ibv_sge){(uintptr_t)from.buffer, 3000, from.mr->lkey},
                               .num_sge = 1, .opcode = IBV_WR_SEND};
    CHECK(!ibv_get_srq_num(queue, &send.qp_type.xrc.remote_srqn));
    CHECK(!ibv_post_srq_recv(queue, &receive, NULL) && !ibv_post_send(sender, &send, NULL));
    CHECK(next_completion(to.cq).status == IBV_WC_SUCCESS && is_filled(to.buffer, 'x', 3000));
    CHECK(!ibv_destroy_srq(queue) && !ibv_destroy_qp(holder) && !ibv_close_xrcd(opened));
}

static int mappings(void) {
    int lines = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    for (int letter; (letter = getc(maps)) != EOF;) lines += letter == '\n';
    fclose(maps);
    return lines;
}

static void check_that_queue_pairs_cost_few_mappings(void) {
    struct end end = make_end(context, NULL);
    struct ibv_qp_init_attr options = {.send_cq = end.cq, .recv_cq = end.cq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
    int before = mappings();
    for (int count = 0; count < 400; count++) CHECK(ibv_create_qp(end.pd, &options));
    CHECK(mappings() - before < 100);
}

int main(void) {
    context = open_adapter();
    check_timestamps_and_batches();
    check_partial_post();
    check_shared_xrc_queue_pair();
    check_that_queue_pairs_cost_few_mappings();
}
