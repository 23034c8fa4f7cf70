// SPDX-License-Identifier: Apache-2.0
/* Sizes as people type and read them. No strtod() or %f: those follow the locale. */
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "error.h"

static const char prefixes[] = "KMGTPE";

static const char *skip_spaces(const char *text)
{
	static const char no_break_space[] = "\xc2\xa0";

	for (;;) {
		if (isspace((unsigned char)*text))
			text++;
		else if (!strncmp(text, no_break_space, 2))
			text += 2;
		else
			return text;
	}
}

static bool is_digit(unsigned char c, unsigned base)
{
	return base == 16 ? isxdigit(c) : isdigit(c);
}

/* Read digits, with '_' allowed between them. The value saturates. */
static const char *read_digits(const char *text, unsigned base, uint64_t *value)
{
	const char *start = text;

	for (*value = 0;; text++) {
		int c = tolower((unsigned char)*text);

		if (c == '_' && text > start && is_digit(text[1], base))
			continue;
		if (!is_digit(c, base))
			return text;
		if (__builtin_mul_overflow(*value, base, value) ||
		    __builtin_add_overflow(*value, isdigit(c) ? c - '0' : c - 'a' + 10, value))
			*value = UINT64_MAX;
	}
}

static const char *read_unit(const char *text, uint64_t *unit)
{
	static const char *const suffixes[] = { "bytes", "byte", "b" };
	const char *prefix = *text ? strchr(prefixes, toupper((unsigned char)*text)) : NULL;

	*unit = 1;
	if (prefix) {
		*unit <<= 10 * (prefix - prefixes + 1);
		text += tolower((unsigned char)text[1]) == 'i' ? 2 : 1;
	}
	for (size_t i = 0; i < sizeof(suffixes) / sizeof(*suffixes); i++)
		if (!strncasecmp(text, suffixes[i], strlen(suffixes[i])))
			return text + strlen(suffixes[i]);
	return text;
}

int neat_size_parse(const char *text, uint64_t *bytes)
{
	const char *start = skip_spaces(text), *end;
	bool hex = !strncasecmp(start, "0x", 2);
	double fraction = 0, place = 1;
	uint64_t whole, unit;

	if (hex)
		start += 2;
	end = read_digits(start, hex ? 16 : 10, &whole);
	if (!hex && *end == '.' && isdigit((unsigned char)end[1]))
		while (isdigit((unsigned char)*++end))
			fraction += (*end - '0') * (place /= 10);
	if (end == start || *skip_spaces(read_unit(skip_spaces(end), &unit)) ||
	    (fraction && unit == 1))
		return fail(EINVAL,
			    "'%.40s' is not a size. Give a positive number of bytes, such as "
			    "4096, 16M, 1.5GiB or 0x1000000",
			    text);
	if (__builtin_mul_overflow(whole, unit, bytes) ||
	    __builtin_add_overflow(*bytes, (uint64_t)(fraction * unit), bytes) ||
	    *bytes == UINT64_MAX)
		return fail(EINVAL, "size '%.40s' is too large: a segment holds at most 256 GiB",
			    text);
	return 0;
}

const char *neat_size_format(uint64_t bytes, char *text, size_t capacity)
{
	double value = bytes / 1024.0;
	const char *prefix = prefixes;
	unsigned tenths;

	if (bytes < 1024) {
		snprintf(text, capacity, "%" PRIu64 " B", bytes);
		return text;
	}
	for (; value >= 1023.95; prefix++)
		value /= 1024;
	tenths = value * 10 + 0.5;
	snprintf(text, capacity, "%u.%u %ciB", tenths / 10, tenths % 10, *prefix);
	return text;
}
