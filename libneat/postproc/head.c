// SPDX-License-Identifier: Apache-2.0
/*
 * Finding the few candidates that score well, among the thousands in a detector's output.
 *
 * Scores are compared by their "key": the stored bits, read as an integer. That orders quantised
 * scores, and also floats that are not negative, so one loop serves every type.
 */
#include <math.h>
#include <neat/postprocess.h>
#include <stdbool.h>
#include <string.h>

#include "../preproc/half.h"
#include "../preproc/simd.h"
#include "error.h"

#define BOX_FIELDS 4
#define SLACK 0.05f /* how far a quantised probability may lie outside 0 to 1 */
#define BLOCK 2048  /* candidates whose best keys stay in the L1 cache together */
#define GROUP 8	    /* classes that are read in one pass over a block */
#define INLINE static inline __attribute__((always_inline))

/* The size of an element, and the keys of the lowest score that counts and the highest one. */
static const struct {
	int32_t bytes, lowest, highest;
} dtypes[] = {
	[NEAT_DTYPE_FLOAT32] = { 4, 0, 0x7f7fffff },
	[NEAT_DTYPE_FLOAT16] = { 2, 0, 0x7bff },
	[NEAT_DTYPE_INT8] = { 1, INT8_MIN, INT8_MAX },
	[NEAT_DTYPE_UINT8] = { 1, 0, UINT8_MAX },
};

/* The caller's data need not be aligned, and has another declared type. */
typedef int32_t __attribute__((may_alias, aligned(1))) key32;
typedef int16_t __attribute__((may_alias, aligned(1))) key16;

struct scan {
	struct neat_head head;
	const char *data;
	int32_t min_key;
	struct neat_detection *next;
	float bad_score; /* one that is no probability, or 0 */
};

/* Each function that takes @dtype is inlined where that is a constant. */
INLINE int32_t key_at(uint32_t dtype, const char *at)
{
	switch (dtype) {
	case NEAT_DTYPE_FLOAT32:
		return *(const key32 *)at;
	case NEAT_DTYPE_FLOAT16:
		return *(const key16 *)at;
	case NEAT_DTYPE_INT8:
		return *(const int8_t *)at;
	default:
		return *(const uint8_t *)at;
	}
}

INLINE float value_of(uint32_t dtype, const struct neat_head *head, int32_t key)
{
	if (dtype == NEAT_DTYPE_FLOAT32)
		return bits_float(key);
	if (dtype == NEAT_DTYPE_FLOAT16)
		return half_to_float(key);
	return ((float)key - head->zero_point) * head->scale;
}

INLINE const char *field_at(const struct scan *scan, uint32_t candidate, uint32_t field)
{
	return scan->data + candidate * scan->head.candidate_stride +
	       field * scan->head.field_stride;
}

INLINE float field_value(uint32_t dtype, const struct scan *scan, uint32_t candidate,
			 uint32_t field)
{
	return value_of(dtype, &scan->head, key_at(dtype, field_at(scan, candidate, field)));
}

static void check_probability(struct scan *scan, float score)
{
	if ((score < -SLACK || score > 1 + SLACK) && isfinite(score))
		scan->bad_score = score;
}

/* The lowest key that scores min_score or more, found by bisection. */
static int32_t lowest_passing_key(const struct neat_head *head)
{
	int32_t low = dtypes[head->dtype].lowest, high = dtypes[head->dtype].highest + 1;

	while (low < high) {
		int32_t middle = low + (high - low) / 2;

		if (value_of(head->dtype, head, middle) >= head->min_score)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

/* Store a candidate whose best class is the first from @class_index on that has @key. */
INLINE void store(uint32_t dtype, struct scan *scan, uint32_t candidate, uint32_t class_index,
		  int32_t key)
{
	uint32_t first_class = BOX_FIELDS + scan->head.objectness;
	float score = value_of(dtype, &scan->head, key), box[BOX_FIELDS];

	check_probability(scan, score);
	if (scan->head.objectness)
		score *= field_value(dtype, scan, candidate, BOX_FIELDS);
	if (!(score >= scan->head.min_score))
		return;
	/* The bound matters only if another thread or a device is changing the data. */
	while (class_index + 1 < scan->head.classes &&
	       key_at(dtype, field_at(scan, candidate, first_class + class_index)) != key)
		class_index++;
	for (int field = 0; field < BOX_FIELDS; field++)
		box[field] = field_value(dtype, scan, candidate, field);
	*scan->next++ = (struct neat_detection){
		.corners = { box[0] - box[2] / 2, box[1] - box[3] / 2, box[0] + box[2] / 2,
			     box[1] + box[3] / 2 },
		.score = score,
		.class_index = class_index,
		.candidate = candidate,
	};
}

/*
 * Define the two loops that read every score, for keys of one type. They compute in that type, so
 * that a vector holds as many keys as it can.
 *
 * best_in_row: the highest of @count adjacent keys.
 * scan_columns: for heads in which the candidates' scores for one class are adjacent. It notes
 * which group of classes had each best key, so that store() reads few cache lines. With more than
 * 256 groups the note wraps round, and store() only starts its search earlier.
 */
#define DEFINE_LOOPS(type)                                                                         \
	INLINE int32_t best_in_row_##type(const type *keys, uint32_t count)                        \
	{                                                                                          \
		type best = keys[0];                                                               \
		for (uint32_t i = 0; i < count; i++)                                               \
			best = keys[i] > best ? keys[i] : best;                                    \
		return best;                                                                       \
	}                                                                                          \
                                                                                                   \
	INLINE void scan_columns_##type(uint32_t dtype, struct scan *scan, uint32_t start,         \
					size_t count)                                              \
	{                                                                                          \
		const uint32_t last = scan->head.classes - 1;                                      \
		type best[BLOCK], best_group[BLOCK];                                               \
                                                                                                   \
		memcpy(best, field_at(scan, start, BOX_FIELDS), count * sizeof(type));             \
		memset(best_group, 0, count * sizeof(type));                                       \
		for (uint32_t first = 0; first <= last; first += GROUP) {                          \
			const type group = (type)(first / GROUP), *keys[GROUP];                    \
                                                                                                   \
			/* A short last group repeats the last class. */                           \
			for (uint32_t i = 0; i < GROUP; i++)                                       \
				keys[i] = (const type *)field_at(                                  \
					scan, start,                                               \
					BOX_FIELDS + (first + i < last ? first + i : last));       \
			for (size_t c = 0; c < count; c++) {                                       \
				type key = best[c];                                                \
                                                                                                   \
				for (int i = 0; i < GROUP; i++)                                    \
					key = keys[i][c] > key ? keys[i][c] : key;                 \
				best_group[c] = key == best[c] ? best_group[c] : group;            \
				best[c] = key;                                                     \
			}                                                                          \
		}                                                                                  \
		for (size_t c = 0; c < count; c++) {                                               \
			if (__builtin_expect(best[c] >= scan->min_key, 0))                         \
				store(dtype, scan, start + c, (uint8_t)best_group[c] * GROUP,      \
				      best[c]);                                                    \
		}                                                                                  \
	}

DEFINE_LOOPS(key32)
DEFINE_LOOPS(key16)
DEFINE_LOOPS(int8_t)
DEFINE_LOOPS(uint8_t)

INLINE int32_t best_key(uint32_t dtype, const struct scan *scan, uint32_t candidate)
{
	const void *first = field_at(scan, candidate, BOX_FIELDS + scan->head.objectness);
	uint32_t classes = scan->head.classes;
	int32_t best = INT32_MIN;

	if (scan->head.field_stride == dtypes[dtype].bytes) {
		return dtype == NEAT_DTYPE_FLOAT32   ? best_in_row_key32(first, classes)
		       : dtype == NEAT_DTYPE_FLOAT16 ? best_in_row_key16(first, classes)
		       : dtype == NEAT_DTYPE_INT8    ? best_in_row_int8_t(first, classes)
						     : best_in_row_uint8_t(first, classes);
	}
	for (uint32_t i = 0; i < classes; i++) {
		int32_t key = key_at(dtype, (const char *)first + i * scan->head.field_stride);

		best = key > best ? key : best;
	}
	return best;
}

INLINE void scan_rows(uint32_t dtype, struct scan *scan)
{
	for (uint32_t candidate = 0; candidate < scan->head.candidates; candidate++) {
		int32_t key;

		/* No class can score more than the objectness, which rules out most candidates. */
		if (scan->head.objectness) {
			key = key_at(dtype, field_at(scan, candidate, BOX_FIELDS));
			if (key < scan->min_key)
				continue;
			check_probability(scan, value_of(dtype, &scan->head, key));
		}
		key = best_key(dtype, scan, candidate);
		if (key >= scan->min_key)
			store(dtype, scan, candidate, 0, key);
	}
}

INLINE void scan_as(uint32_t dtype, struct scan *scan)
{
	if (scan->head.objectness || scan->head.candidate_stride != dtypes[dtype].bytes) {
		scan_rows(dtype, scan);
		return;
	}
	for (uint32_t start = 0; start < scan->head.candidates; start += BLOCK) {
		uint32_t left = scan->head.candidates - start, count = left < BLOCK ? left : BLOCK;

		if (dtype == NEAT_DTYPE_FLOAT32)
			scan_columns_key32(dtype, scan, start, count);
		else if (dtype == NEAT_DTYPE_FLOAT16)
			scan_columns_key16(dtype, scan, start, count);
		else if (dtype == NEAT_DTYPE_INT8)
			scan_columns_int8_t(dtype, scan, start, count);
		else
			scan_columns_uint8_t(dtype, scan, start, count);
	}
}

INLINE void scan_any(struct scan *scan)
{
	switch (scan->head.dtype) {
	case NEAT_DTYPE_FLOAT32:
		return scan_as(NEAT_DTYPE_FLOAT32, scan);
	case NEAT_DTYPE_FLOAT16:
		return scan_as(NEAT_DTYPE_FLOAT16, scan);
	case NEAT_DTYPE_INT8:
		return scan_as(NEAT_DTYPE_INT8, scan);
	default:
		return scan_as(NEAT_DTYPE_UINT8, scan);
	}
}

/* AVX2, and NEON on Armv7, are optional, so there the scan is compiled twice. */
#if defined(__x86_64__)
#define SIMD_TARGET "avx2"
#elif defined(OPTIONAL_NEON)
#define SIMD_TARGET OPTIONAL_NEON
#endif

#ifdef SIMD_TARGET
static __attribute__((target(SIMD_TARGET))) void scan_simd(struct scan *scan)
{
	scan_any(scan);
}
#endif

static void scan_head(struct scan *scan)
{
#ifdef SIMD_TARGET
	if (strcmp(neat_simd(), "off")) {
		scan_simd(scan);
		return;
	}
#endif
	scan_any(scan);
}

static int check_head(const struct neat_head *head)
{
	int result = struct_check(head, sizeof(*head), "neat_head");

	if (result)
		return result;
	if (head->dtype > NEAT_DTYPE_UINT8)
		return fail(EINVAL, "a head can't have the dtype %u", head->dtype);
	if (!head->classes || head->classes > INT32_MAX || head->candidates > INT32_MAX)
		return fail(EINVAL, "a head can't have %u candidates of %u classes",
			    head->candidates, head->classes);
	if (head->objectness > 1)
		return fail(EINVAL, "objectness is %u. Give 0 or 1", head->objectness);
	if (dtypes[head->dtype].bytes == 1 && !(head->scale > 0 && isfinite(head->scale)))
		return fail(EINVAL, "a head of integers needs a scale above 0, not %g",
			    head->scale);
	if (!(head->min_score >= 0 && head->min_score <= 1))
		return fail(EINVAL, "min_score is %g. Give 0 to 1", head->min_score);
	return 0;
}

int neat_head_decode(const struct neat_head *head, const void *data, struct neat_detection *boxes)
{
	struct scan scan = { .data = data, .next = boxes };
	int result = check_head(head);

	if (result || !head->candidates)
		return result;
	scan.head = *head;
	scan.min_key = lowest_passing_key(head);
	/* The scan sees only high scores. Logits are mostly negative, so any one candidate tells.
	 */
	for (uint32_t i = 0; i < head->objectness + head->classes; i++)
		check_probability(&scan, field_value(head->dtype, &scan, 0, BOX_FIELDS + i));
	scan_head(&scan);
	if (scan.bad_score)
		return fail(ERANGE, "a score is %g, but scores are from 0 to 1", scan.bad_score);
	return scan.next - boxes;
}
