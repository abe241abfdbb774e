/*
 * UDP in batches of 32, by sendmmsg and recvmmsg, between the two machines of
 * scripts/two-machines. The receiver prints the bytes a second that reached it.
 *
 *   batched_udp receive | batched_udp send SIZE
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <time.h>

enum { BATCH = 32, ROOM = 4096, PORT = 19766 };

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

int main(int count, char **words)
{
    static char bytes[BATCH][ROOM];
    static struct iovec pieces[BATCH];
    static struct mmsghdr batch[BATCH];
    int is_sender = count == 3, end = socket(AF_INET, SOCK_DGRAM, 0), buffer = 8 << 20;
    for (int i = 0; i < BATCH; i++) {
        pieces[i] = (struct iovec){bytes[i], is_sender ? atoi(words[2]) : ROOM};
        batch[i].msg_hdr = (struct msghdr){.msg_iov = &pieces[i], .msg_iovlen = 1};
    }
    struct sockaddr_in place = {AF_INET, htons(PORT), {inet_addr("10.77.0.1")}, {0}};
    struct sockaddr *address = (struct sockaddr *)&place;
    if (is_sender) {
        if (connect(end, address, sizeof place))
            return 1;
        for (double start = now(); now() < start + 1;)
            sendmmsg(end, batch, BATCH, 0);
        return 0;
    }

    /* The listener only shows `softib wait` that the receiver is ready. */
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(end, SOL_SOCKET, SO_RCVBUF, &buffer, sizeof buffer);
    if (bind(end, address, sizeof place) || bind(listener, address, sizeof place) ||
        listen(listener, 1) || recv(end, bytes, ROOM, 0) < 0)
        return 1;
    setsockopt(end, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 300000}, sizeof(struct timeval));
    double start = now(), last = start, total = 0;
    for (int taken; (taken = recvmmsg(end, batch, BATCH, MSG_WAITFORONE, NULL)) > 0; last = now())
        total += taken * batch[0].msg_len;
    printf("%.0f\n", total / (last - start));
    return 0;
}
