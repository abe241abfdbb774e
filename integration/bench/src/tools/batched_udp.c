/*
 * UDP between the two machines of scripts/two-machines. The receiver uses recvmmsg and receive
 * offload, and prints the bytes a second that reached it. The sender batches its packets by
 * segmentation offload, as SoftIB does, or by sendmmsg. Nothing is checked, acknowledged or placed.
 *
 *   batched_udp receive | batched_udp offload SIZE | batched_udp sendmmsg SIZE
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <netinet/udp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>

enum { RUN_BYTES = 65000, SENDS = 64, RECEIVES = 8, PORT = 19766 };

static char bytes[RECEIVES][1 << 16];

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static int send_for_a_second(int end, const struct sockaddr_in *place, int size, int offloads)
{
    struct iovec piece = {bytes, offloads ? RUN_BYTES / size * size : size};
    struct mmsghdr batch[SENDS] = {0};
    for (int i = 0; i < SENDS; i++)
        batch[i].msg_hdr = (struct msghdr){.msg_iov = &piece, .msg_iovlen = 1};
    if ((offloads && setsockopt(end, SOL_UDP, UDP_SEGMENT, &size, sizeof size)) ||
        connect(end, (const struct sockaddr *)place, sizeof *place))
        return 1;
    for (double start = now(); now() < start + 1;)
        if (sendmmsg(end, batch, offloads ? 1 : SENDS, 0) < 0)
            return 1;
    return 0;
}

static int receive_until_silence(int end, const struct sockaddr_in *place)
{
    struct iovec pieces[RECEIVES];
    struct mmsghdr batch[RECEIVES] = {0};
    for (int i = 0; i < RECEIVES; i++) {
        pieces[i] = (struct iovec){bytes[i], sizeof bytes[i]};
        batch[i].msg_hdr = (struct msghdr){.msg_iov = &pieces[i], .msg_iovlen = 1};
    }
    /* The listener only shows `softib wait` that the receiver is ready. */
    int listener = socket(AF_INET, SOCK_STREAM, 0), buffer = 8 << 20, on = 1;
    const struct sockaddr *address = (const struct sockaddr *)place;
    if (setsockopt(end, SOL_SOCKET, SO_RCVBUF, &buffer, sizeof buffer) ||
        setsockopt(end, SOL_UDP, UDP_GRO, &on, sizeof on) || bind(end, address, sizeof *place) ||
        bind(listener, address, sizeof *place) || listen(listener, 1) ||
        recv(end, bytes, sizeof bytes[0], 0) < 0)
        return 1;
    setsockopt(end, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 300000}, sizeof(struct timeval));
    double start = now(), last = start, total = 0;
    for (int taken; (taken = recvmmsg(end, batch, RECEIVES, MSG_WAITFORONE, NULL)) > 0; last = now())
        for (int i = 0; i < taken; i++)
            total += batch[i].msg_len;
    printf("%.0f\n", total / (last - start));
    return 0;
}

int main(int count, char **words)
{
    struct sockaddr_in place = {AF_INET, htons(PORT), {inet_addr("10.77.0.1")}, {0}};
    int end = socket(AF_INET, SOCK_DGRAM, 0);
    int failed = count == 3 ? send_for_a_second(end, &place, atoi(words[2]), !strcmp(words[1], "offload"))
                            : receive_until_silence(end, &place);
    if (failed)
        perror("batched_udp");
    return failed;
}
