#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/umad.h>
#include <infiniband/umad_types.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition) \
    do { \
        if (!(condition)) { \
            fprintf(stderr, "line %d: %s (errno %d)\n", __LINE__, #condition, errno); \
            exit(1); \
        } \
    } while (0)

enum { VENDOR = 0x35, HEADERS = 40, DATA = 300000, IS_SM = 2 };
static uint8_t oui[3] = {0x12, 0x34, 0x56};
static long set_only[2] = {1 << UMAD_METHOD_SET};

static umad_port_t own_port(void) {
    umad_port_t port;
    CHECK(umad_get_port(NULL, 0, &port) == 0);
    return port;
}

/* A Set from this port to itself. */
static void *request(int length) {
    void *packet = calloc(1, umad_size() + length);
    struct umad_vendor_packet *mad = umad_get_mad(packet);
    mad->mad_hdr = (struct umad_hdr){1, VENDOR, 1, UMAD_METHOD_SET, .tid = htobe64(77)};
    memcpy(mad->oui, oui, sizeof oui);
    umad_set_addr(packet, own_port().base_lid, 1, 0, 0);
    return packet;
}

static void check_registration(int port) {
    int agent = umad_register_oui(port, VENDOR, 0, oui, set_only);
    int other_port = umad_open_port(NULL, 0);
    CHECK(agent == 0);
    CHECK(umad_register_oui(other_port, VENDOR, 0, oui, set_only) < 0 && errno == EINVAL);
    CHECK(umad_register(port, UMAD_CLASS_PERF_MGMT, 1, 1, NULL) < 0 && errno == EINVAL);
    CHECK(umad_unregister(port, agent) == 0 && umad_unregister(port, agent) < 0);
    CHECK(umad_send(port, agent, request(256), 256, 0, 0) < 0 && errno == EINVAL);
    CHECK(umad_register_oui(other_port, VENDOR, 0, oui, set_only) == 0);

    uint32_t id;
    struct umad_reg_attr attributes = {.mgmt_class = UMAD_CLASS_SUBN_ADM, .flags = 6};
    CHECK(umad_register2(port, &attributes, &id) == EINVAL);
    attributes.flags = UMAD_USER_RMPP;
    for (uint32_t expected = 0; expected < 32; expected++)
        CHECK(umad_register2(port, &attributes, &id) == 0 && id == expected);
    CHECK(umad_register2(port, &attributes, &id) == ENOMEM);
}

static void check_timeout(int port) {
    int server = umad_register_oui(port, VENDOR, 0, oui, set_only);
    int client = umad_register_oui(port, VENDOR, 0, oui, NULL);
    void *packet = request(512);
    struct umad_hdr *header = umad_get_mad(packet);
    int length = 256;
    CHECK(umad_recv(port, packet, &length, 0) < 0 && errno == EAGAIN);
    CHECK(umad_send(port, client, packet, 257, 0, 0) < 0 && errno == EINVAL);
    CHECK(umad_send(port, client, packet, 256, 5, 1) == 0);
    for (int copy = 0; copy < 2; copy++) {
        length = 256;
        CHECK(umad_recv(port, packet, &length, -1) == server && umad_status(packet) == 0);
        CHECK(length == 256 && be16toh(umad_get_mad_addr(packet)->lid) == own_port().base_lid);
    }
    CHECK(umad_recv(port, packet, &length, -1) == client && umad_status(packet) == ETIMEDOUT);
    CHECK(length == sizeof *header && (uint32_t)be64toh(header->tid) == 77);
    CHECK(be64toh(header->tid) >> 32 != 0);
}

static void check_long(int port) {
    int server = umad_register_oui(port, VENDOR, 1, oui, set_only);
    int client = umad_register_oui(port, VENDOR, 1, oui, NULL);
    void *sent = request(HEADERS + DATA), *received = request(HEADERS + DATA);
    uint8_t *data = (uint8_t *)umad_get_mad(sent) + HEADERS;
    ((struct umad_vendor_packet *)umad_get_mad(sent))->rmpp_hdr.rmpp_rtime_flags = 1;
    for (int index = 0; index < DATA; index++)
        data[index] = index % 251;
    CHECK(umad_send(port, client, sent, HEADERS + DATA, 0, 0) == 0);
    int length = 256;
    CHECK(umad_recv(port, received, &length, -1) == -ENOSPC && length == HEADERS + DATA);
    CHECK(umad_poll(port, 0) == 0);
    CHECK(umad_recv(port, received, &length, -1) == server && length == HEADERS + DATA);
    CHECK(memcmp((uint8_t *)umad_get_mad(received) + HEADERS, data, DATA) == 0);
    CHECK(umad_poll(port, 0) == -ETIMEDOUT);
}

static void check_issm(void) {
    char path[256];
    CHECK(umad_get_issm_path(NULL, 0, path, sizeof path) == 0);
    CHECK((be32toh(own_port().capmask) & IS_SM) == 0);
    int first = open(path, O_RDWR);
    CHECK(first >= 0 && (be32toh(own_port().capmask) & IS_SM) != 0);
    CHECK(open(path, O_RDWR | O_NONBLOCK) < 0 && errno == EAGAIN);
    close(first);
    CHECK(open(path, O_RDWR) >= 0);
}

int main(int count, char **arguments) {
    int port = umad_open_port(NULL, 0);
    CHECK(count == 2 && port >= 0);
    if (strcmp(arguments[1], "registration") == 0)
        check_registration(port);
    else if (strcmp(arguments[1], "timeout") == 0)
        check_timeout(port);
    else if (strcmp(arguments[1], "long") == 0)
        check_long(port);
    else if (strcmp(arguments[1], "issm") == 0)
        check_issm();
    else
        return 2;
    puts("ok");
}
