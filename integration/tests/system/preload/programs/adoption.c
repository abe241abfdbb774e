/* Run with SOFTIB_ADOPT_PAGES=1. The memory map shows whether pages are adopted. */
#include "common.h"

static struct end writer, target;
static size_t page;

static int is_adopted(void *address) {
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[4096];
    uintptr_t start = 0, end = 0;
    while (end <= (uintptr_t)address && fgets(line, sizeof line, maps)) sscanf(line, "%lx-%lx", &start, &end);
    fclose(maps);
    return start <= (uintptr_t)address && strstr(line, "softib-segment");
}

static char *map_pages(void *place, int count, char value) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (place ? MAP_FIXED : 0);
    return memset(mmap(place, count * page, PROT_READ | PROT_WRITE, flags, -1, 0), value, count * page);
}

/* Registers, and checks that a peer's write and read reach what the program sees. */
static struct ibv_mr *register_and_try(char *address, size_t length) {
    struct ibv_mr *mr = ibv_reg_mr(target.pd, address, length, ALL_ACCESS);
    CHECK(mr);
    char *last = address + length - 200, before = *last;
    memset(writer.buffer, 'w', 200);
    CHECK(perform(&writer, IBV_WR_RDMA_WRITE, 200, last, mr->rkey) == IBV_WC_SUCCESS && is_filled(last, 'w', 200));
    memset(last, before, 200);
    CHECK(perform(&writer, IBV_WR_RDMA_READ, 200, last, mr->rkey) == IBV_WC_SUCCESS);
    CHECK(is_filled(writer.buffer, before, 200));
    return mr;
}

static void check_overlapping_regions(void) {
    char *pages = map_pages(NULL, 6, 'o');
    struct ibv_mr *first = register_and_try(pages, 4 * page);
    struct ibv_mr *inside = register_and_try(pages + page + 7, 1000);
    struct ibv_mr *across = register_and_try(pages + 3 * page, 3 * page);
    CHECK(is_adopted(pages) && !is_adopted(pages + 4 * page));
    CHECK(!ibv_dereg_mr(first) && !ibv_dereg_mr(inside) && is_adopted(pages));
    CHECK(!ibv_dereg_mr(across) && !is_adopted(pages) && is_filled(pages, 'o', 6 * page));
}

static void check_unmapping(void) {
    char *pages = map_pages(NULL, 3, 'a');
    struct ibv_mr *old = register_and_try(pages, 3 * page);
    CHECK(!munmap(pages, page) && !mprotect(pages + 2 * page, page, PROT_READ));
    struct ibv_mr *new = register_and_try(map_pages(pages, 1, 'b'), page);
    CHECK(!ibv_dereg_mr(old) && !ibv_dereg_mr(new) && !is_adopted(pages + page));
    CHECK(is_filled(pages, 'b', page) && is_filled(pages + page, 'a', 2 * page));
    CHECK(read(open("/dev/zero", O_RDONLY), pages + 2 * page, 1) == -1 && errno == EFAULT);
}

static void check_reregistration_and_refusal(void) {
    char *one = map_pages(NULL, 1, '1'), *other = map_pages(NULL, 1, '2');
    struct ibv_mr *mr = register_and_try(one, page);
    CHECK(!ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, other, page, 0));
    CHECK(!is_adopted(one) && is_filled(one, '1', page) && is_adopted(other));
    CHECK(perform(&writer, IBV_WR_RDMA_READ, 200, other, mr->rkey) == IBV_WC_SUCCESS && *writer.buffer == '2');
    CHECK(!ibv_reg_mr(target.pd, one, page, IBV_ACCESS_REMOTE_WRITE) && !is_adopted(one));
}

static void check_what_is_left_alone(void) {
    char stack[3 * page];
    FILE *file = tmpfile();
    CHECK(!ftruncate(fileno(file), page));
    char *others[] = {
        stack + page - (uintptr_t)stack % page,
        mmap(NULL, page, PROT_READ | PROT_WRITE, MAP_SHARED, fileno(file), 0),
        mmap(NULL, page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0),
        map_pages(NULL, 2, 0) + 8,
    };
    for (int index = 0; index < 4; index++) {
        struct ibv_mr *mr = register_and_try(others[index], page);
        CHECK(!is_adopted(others[index]) && !ibv_dereg_mr(mr));
    }
}

int main(void) {
    page = getpagesize();
    struct ibv_context *context = open_adapter();
    writer = make_end(context, NULL);
    target = make_end(context, NULL);
    join(&writer, &target);
    check_overlapping_regions();
    check_unmapping();
    check_reregistration_and_refusal();
    check_what_is_left_alone();
    transfer(&writer, &target, 'z', BUFFER_BYTES);
    CHECK(is_adopted(target.buffer) && !ibv_close_device(context));
    CHECK(!is_adopted(target.buffer) && is_filled(target.buffer, 'z', BUFFER_BYTES));
}
