/*
 * Runs seeded sequences of verbs, legal and illegal, on the first adapter.
 *
 *   sequences FIRST_SEED COUNT QUIET_MILLISECONDS
 *
 * Each step is a line of fields with tabs between them: the seed, the step, and then its outcome
 * as NAME=VALUE. A step depends on the seed and on earlier outcomes, and on nothing else.
 */
#define _GNU_SOURCE
#include "rig.h"

#include "objects.h"
#include "outcome.h"
#include "requests.h"

enum { STEPS = 12 };

typedef int step(struct end *);

static step *choose_step(struct end *end) {
    if (state_of(end) != IBV_QPS_RTS && chance(70))
        return state_of(end) == IBV_QPS_ERR && chance(70) ? reconnect_step : modify_step;
    if (chance(55))
        return request_step;
    if (transport != IBV_QPT_UD && chance(25))
        return chance(80) ? window_step : restrict_step;
    return ONE_OF(step *, receive_step, modify_step, modify_step, arm_step, arm_step, query_step, object_step, object_step);
}

static void print_end(struct end *end) {
    struct ibv_qp_attr now;
    struct ibv_qp_init_attr made;
    CHECK(!ibv_query_qp(end->qp, &now, IBV_QP_STATE | IBV_QP_ACCESS_FLAGS, &made));
    bool is_restricted = transport != IBV_QPT_UD && now.qp_state != IBV_QPS_RESET && now.qp_access_flags != REMOTE_ACCESS;
    printf("%s%s%s%s%s%s", state_name(now.qp_state), end->shared ? "+srq" : "", end->is_window_bound ? "+window" : "",
           is_restricted ? "+restricted" : "", end->has_posted_early ? "+early" : "",
           end->was_reset ? "+reset" : "");
}

static void run_sequence(uint64_t seed) {
    random_state = seed;
    make_rig();
    for (int i = 0; i < STEPS; i++) {
        struct end *end = &ends[below(2)];
        fill_buffers();
        printf("%lu\t%s ", seed, transport == IBV_QPT_RC ? "RC" : transport == IBV_QPT_UC ? "UC" : "UD");
        print_end(end);
        printf(" to ");
        print_end(peer_of(end));
        printf(": ");
        print_outcome(end, choose_step(end)(end));
    }
    free_rig();
}

int main(int count, char **words) {
    CHECK(count == 4);
    uint64_t first = strtoull(words[1], NULL, 0), sequences = strtoull(words[2], NULL, 0);
    quiet_milliseconds = atoi(words[3]);
    setlinebuf(stdout);
    open_adapter();
    for (uint64_t seed = first; seed != first + sequences; seed++)
        run_sequence(seed);
    return 0;
}
