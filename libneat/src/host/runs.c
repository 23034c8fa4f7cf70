// SPDX-License-Identifier: Apache-2.0
#include "runs.h"

#include <errno.h>
#include <string.h>

static uint32_t words_for(uint32_t pages)
{
	uint32_t words = 1;

	while (words * 64 < pages)
		words *= 2;
	return words;
}

size_t runs_bytes(uint32_t pages)
{
	return words_for(pages) * (sizeof(uint64_t) + 2 * sizeof(struct span));
}

void runs_place(struct runs *runs, uint32_t pages, void *memory)
{
	runs->pages = pages;
	runs->words = words_for(pages);
	runs->used = memory;
	runs->spans = (struct span *)(runs->used + runs->words);
}

static struct span span_of_word(uint64_t used)
{
	struct span span = { 64, 64, 64 };

	if (!used)
		return span;
	span = (struct span){ .head = __builtin_ctzll(used), .tail = __builtin_clzll(used) };
	for (uint64_t vacant = ~used; vacant; vacant &= vacant >> 1)
		span.longest++;
	return span;
}

static struct span span_of_pair(struct span left, struct span right, uint32_t half)
{
	uint32_t longest = left.longest > right.longest ? left.longest : right.longest;

	return (struct span){
		.head = left.head == half ? half + right.head : left.head,
		.tail = right.tail == half ? half + left.tail : right.tail,
		.longest = left.tail + right.head > longest ? left.tail + right.head : longest,
	};
}

void runs_mark(struct runs *runs, uint32_t first, uint32_t count, bool used)
{
	uint32_t last = first + count - 1, low = first / 64, high = last / 64;
	struct span *spans = runs->spans;

	for (uint32_t word = low; word <= high; word++) {
		uint64_t mask = UINT64_MAX;

		if (word == low)
			mask &= UINT64_MAX << first % 64;
		if (word == high)
			mask &= UINT64_MAX >> (63 - last % 64);
		runs->used[word] = used ? runs->used[word] | mask : runs->used[word] & ~mask;
		spans[runs->words + word] = span_of_word(runs->used[word]);
	}
	low += runs->words;
	high += runs->words;
	for (uint32_t half = 64; low > 1; half *= 2) {
		low /= 2;
		high /= 2;
		for (uint32_t node = low; node <= high; node++)
			spans[node] = span_of_pair(spans[2 * node], spans[2 * node + 1], half);
	}
}

void runs_clear(struct runs *runs)
{
	/* Pages past the end stay marked as used, and a span of zeroes says the same. */
	memset(runs->used, 0xff, runs->words * sizeof(*runs->used));
	memset(runs->spans, 0, 2 * runs->words * sizeof(*runs->spans));
	runs_mark(runs, 0, runs->pages, false);
}

static uint32_t descend(const struct runs *runs, uint32_t count)
{
	uint32_t node = 1, first = 0;
	uint64_t starts;

	for (uint32_t half = runs->words * 32; node < runs->words; half /= 2) {
		struct span left = runs->spans[2 * node], right = runs->spans[2 * node + 1];

		node *= 2;
		if (left.longest >= count)
			continue;
		if (left.tail + right.head >= count)
			return first + half - left.tail;
		node++;
		first += half;
	}
	starts = ~runs->used[node - runs->words];
	for (uint32_t i = 1; i < count && starts; i++)
		starts &= starts >> 1;
	return starts ? first + __builtin_ctzll(starts) : UINT32_MAX;
}

int runs_find(const struct runs *runs, uint32_t count)
{
	uint32_t first;

	if (count > runs->pages || *runs_longest(runs) < count)
		return -ENOSPC;
	first = descend(runs, count);
	return first <= runs->pages - count ? (int)first : -ENOSPC;
}
