// SPDX-License-Identifier: Apache-2.0
// The fused pass. Each invocation makes up to RUN pixels of one row of one tile.
//
// Memory is read and written only as 32-bit words, since Vulkan 1.1 promises no narrower storage.
// tables.h describes the parameters.
#version 450

layout(local_size_x = 8, local_size_y = 8) in;

const uint RUN = 4;
const uint FLOAT32 = 0, FLOAT16 = 1;		 // enum neat_dtype
const uint GREY = 0, PLANAR = 1, PACKED = 2;	 // enum arrangement
const uint ONE = 0, THREE = 1, SUBSAMPLED = 2;	 // enum sampling
const float SAMPLE_BIAS = 32768;
const uint ROOT_OF_LIGHT = 0, OOTF = 1, EETF = 2, CURVE_PIECES = 8;
const float CURVE_END = 7.99;

layout(constant_id = 0) const uint DTYPE = FLOAT32;
layout(constant_id = 1) const uint ARRANGEMENT = GREY;
layout(constant_id = 2) const uint SAMPLING = ONE;
layout(constant_id = 3) const bool HDR = false;
const uint ELEMENT = DTYPE == FLOAT32 ? 4 : DTYPE == FLOAT16 ? 2 : 1;

struct ToneMap {
	mat3 signal_gain;
	vec3 signal_bias;
	mat3 gamut;
	vec3 luminance;
	vec4 encode;
	vec4 curves[3 * CURVE_PIECES];
	uint hlg;
	float black;
};

layout(std140, binding = 0) uniform Parameters {
	uvec3 origin, step_across, step_down;
	uvec4 first_filters, other_filters;
	mat3 gain;
	vec3 bias, low, high;
	uvec4 padding;
	uvec2 corner, size;
	uint tile_width, tile_height, runs_in_tile, runs;
	uint row_bytes, plane_bytes, tile_bytes, band_bytes;
	uint tensor_offset, rows, sample_mask, rounds;
	float sample_gain;
	ToneMap tone;
};
layout(std430, binding = 1) readonly buffer Filters { uint filters[]; };
layout(std430, binding = 2) readonly buffer Image { uint image[]; };
layout(std430, binding = 3) buffer Tensor { uint tensor[]; };

float load(uint at)
{
	return float(image[at / 4] >> at % 4 * 8 & sample_mask);
}

// Pillow keeps 8 bits after each of its two passes.
vec3 end_pass(vec3 sum)
{
	return rounds != 0 ? clamp(floor(sum + 0.5), 0, 255) : sum;
}

// Filter the `wanted` components, for a pixel that is counted from the corner of the picture.
vec3 resample(uvec4 pair, uvec2 pixel, bvec3 wanted)
{
	uint across = pair.x + pixel.x * (pair.y + 1), down = pair.z + pixel.y * (pair.w + 1);
	uvec3 line = origin + filters[across] * step_across + filters[down] * step_down;
	vec3 total = vec3(0);

	for (uint y = 1; y <= pair.w; y++, line += step_down) {
		uvec3 at = line;
		vec3 sum = vec3(0);

		for (uint x = 1; x <= pair.y; x++, at += step_across)
			sum += uintBitsToFloat(filters[across + x]) *
			       vec3(wanted.x ? load(at.x) : 0, wanted.y ? load(at.y) : 0,
				    wanted.z ? load(at.z) : 0);
		total += uintBitsToFloat(filters[down + y]) * end_pass(sum);
	}
	return end_pass(total);
}

float cubic(vec4 c, float x)
{
	return ((c.w * x + c.z) * x + c.y) * x + c.x;
}

float curve(uint which, float x)
{
	return cubic(tone.curves[which * CURVE_PIECES + min(uint(x), CURVE_PIECES - 1)], x);
}

float fourth_root(float x)
{
	return sqrt(sqrt(x));
}

// HDR samples to SDR R, G and B. libneat/preproc/tonemap.h describes the steps.
vec3 tone_map(vec3 samples)
{
	vec3 signal = clamp(tone.signal_gain * samples + tone.signal_bias, 0, CURVE_END);
	vec3 root = vec3(curve(ROOT_OF_LIGHT, signal.r), curve(ROOT_OF_LIGHT, signal.g),
			 curve(ROOT_OF_LIGHT, signal.b));
	vec3 light = root * root;

	if (tone.hlg != 0)
		light *= max(curve(OOTF, fourth_root(dot(tone.luminance, light))), 0);
	light *= curve(EETF, fourth_root(max(max(light.r, light.g), light.b)));
	light = max(tone.gamut * light, 0) + tone.black;
	return vec3(cubic(tone.encode, fourth_root(light.r)), cubic(tone.encode, fourth_root(light.g)),
		    cubic(tone.encode, fourth_root(light.b)));
}

uvec3 encode(vec3 value)
{
	if (DTYPE == FLOAT32)
		return floatBitsToUint(value);
	if (DTYPE == FLOAT16)
		return uvec3(packHalf2x16(vec2(value.x, 0)), packHalf2x16(vec2(value.y, 0)),
			     packHalf2x16(vec2(value.z, 0)));
	return uvec3(ivec3(roundEven(value))) & 0xff;
}

// The bits of each channel's element.
uvec3 make_pixel(uvec2 position)
{
	uvec2 pixel = position - corner; // It wraps around before the corner.

	if (any(greaterThanEqual(pixel, size)))
		return padding.xyz;
	vec3 samples = resample(first_filters, pixel,
				bvec3(true, SAMPLING == THREE, SAMPLING == THREE));
	if (SAMPLING == SUBSAMPLED)
		samples += resample(other_filters, pixel, bvec3(false, true, true));
	samples = clamp(samples * sample_gain, 0, 2 * SAMPLE_BIAS - 1) - SAMPLE_BIAS;
	if (HDR)
		samples = clamp(tone_map(samples), -SAMPLE_BIAS, SAMPLE_BIAS - 1);
	return encode(clamp(gain * samples + bias, low, high));
}

// The rest of the word is another invocation's, or a gap that must keep its bytes.
void merge(uint word, uint bits, uint mask)
{
	atomicAnd(tensor[word], ~mask);
	atomicOr(tensor[word], bits & mask);
}

// Store four bytes at `at`, but none from `end` on.
void store_word(uint at, uint end, uint bits)
{
	if (at >= end)
		return;
	uint bytes = min(end - at, 4), shift = at % 4 * 8;

	if (ELEMENT == 4 || (bytes == 4 && shift == 0)) {
		tensor[at / 4] = bits;
		return;
	}
	uint mask = ~0u >> 32 - bytes * 8;

	merge(at / 4, bits << shift, mask << shift);
	if (shift + bytes * 8 > 32)
		merge(at / 4 + 1, bits >> 32 - shift, mask >> 32 - shift);
}

// Store four elements likewise.
void store(uint at, uint end, uvec4 elements)
{
	if (ELEMENT == 1) {
		elements <<= uvec4(0, 8, 16, 24);
		store_word(at, end, elements.x | elements.y | elements.z | elements.w);
	} else if (ELEMENT == 2) {
		store_word(at, end, elements.x | elements.y << 16);
		store_word(at + 4, end, elements.z | elements.w << 16);
	} else {
		for (uint i = 0; i < 4; i++)
			store_word(at + 4 * i, end, elements[i]);
	}
}

void main()
{
	uint run = gl_GlobalInvocationID.x, y = gl_GlobalInvocationID.y;

	if (run >= runs || y >= rows)
		return;
	uint tile = run / runs_in_tile, column = run % runs_in_tile * RUN;
	uint pixel_bytes = ARRANGEMENT == PACKED ? 3 * ELEMENT : ELEMENT;
	uint at = tensor_offset + y / tile_height * band_bytes + y % tile_height * row_bytes +
		  tile * tile_bytes + column * pixel_bytes;
	uint end = at + min(RUN, tile_width - column) * pixel_bytes;
	uvec3 a = uvec3(0), b = a, c = a, d = a;

	// An array indexed by `i` would not stay in registers.
	for (uint i = 0; i < RUN; i++) {
		a = b, b = c, c = d;
		d = make_pixel(uvec2(tile * tile_width + column + i, y));
	}
	if (ARRANGEMENT == PACKED) {
		store(at, end, uvec4(a, b.x));
		store(at + 4 * ELEMENT, end, uvec4(b.yz, c.xy));
		store(at + 8 * ELEMENT, end, uvec4(c.z, d));
		return;
	}
	store(at, end, uvec4(a.x, b.x, c.x, d.x));
	if (ARRANGEMENT == PLANAR) {
		store(at + plane_bytes, end + plane_bytes, uvec4(a.y, b.y, c.y, d.y));
		store(at + 2 * plane_bytes, end + 2 * plane_bytes, uvec4(a.z, b.z, c.z, d.z));
	}
}
