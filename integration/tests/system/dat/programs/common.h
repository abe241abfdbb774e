/* What the DAT test programs share. Each checks itself, and exits with 1 at the first failure. */
#include <arpa/inet.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <dat2/udat.h>
#include <dat2/dat_ib_extensions.h>

#define PATIENCE (150 * 1000 * 1000)
#define ERROR(type, subtype) ((DAT_RETURN)(DAT_CLASS_ERROR | (type) | (subtype)))
#define EVERY_STREAM (DAT_EVD_DEFAULT_FLAG | DAT_EVD_SOFTWARE_FLAG)

#define CHECK(condition) \
    do { \
        if (!(condition)) { \
            fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition); \
            exit(1); \
        } \
    } while (0)
#define OK(call) returns(__LINE__, #call, call, DAT_SUCCESS)
#define FAILS(call, type, subtype) returns(__LINE__, #call, call, ERROR(type, subtype))
#define NEXT(dispatcher, number) next_event(__LINE__, dispatcher, number)

static inline void returns(int line, const char *what, DAT_RETURN found, DAT_RETURN wanted)
{
    if (found == wanted)
        return;
    const char *type = "?", *subtype = "?";
    dat_strerror(found, &type, &subtype);
    fprintf(stderr, "line %d: %s: %#x (%s %s), not %#x\n", line, what, found, type, subtype, wanted);
    exit(1);
}

static inline DAT_EVENT next_event(int line, DAT_EVD_HANDLE dispatcher, unsigned number)
{
    DAT_EVENT event;
    DAT_COUNT more;
    returns(line, "dat_evd_wait", dat_evd_wait(dispatcher, PATIENCE, 1, &event, &more), DAT_SUCCESS);
    returns(line, "the event's number", event.event_number, number);
    CHECK(event.evd_handle == dispatcher);
    return event;
}

/* An open adapter, with one of everything that an endpoint needs. */
struct side {
    DAT_IA_HANDLE adapter;
    DAT_IA_ATTR limits;
    DAT_PZ_HANDLE zone;
    DAT_EVD_HANDLE alarms, arrivals, connections, receives, requests;
    DAT_LMR_HANDLE region;
    DAT_LMR_CONTEXT local_key;
    DAT_RMR_CONTEXT remote_key;
    char *memory;
};

enum { MEMORY_BYTES = 4096 };

static inline DAT_EVD_HANDLE dispatcher(const struct side *side, int length, int streams)
{
    DAT_EVD_HANDLE made;
    OK(dat_evd_create(side->adapter, length, NULL, streams, &made));
    return made;
}

static inline struct side open_side(void)
{
    struct side side = {.memory = calloc(1, MEMORY_BYTES)};
    OK(dat_ia_open("softib", 8, &side.alarms, &side.adapter));
    OK(dat_ia_query(side.adapter, NULL, DAT_IA_FIELD_ALL, &side.limits, 0, NULL));
    OK(dat_pz_create(side.adapter, &side.zone));
    side.arrivals = dispatcher(&side, 16, DAT_EVD_CR_FLAG);
    side.connections = dispatcher(&side, 16, DAT_EVD_CONNECTION_FLAG);
    side.receives = dispatcher(&side, 64, DAT_EVD_DTO_FLAG);
    side.requests = dispatcher(&side, 64, DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG);
    DAT_REGION_DESCRIPTION where = {.for_va = side.memory};
    OK(dat_lmr_create(side.adapter, DAT_MEM_TYPE_VIRTUAL, where, MEMORY_BYTES, side.zone, DAT_MEM_PRIV_ALL_FLAG,
                      DAT_VA_TYPE_VA, &side.region, &side.local_key, &side.remote_key, NULL, NULL));
    return side;
}

static inline DAT_EP_HANDLE endpoint(const struct side *side)
{
    DAT_EP_HANDLE made;
    OK(dat_ep_create(side->adapter, side->zone, side->receives, side->requests, side->connections, NULL, &made));
    return made;
}

static inline DAT_EP_STATE state_of(DAT_EP_HANDLE endpoint)
{
    DAT_EP_STATE state;
    OK(dat_ep_get_status(endpoint, &state, NULL, NULL));
    return state;
}

static inline DAT_CONN_QUAL listen_anywhere(const struct side *side, DAT_PSP_FLAGS flags)
{
    DAT_CONN_QUAL qualifier;
    DAT_PSP_HANDLE point;
    OK(dat_psp_create_any(side->adapter, &qualifier, side->arrivals, flags, &point));
    return qualifier;
}

static inline DAT_RETURN call(DAT_EP_HANDLE from, const struct side *to, DAT_CONN_QUAL qualifier)
{
    return dat_ep_connect(from, to->limits.ia_address_ptr, qualifier, DAT_TIMEOUT_INFINITE, 6, "hello",
                          DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG);
}

static inline DAT_CR_HANDLE arrival(const struct side *side)
{
    return NEXT(side->arrivals, DAT_CONNECTION_REQUEST_EVENT).event_data.cr_arrival_event_data.cr_handle;
}

static inline void both_established(const struct side *one, const struct side *other)
{
    NEXT(one->connections, DAT_CONNECTION_EVENT_ESTABLISHED);
    NEXT(other->connections, DAT_CONNECTION_EVENT_ESTABLISHED);
}

static inline void join(const struct side *client, DAT_EP_HANDLE active, const struct side *server,
                        DAT_EP_HANDLE passive)
{
    OK(call(active, server, listen_anywhere(server, DAT_PSP_CONSUMER_FLAG)));
    OK(dat_cr_accept(arrival(server), passive, 0, NULL));
    both_established(client, server);
}

static inline DAT_LMR_TRIPLET local(const struct side *side, int offset, int length)
{
    return (DAT_LMR_TRIPLET){(uintptr_t)side->memory + offset, length, side->local_key};
}

static inline DAT_DTO_COOKIE cookie(uint64_t number)
{
    return (DAT_DTO_COOKIE){.as_64 = number};
}

static inline DAT_RETURN post_send(const struct side *side, DAT_EP_HANDLE endpoint, const char *text, int number)
{
    DAT_LMR_TRIPLET segment = local(side, 0, strlen(strcpy(side->memory, text)) + 1);
    return dat_ep_post_send(endpoint, 1, &segment, cookie(number), DAT_COMPLETION_DEFAULT_FLAG);
}

/* Where a receive puts its message. */
enum { INBOX = 1024 };

static inline DAT_RETURN post_receive(const struct side *side, DAT_EP_HANDLE endpoint, int number)
{
    DAT_LMR_TRIPLET segment = local(side, INBOX, 512);
    return dat_ep_post_recv(endpoint, 1, &segment, cookie(number), DAT_COMPLETION_DEFAULT_FLAG);
}

#define COMPLETES(dispatcher, number, wanted) \
    do { \
        DAT_DTO_COMPLETION_EVENT_DATA done = \
            NEXT(dispatcher, DAT_DTO_COMPLETION_EVENT).event_data.dto_completion_event_data; \
        returns(__LINE__, "the completion's status", done.status, wanted); \
        CHECK(done.user_cookie.as_64 == (uint64_t)(number)); \
    } while (0)

static inline void carries_a_message(const struct side *from, DAT_EP_HANDLE sender, const struct side *to,
                                     DAT_EP_HANDLE receiver)
{
    memset(to->memory + INBOX, 0, 512);
    OK(post_receive(to, receiver, 71));
    OK(post_send(from, sender, "a message", 72));
    COMPLETES(to->receives, 71, DAT_DTO_SUCCESS);
    COMPLETES(from->requests, 72, DAT_DTO_SUCCESS);
    CHECK(strcmp(to->memory + INBOX, "a message") == 0);
}
