/* Reaches libibverbs only through `dlopen` and `dlvsym`, as NCCL does. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>

static void *library;

#define FROM_LIBRARY(name) ((typeof(&name))dlvsym(library, #name, "IBVERBS_1.1"))
#undef ibv_reg_mr
#undef ibv_query_port
#define ibv_get_device_list FROM_LIBRARY(ibv_get_device_list)
#define ibv_free_device_list FROM_LIBRARY(ibv_free_device_list)
#define ibv_open_device FROM_LIBRARY(ibv_open_device)
#define ibv_query_port(context, port, attributes) FROM_LIBRARY(ibv_query_port)(context, port, (void *)attributes)
#define ibv_alloc_pd FROM_LIBRARY(ibv_alloc_pd)
#define ibv_reg_mr FROM_LIBRARY(ibv_reg_mr)
#define ibv_create_cq FROM_LIBRARY(ibv_create_cq)
#define ibv_modify_qp FROM_LIBRARY(ibv_modify_qp)
#define ibv_create_qp_ex(context, options) FROM_LIBRARY(ibv_create_qp)((options)->pd, (void *)options)
#include "common.h"

int main(void) {
    CHECK(!dlsym(RTLD_DEFAULT, "ibv_open_device"));
    CHECK(library = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL));
    struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
    CHECK(context);
    /* The provider has no XRC, so this shows that the tables are ours from the start. */
    struct ibv_xrcd_init_attr options = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};
    CHECK(ibv_open_xrcd(context, &options));
    struct end one = make_end(context, NULL), other = make_end(context, NULL);
    join(&one, &other);
    transfer(&one, &other, 's', 10);
    transfer(&other, &one, 'l', 10000);
}
