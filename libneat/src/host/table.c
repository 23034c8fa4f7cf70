// SPDX-License-Identifier: Apache-2.0
/*
 * A segment's shared table. A process may die at any instruction, or scribble on
 * it, so each number read from it is checked before it is used as an index.
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/random.h>
#include <unistd.h>

#include "clock.h"
#include "host.h"

#define ENTRIES_OFFSET ((sizeof(struct header) + 63) / 64 * 64)

int byte_lock(int fd, int command, short type, off_t byte)
{
	struct flock lock = { .l_type = type, .l_start = byte, .l_len = 1 };

	while (fcntl(fd, command, &lock))
		if (errno != EINTR)
			return -errno;
	return 0;
}

/* Whether another descriptor locks @byte. An error counts as yes: nothing in use is freed. */
bool byte_is_locked(int fd, off_t byte)
{
	struct flock lock = { .l_type = F_WRLCK, .l_start = byte, .l_len = 1 };

	return fcntl(fd, F_OFD_GETLK, &lock) || lock.l_type != F_UNLCK;
}

int reopen(int fd)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	return open(path, O_RDWR | O_CLOEXEC);
}

static uint32_t entry_count(const struct neat_segment_info *info)
{
	return strcmp(info->backing, STAND_IN_BACKING) ? info->size / getpagesize() : 1;
}

uint64_t table_file_size(const struct neat_segment_info *info)
{
	uint64_t page = getpagesize(), entries = entry_count(info);
	uint64_t table = ENTRIES_OFFSET + entries * sizeof(struct entry) + runs_bytes(entries);

	return (table + page - 1) / page * page + (is_budget(info) ? 0 : info->size);
}

int table_map(struct host_link *host, int fd)
{
	const struct neat_segment_info *info = &host->link.info;
	uint64_t file_size = table_file_size(info);
	char *base = MAP_FAILED;

	errno = ENOMEM;
	if (file_size <= SIZE_MAX)
		base = mmap(NULL, file_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (base == MAP_FAILED)
		return fail(errno, "can't map the %s of segment '%s': %m. Use a smaller one",
			    SIZE_TEXT(info->size), info->name);
	host->header = (struct header *)base;
	host->file_size = file_size;
	host->page_size = getpagesize();
	host->entries = (struct entry *)(base + ENTRIES_OFFSET);
	runs_place(&host->runs, entry_count(info), host->entries + entry_count(info));
	if (!is_budget(info)) {
		host->data = base + (file_size - info->size);
		return 0;
	}
	host->link.variant = &host_budget_backend;
	host->held = calloc(host->runs.pages, sizeof(*host->held));
	return host->held ? 0 : fail_no_memory();
}

void table_format(struct host_link *host)
{
	struct header *header = host->header;
	uint64_t epoch;

	/* Ids start at random, so that an old one does not name a buffer of a new segment. */
	if (getrandom(&epoch, sizeof(epoch), GRND_NONBLOCK) != sizeof(epoch))
		epoch = (now_ns() ^ getpid()) * UINT64_C(0x9e3779b97f4a7c15);
	header->next_serial = (epoch >> 2) / host->runs.pages + 1;
	header->page_size = host->page_size;
	header->info = host->link.info;
	runs_clear(&host->runs);
	atomic_store(&header->magic, HOST_MAGIC);
}

static uint32_t pages_in(struct host_link *host, uint64_t nbytes)
{
	return (nbytes + host->page_size - 1) / host->page_size;
}

/* How many entries the buffer at @page spans, or 0 if no sane one starts there. */
static uint32_t pages_at(struct host_link *host, uint32_t page)
{
	uint64_t nbytes = *(volatile uint64_t *)&host->entries[page].nbytes;
	uint64_t id = host->entries[page].id;

	if (!id || id % host->runs.pages != page || !nbytes)
		return 0;
	if (host->held)
		return nbytes <= host->link.info.size;
	if (nbytes > (uint64_t)(host->runs.pages - page) * host->page_size)
		return 0;
	return pages_in(host, nbytes);
}

int table_next(struct host_link *host, uint32_t page, uint32_t *count)
{
	for (; page < host->runs.pages && page < host->header->high_water; page++) {
		*count = pages_at(host, page);
		if (*count)
			return page;
	}
	return -1;
}

int table_find(struct host_link *host, uint64_t id)
{
	uint32_t page = id % host->runs.pages;

	return host->entries[page].id == id && pages_at(host, page) ? (int)page : -ENOENT;
}

static void account(struct host_link *host, uint32_t page, uint32_t count, bool used)
{
	uint32_t pages = pages_in(host, host->entries[page].nbytes);

	runs_mark(&host->runs, page, count, used);
	host->header->used_pages += used ? pages : -pages;
	host->header->buffers += used ? 1 : -1;
}

void table_settle(struct host_link *host, uint32_t page)
{
	struct entry *entry = &host->entries[page];
	uint32_t count = pages_at(host, page);
	int strong = !!(entry->tokens & TOKEN_STRONG);
	bool held = entry->tokens;

	for (int word = 0; word < HOST_SLOTS / 64; word++) {
		strong += __builtin_popcountll(entry->holders[word] & ~host->header->weak[word]);
		held |= !!entry->holders[word];
	}
	atomic_store(&entry->status, strong > 1 ? STATUS_SHARED : 0);
	if (!held && count) {
		atomic_store(&entry->id, 0);
		account(host, page, count, false);
	}
}

static void set_bit(uint64_t *slots, int slot, bool value)
{
	uint64_t *word = &slots[slot / 64], bit = UINT64_C(1) << slot % 64;

	*word = value ? *word | bit : *word & ~bit;
}

void table_set_weak(struct host_link *host, int slot, bool weak)
{
	set_bit(host->header->weak, slot, weak);
}

void table_set_holder(struct host_link *host, uint32_t page, int slot, bool holds)
{
	set_bit(host->entries[page].holders, slot, holds);
	table_settle(host, page);
}

static void rebuild(struct host_link *host)
{
	uint32_t count = 0;

	runs_clear(&host->runs);
	host->header->used_pages = host->header->buffers = 0;
	for (int page = 0; (page = table_next(host, page, &count)) >= 0; page += count) {
		account(host, page, count, true);
		table_settle(host, page);
	}
}

static int enter(struct host_link *host, int err)
{
	if (err == -EBADF)
		return fail(ESTALE,
			    "segment '%s' was lost in fork(). Open it again in this process",
			    host->link.info.name);
	if (err)
		return fail(-err, "can't lock segment '%s': %m", host->link.info.name);
	if (atomic_exchange(&host->header->dirty, 1))
		rebuild(host);
	return 0;
}

int table_lock(struct host_link *host)
{
	int64_t start = 0;
	int err;

	while ((err = byte_lock(host->slot_lock.fd, F_OFD_SETLK, F_WRLCK, BYTE_TABLE)) == -EAGAIN)
		if (lock_pause(&start, "segment", host->name))
			return -EBUSY;
	return enter(host, err);
}

int table_lock_patiently(struct host_link *host)
{
	return enter(host, byte_lock(host->slot_lock.fd, F_OFD_SETLKW, F_WRLCK, BYTE_TABLE));
}

void table_unlock(struct host_link *host)
{
	atomic_store(&host->header->dirty, 0);
	byte_lock(host->slot_lock.fd, F_OFD_SETLK, F_UNLCK, BYTE_TABLE);
}

static void vacate(struct host_link *host, int slot)
{
	uint32_t count = 0;

	for (int page = 0; (page = table_next(host, page, &count)) >= 0; page += count)
		table_set_holder(host, page, slot, false);
	host->header->slots[slot].pid = 0;
}

void table_reap(struct host_link *host)
{
	for (int slot = 0; slot < HOST_SLOTS; slot++)
		if (host->header->slots[slot].pid && slot != host->slot_lock.slot &&
		    !byte_is_locked(host->slot_lock.fd, BYTE_SLOTS + slot))
			vacate(host, slot);
	tokens_reap(host);
}

static void sign(struct slot *slot)
{
	char command[sizeof(slot->command) + 1] = "";
	int fd = open("/proc/self/comm", O_RDONLY | O_CLOEXEC);

	if (fd < 0 || read(fd, command, sizeof(command) - 1) < 0)
		snprintf(command, sizeof(command), "%s", program_invocation_short_name);
	if (fd >= 0)
		close(fd);
	command[strcspn(command, "\n")] = '\0';
	memcpy(slot->command, command, sizeof(slot->command));
	slot->pid = getpid();
}

void table_label_slot(struct host_link *host)
{
	sign(&host->header->slots[host->slot_lock.slot]);
}

int table_claim_slot(struct host_link *host, struct slot_lock *slot_lock)
{
	for (int pass = 0; pass < 2; pass++) {
		for (int slot = 0; slot < HOST_SLOTS; slot++) {
			if (host->header->slots[slot].pid ||
			    byte_lock(slot_lock->fd, F_OFD_SETLK, F_WRLCK, BYTE_SLOTS + slot))
				continue;
			sign(&host->header->slots[slot]);
			table_set_weak(host, slot, false);
			slot_lock->slot = slot;
			return 0;
		}
		table_reap(host);
	}
	return fail(EUSERS,
		    "segment '%s' is open %d times, which is the host backend's limit. Close "
		    "handles that are not needed, or share one among threads",
		    host->link.info.name, HOST_SLOTS);
}

static bool is_vacant(struct host_link *host, uint32_t first, uint32_t count)
{
	for (uint32_t page = first; page < first + count; page++)
		if (host->entries[page].id)
			return false;
	return true;
}

static int find_room(struct host_link *host, uint64_t nbytes, uint32_t count)
{
	if ((uint64_t)host->header->used_pages * host->page_size + nbytes > host->link.info.size)
		return -ENOSPC;
	return runs_find(&host->runs, count);
}

int table_carve(struct host_link *host, uint64_t nbytes, uint32_t *page, uint32_t *dirty_pages)
{
	uint32_t count = host->held ? 1 : pages_in(host, nbytes), high_water;
	struct header *header = host->header;
	int first = find_room(host, nbytes, count);
	struct entry *entry;

	if (first < 0 || !is_vacant(host, first, count)) {
		/* Rebuild before reporting no room: the counts and runs may be corrupt. */
		rebuild(host);
		table_reap(host);
		first = find_room(host, nbytes, count);
	}
	if (first < 0)
		return -ENOSPC;

	*page = first;
	high_water = header->high_water;
	*dirty_pages = high_water <= *page ? 0 : MIN(high_water - *page, count);
	header->high_water = MAX(high_water, *page + count);

	entry = &host->entries[first];
	memset(entry->holders, 0, sizeof(entry->holders));
	entry->nbytes = nbytes;
	entry->inode = 0;
	entry->tokens = 0;
	entry->born_ns = now_ns();
	/* Ids wrap, below 2^63, only after 2^36 buffers from even the largest segment. */
	header->next_serial = header->next_serial % (INT64_MAX / host->runs.pages - 1) + 1;
	atomic_store(&entry->id, header->next_serial * host->runs.pages + first);
	account(host, first, count, true);
	table_set_holder(host, first, host->slot_lock.slot, true);
	return 0;
}
