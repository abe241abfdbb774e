/* Listens at 7000, accepts one connection, and stays until it is killed. */
#include <unistd.h>

#include "common.h"

int main(void)
{
    struct side side = open_side();
    DAT_PSP_HANDLE point;
    OK(dat_psp_create(side.adapter, 7000, side.arrivals, DAT_PSP_CONSUMER_FLAG, &point));
    OK(dat_cr_accept(arrival(&side), endpoint(&side), 0, NULL));
    NEXT(side.connections, DAT_CONNECTION_EVENT_ESTABLISHED);
    puts("connected");
    fflush(stdout);
    pause();
}
