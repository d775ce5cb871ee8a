/* Stands in for libamd_smi.so, with the structures of amdsmi 7.0. It lists cards against HIP's order. */
#include <stdio.h>
#include <string.h>

#include "cards.h"

enum { OK, INVALID, UNSUPPORTED, IO_ERROR = 12, NOT_STARTED = 32, NOT_LOADED = 34 };
enum { LINK_PCIE = 1, LINK_XGMI = 2, TEXT = 256, NO_VALUE = 0xFFFF };

typedef const char *Handle;
typedef struct { uint32_t major, minor, release; const char *build; } Version;
typedef struct { uint32_t render, card, hsa_id, hip_id; char hip_uuid[TEXT]; } Enumeration;
typedef struct {
    char name[TEXT];
    uint32_t pid;
    uint64_t all_memory, engines[8], gtt, cpu, vram;
    char rest[40 + TEXT + 48];
} Process;

/* As the real one does, it learns the cards when it starts. A renumbering then voids every handle. */
static char known[MOST_CARDS][UUID_SIZE];
static int known_count = -1;

static bool is_current(void) {
    for (int n = 0; n < known_count; n++)
        if (strcmp(known[n], model.cards[n].uuid)) return false;
    return known_count == model.count;
}

#define DRIVER() enter(); if (!is_current()) return NOT_STARTED
#define CARD(handle) DRIVER(); Card *card = find(handle); if (!card) return INVALID; if (has(card->traits, "lost")) return IO_ERROR

int amdsmi_init(uint64_t flags) {
    enter();
    puts("The real library prints too.");
    fflush(stdout);
    if (!has(model.driver, "amd")) return NOT_LOADED;
    if (start_error()) return start_error();
    for (known_count = 0; known_count < model.count; known_count++)
        strcpy(known[known_count], model.cards[known_count].uuid);
    return OK;
}

int amdsmi_shut_down(void) { known_count = -1; return OK; }
int amdsmi_get_lib_version(Version *version) { *version = (Version){26, 0, 2, "26.0.2"}; return OK; }

int amdsmi_get_socket_handles(uint32_t *count, Handle *sockets) {
    DRIVER();
    *count = known_count;
    for (int n = 0; sockets && n < known_count; n++) sockets[n] = known[known_count - 1 - n];
    return OK;
}

int amdsmi_get_processor_handles(Handle socket, uint32_t *count, Handle *processors) {
    *count = 1;
    if (processors) *processors = socket;
    return OK;
}

int amdsmi_get_gpu_enumeration_info(Handle h, Enumeration *info) {
    CARD(h);
    uint32_t n = card - model.cards;
    *info = (Enumeration){128 + n, n, n + 1, has(card->traits, "after-gap") ? n + 2 : n};
    if (has(card->traits, "no-hip-id")) info->hip_id = UINT32_MAX;
    strcpy(info->hip_uuid, has(card->traits, "no-serial") ? "GPU-XX" : card->uuid);
    return OK;
}

int amdsmi_get_gpu_device_bdf(Handle h, uint64_t *bdf) { CARD(h); *bdf = (model.count - (card - model.cards)) << 8; return OK; }

/* The name is the structure's first field, and the binding has zeroed the rest. */
int amdsmi_get_gpu_asic_info(Handle h, char *info) { CARD(h); strcpy(info, card->name); return OK; }

int amdsmi_get_gpu_topo_numa_affinity(Handle h, int32_t *node) { CARD(h); *node = card->numa_node; return OK; }

int amdsmi_topo_get_link_type(Handle h, Handle peer, uint64_t *hops, uint32_t *type) {
    CARD(h);
    *type = has(card->links, peer) ? LINK_XGMI : LINK_PCIE;
    *hops = *type == LINK_XGMI ? 1 : 2;
    return OK;
}

enum { GTT = 2 };

/* An integrated card's memory is GTT, beside a small carve-out. Another card has more GTT than VRAM too. */
static bool is_its_memory(const Card *card, uint32_t kind) { return (kind == GTT) == has(card->traits, "integrated"); }

int amdsmi_get_gpu_memory_total(Handle h, uint32_t kind, uint64_t *total) {
    CARD(h);
    *total = is_its_memory(card, kind) ? card->memory : kind == GTT ? 2 * card->memory : 512 << 20;
    return OK;
}

int amdsmi_get_gpu_memory_usage(Handle h, uint32_t kind, uint64_t *usage) {
    CARD(h);
    Holders holders;
    holders_of(card, &holders);
    *usage = is_its_memory(card, kind) ? used(card, &holders) : 0;
    return OK;
}

int amdsmi_get_gpu_activity(Handle h, uint32_t activity[3]) {
    CARD(h);
    Holders holders;
    holders_of(card, &holders);
    activity[0] = has(card->traits, "no-activity") ? NO_VALUE : holders.load < 100 ? holders.load : 100;
    activity[1] = activity[2] = NO_VALUE;
    return OK;
}

int amdsmi_get_gpu_process_list(Handle h, uint32_t *count, Process *processes) {
    CARD(h);
    if (has(card->traits, "no-processes")) return UNSUPPORTED;
    Holders holders;
    holders_of(card, &holders);
    if (*count > (uint32_t)holders.count) *count = holders.count;
    for (uint32_t n = 0; n < *count; n++) {
        uint64_t vram = has(card->traits, "no-sizes") ? 0 : holders.each[n].size, gtt = 2 << 20;
        if (has(card->traits, "integrated")) gtt = vram, vram = 2 << 20;
        processes[n] = (Process){"python", holders.each[n].pid, vram + gtt, .gtt = gtt, .vram = vram};
    }
    return OK;
}
