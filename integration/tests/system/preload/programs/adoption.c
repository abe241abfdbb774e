/* Runs the check of page adoption that its argument names. The memory map shows what is adopted. */
#include "common.h"
#include <stdatomic.h>

static struct end writer, target;
static size_t page;

static int is_adopted(void *address) {
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[4096];
    uintptr_t start = 0, end = 0;
    while (end <= (uintptr_t)address && fgets(line, sizeof line, maps)) sscanf(line, "%lx-%lx", &start, &end);
    fclose(maps);
    return start <= (uintptr_t)address && strstr(line, "softib-segment") && strstr(line, "-s ");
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

static void overlap(void) {
    char *pages = map_pages(NULL, 6, 'o');
    struct ibv_mr *first = register_and_try(pages, 4 * page);
    struct ibv_mr *inside = register_and_try(pages + page + 7, 1000);
    struct ibv_mr *across = register_and_try(pages + 3 * page, 3 * page);
    CHECK(is_adopted(pages) && !is_adopted(pages + 4 * page));
    CHECK(!ibv_dereg_mr(first) && !ibv_dereg_mr(inside) && is_adopted(pages));
    CHECK(!ibv_dereg_mr(across) && !is_adopted(pages) && is_filled(pages, 'o', 6 * page));
}

/* Transfers of every alignment cross the edges of the adopted part. */
static void unaligned(void) {
    char *pages = map_pages(NULL, 4, 'n'), *start = pages + page - 300;
    size_t length = 2 * page + 600;
    struct ibv_mr *mr = ibv_reg_mr(target.pd, start, length, ALL_ACCESS);
    CHECK(mr && !is_adopted(start) && is_adopted(pages + page) && !is_adopted(pages + 3 * page));
    size_t offsets[] = {0, 290, 300, 1000, length - 310, length - 300}, sizes[] = {10, 20, 300, 5000, length};
    for (int round = 0; round < 6 * 5; round++) {
        size_t offset = offsets[round / 5], size = sizes[round % 5];
        if (offset + size > length || size > BUFFER_BYTES) continue;
        for (size_t index = 0; index < size; index++) writer.buffer[index] = index * 7 + round;
        CHECK(perform(&writer, IBV_WR_RDMA_WRITE, size, start + offset, mr->rkey) == IBV_WC_SUCCESS);
        CHECK(!memcmp(start + offset, writer.buffer, size));
        memset(writer.buffer, 0, size);
        CHECK(perform(&writer, IBV_WR_RDMA_READ, size, start + offset, mr->rkey) == IBV_WC_SUCCESS);
        CHECK(!memcmp(start + offset, writer.buffer, size));
        struct ibv_sge piece = {(uintptr_t)start + offset, size, mr->lkey};
        CHECK(!ibv_post_recv(target.qp, &(struct ibv_recv_wr){.sg_list = &piece, .num_sge = 1}, NULL));
        memset(writer.buffer, 'n', size);
        CHECK(perform(&writer, IBV_WR_SEND, size, NULL, 0) == IBV_WC_SUCCESS);
        CHECK(next_completion(target.cq).status == IBV_WC_SUCCESS && is_filled(pages, 'n', 4 * page));
    }
    CHECK(!ibv_dereg_mr(mr) && !is_adopted(pages + page) && is_filled(pages, 'n', 4 * page));
    /* This fails unless the four pages are one mapping again. */
    CHECK(mremap(pages, 4 * page, 400 * page, MREMAP_MAYMOVE) != MAP_FAILED);
}

/* Memory changes hands or rights without the library being told. */
static void replacement(void) {
    char *pages = map_pages(NULL, 3, 'a');
    struct ibv_mr *old = register_and_try(pages, 3 * page);
    CHECK(!mprotect(pages + 2 * page, page, PROT_READ));
    struct ibv_mr *new = register_and_try(map_pages(pages, 1, 'b'), page);
    CHECK(!ibv_dereg_mr(old) && !ibv_dereg_mr(new) && !is_adopted(pages + page));
    CHECK(is_filled(pages, 'b', page) && is_filled(pages + page, 'a', 2 * page));
    CHECK(read(open("/dev/zero", O_RDONLY), pages + 2 * page, 1) == -1 && errno == EFAULT);
}

static void remapping(void) {
    char *pages = map_pages(NULL, 4, 'r');
    struct ibv_mr *mr = register_and_try(pages + page, 2 * page);
    CHECK(is_adopted(pages + page));
    char *moved = mremap(pages, 4 * page, 400 * page, MREMAP_MAYMOVE);
    CHECK(moved != MAP_FAILED && !ibv_dereg_mr(mr));
    CHECK(is_filled(moved, 'r', 4 * page) && is_filled(moved + 4 * page, 0, 396 * page));

    char *block = memset(malloc(100 * page), 'm', 100 * page);
    mr = register_and_try(block, 100 * page);
    block = realloc(block, 1000 * page);
    CHECK(!ibv_dereg_mr(mr) && is_filled(block, 'm', 100 * page));
}

static void discarding(void) {
    char *pages = map_pages(NULL, 3, 'd');
    struct ibv_mr *mr = register_and_try(pages, 3 * page);
    CHECK(!madvise(pages, page, MADV_DONTNEED) && !madvise(pages + page, page, MADV_FREE));
    CHECK(is_adopted(pages) && is_filled(pages, 0, page) && is_filled(pages + 2 * page, 'd', page));
    CHECK(perform(&writer, IBV_WR_RDMA_READ, 200, pages, mr->rkey) == IBV_WC_SUCCESS);
    CHECK(is_filled(writer.buffer, 0, 200));
}

/* A buffer is freed while it is registered, so the heap itself lies in adopted pages at a fork. */
static void reused_heap(void) {
    enum { BYTES = 100000, PIECES = 500 };
    char *volatile buffer = malloc(BYTES);
    struct ibv_mr *mr = register_and_try(buffer, BYTES);
    free(buffer);
    char *pieces[PIECES];
    int adopted = 0;
    for (int index = 0; index < PIECES; index++) pieces[index] = memset(malloc(150), index, 150);
    for (int index = 0; index < PIECES; index += 50) adopted += is_adopted(pieces[index]);
    CHECK(adopted);
    pid_t child = fork();
    if (child) {
        await_success(child);
        CHECK(!ibv_dereg_mr(mr));
    }
    for (int index = 0; index < PIECES; index++) {
        CHECK(!is_adopted(pieces[index]) && is_filled(pieces[index], index, 150));
        free(memset(pieces[index], 0xff, 150));
    }
}

enum { COUNTED_PAGES = 256 };
static atomic_long rounds, stop;

static void *keep_counting(void *pages) {
    for (; !stop; rounds++)
        for (int index = 0; index < COUNTED_PAGES; index++) ++*(volatile long *)((char *)pages + index * page);
    return NULL;
}

/* A thread that started after the registration writes all through the deregistration. */
static void other_thread(void) {
    char *pages = map_pages(NULL, COUNTED_PAGES, 0), *later = map_pages(NULL, 2, 'l');
    struct ibv_mr *mr = register_and_try(pages, COUNTED_PAGES * page);
    pthread_t thread;
    CHECK(is_adopted(pages) && !pthread_create(&thread, NULL, keep_counting, pages));
    while (!rounds) sched_yield();
    CHECK(!ibv_dereg_mr(mr) && !is_adopted(pages));
    register_and_try(later, 2 * page);
    CHECK(is_adopted(later) == !!getenv("SOFTIB_ADOPT_PAGES"));
    stop = 1;
    CHECK(!pthread_join(thread, NULL));
    for (int index = 0; index < COUNTED_PAGES; index++) CHECK(*(long *)(pages + index * page) == rounds);
    CHECK(!madvise(pages, page, MADV_DONTNEED) && is_filled(pages, 0, page));
}

static void reregistration(void) {
    char *one = map_pages(NULL, 1, '1'), *other = map_pages(NULL, 1, '2');
    struct ibv_mr *mr = register_and_try(one, page);
    CHECK(!ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, other, page, 0));
    CHECK(!is_adopted(one) && is_filled(one, '1', page) && is_adopted(other));
    CHECK(perform(&writer, IBV_WR_RDMA_READ, 200, other, mr->rkey) == IBV_WC_SUCCESS && *writer.buffer == '2');
    CHECK(!ibv_reg_mr(target.pd, one, page, IBV_ACCESS_REMOTE_WRITE) && !is_adopted(one));
}

static void exceptions(void) {
    char stack[3 * page];
    FILE *file = tmpfile();
    CHECK(!ftruncate(fileno(file), page));
    char *others[] = {
        stack + page - (uintptr_t)stack % page,
        mmap(NULL, page, PROT_READ | PROT_WRITE, MAP_SHARED, fileno(file), 0),
        mmap(NULL, page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0),
        map_pages(NULL, 2, 0) + 8,
        map_pages(NULL, 1, 0),
    };
    for (int index = 0; index < 5; index++) {
        CHECK(index < 4 || !mlock(others[index], page));
        struct ibv_mr *mr = register_and_try(others[index], page);
        CHECK(!is_adopted(others[index]) && !ibv_dereg_mr(mr));
    }
}

static void closing(void) {
    transfer(&writer, &target, 'z', BUFFER_BYTES);
    CHECK(is_adopted(target.buffer) && !ibv_close_device(target.pd->context));
    CHECK(!is_adopted(target.buffer) && is_filled(target.buffer, 'z', BUFFER_BYTES));
}

static void nothing(void) {
    transfer(&writer, &target, 'z', BUFFER_BYTES);
    CHECK(!is_adopted(target.buffer));
}

int main(int count, char **arguments) {
    page = getpagesize();
    struct ibv_context *context = open_adapter();
    writer = make_end(context, NULL);
    target = make_end(context, NULL);
    join(&writer, &target);
#define RUN(check) if (!strcmp(arguments[1], #check)) return check(), 0
    RUN(overlap); RUN(unaligned); RUN(replacement); RUN(remapping); RUN(discarding); RUN(reused_heap);
    RUN(other_thread); RUN(reregistration); RUN(exceptions); RUN(closing); RUN(nothing);
    return 2;
}
