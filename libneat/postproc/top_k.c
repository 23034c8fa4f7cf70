// SPDX-License-Identifier: Apache-2.0
/* A classifier's best classes. */
#include <math.h>
#include <neat/postprocess.h>
#include <stdbool.h>

#include "error.h"

/* How far a dequantised probability, or the sum of them all, may be above 1. */
#define ROUNDING 0.02

static bool is_worse(struct neat_prediction a, struct neat_prediction b)
{
	return a.score < b.score || (a.score == b.score && a.class_index > b.class_index);
}

/* Put @entry at or below @at, in a binary heap whose root is its worst entry. */
static void sift_down(struct neat_prediction *heap, uint32_t count, uint32_t at,
		      struct neat_prediction entry)
{
	for (uint32_t child; (child = 2 * at + 1) < count; at = child) {
		if (child + 1 < count && is_worse(heap[child + 1], heap[child]))
			child++;
		if (!is_worse(heap[child], entry))
			break;
		heap[at] = heap[child];
	}
	heap[at] = entry;
}

static void select_best(const float *scores, uint32_t count, struct neat_prediction *best,
			uint32_t k)
{
	for (uint32_t i = k; i--;)
		sift_down(best, k, i, (struct neat_prediction){ i, scores[i] });
	for (uint32_t i = k; i < count; i++) {
		if (scores[i] > best->score)
			sift_down(best, k, 0, (struct neat_prediction){ i, scores[i] });
	}
	while (--k) {
		struct neat_prediction last = best[k];

		best[k] = best[0];
		sift_down(best, k, 0, last);
	}
}

int neat_top_k(const float *scores, uint32_t count, uint32_t flags, struct neat_prediction *best,
	       uint32_t k)
{
	bool logits = false;
	double total = 0;
	float highest;

	if (flags & ~NEAT_TOP_K_LOGITS)
		return fail(EINVAL, "unknown flags %#x for neat_top_k", flags);
	if (count > INT32_MAX)
		return fail(EINVAL, "%u scores are too many to rank", count);
	for (uint32_t i = 0; i < count; i++) {
		total += scores[i];
		logits |= scores[i] < 0;
	}
	k = k < count ? k : count;
	if (!k || isnan(total))
		return 0;

	select_best(scores, count, best, k);
	highest = best->score;
	if (isinf(highest))
		return 0;
	if (highest > 1 + ROUNDING || ((flags & NEAT_TOP_K_LOGITS) && fabs(total - 1) > ROUNDING))
		logits = true;
	if (!logits)
		return k;

	total = 0;
	for (uint32_t i = 0; i < count; i++)
		total += expf(scores[i] - highest);
	for (uint32_t i = 0; i < k; i++)
		best[i].score = expf(best[i].score - highest) / total;
	return k;
}
